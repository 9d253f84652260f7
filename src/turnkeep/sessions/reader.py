"""The reading half of a session."""

from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from turnkeep import providers
from turnkeep.engine import calls, paging
from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.files.handles import FileHistory
from turnkeep.model.errors import StorageError
from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import Message, ToolCall
from turnkeep.model.turn import Ending, TurnStatus
from turnkeep.providers import History, HistoryOptions
from turnkeep.sessions.branch_list import Branch, branches
from turnkeep.state import details
from turnkeep.state.entries import Entries
from turnkeep.state.inputs import Inputs
from turnkeep.storage.codec import from_column

if TYPE_CHECKING:
    from turnkeep.state.goal import SessionGoal
    from turnkeep.state.grants import Grants
    from turnkeep.state.preferences import SessionPreferences
    from turnkeep.state.project import Project
    from turnkeep.state.todos import Todos
    from turnkeep.state.usage import SessionUsage


class SessionReader:
    """Reads a session with no lease and no writes. Each call sees what a live writer has committed."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.files = FileHistory(view)

    @property
    def id(self) -> str:
        return self._view.id

    @property
    def namespace(self) -> str:
        """The tenant that the session belongs to."""
        return from_column(self._view.scope.namespace)

    def info(self) -> SessionInfo:
        """The session's metadata, as a list shows it."""
        return details.info(self._view, self._view.db)

    def history(self, format: str, **options: Unpack[HistoryOptions]) -> History:
        """A request that the provider accepts, whatever crash, cut or change of model came before."""
        view = self._view
        with view.lock:
            try:
                view.refresh()  # even under a lease, another process may have redacted it
                context = view.context()
                context.may_be_sent = isinstance(view, Writer)
                return providers.build_history(context, format, last_sent=view.last_sent, **options)
            except StorageError as error:
                if not getattr(options.get("restore"), "fail_soft", False):
                    raise
                return providers.empty_history(error, format, **options)

    def context(self) -> list[Message]:
        """The messages that a model would see, any summary first, with no repair."""
        view = self._view
        with view.lock:
            view.refresh() if view.is_loaded else view.sync()
            return view.conversation().context()

    def items(self, format: str) -> list[dict[str, Any]]:
        """The model's context as it was given, with no repair."""
        with self._view.lock:
            return providers.items(self.context(), format)

    def transcript(
        self,
        *,
        limit: int | None = None,
        before: str | None = None,
        after: str | None = None,
        branch: str | None = None,
        markers: bool = False,
    ) -> list[Message]:
        """What a person should see on the active branch, across compactions, oldest first.

        `limit` gives a page: the newest messages `before` a message id, or the oldest `after` one.
        `branch` reads the branch holding that message. `markers` adds a system message, with
        `metadata["marker"]`, for each compaction and clearing.
        """
        with self._view.lock:
            self._view.look()
            return paging.transcript(self._view, limit, before, after, branch, markers)

    def branches(self) -> list[Branch]:
        """The active branch, then those that a rewind or a switch left, newest first."""
        with self._view.lock:
            self._view.sync()
            return branches(self._view)

    def siblings(self, message_id: str) -> list[str]:
        """The ids of the alternatives to this prompt or reply, itself included, oldest first."""
        from turnkeep.engine.alternatives import siblings

        with self._view.lock:
            self._view.sync()
            return siblings(self._view, message_id)

    @property
    def status(self) -> TurnStatus:
        """Where the turn stands: "idle", "running", "unfinished", "waiting", "stopped" or "failed"."""
        with self._view.lock:
            self._view.look()
            return self._view.status()

    @property
    def ending(self) -> Ending | None:
        """Who stopped the turn or why it failed, and when; None for any other status."""
        with self._view.lock:
            self._view.look()
            return self._view.ending()

    @property
    def needs_reply(self) -> bool:
        """Whether the conversation ends in a prompt, a tool call or result, or an unfinished reply.

        It is true beside a held call too, and false after a stop. Loop on `status`.
        """
        with self._view.lock:
            self._view.look()
            return calls.needs_reply(self._view)

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls with no result that the conversation has not moved past."""
        with self._view.lock:
            self._view.look()
            return calls.open_calls(self._view)

    def call(self, key: str) -> ToolCall:
        """One tool call, by its key."""
        with self._view.lock:
            self._view.look()
            key = calls.key_of(key)
            unsettled = (call for call in calls.unsettled(self._view) if call.key == key)
            return next(unsettled, None) or calls.locate(self._view, key).call

    @property
    def entries(self) -> Entries:
        """Typed, keyed values under names of the caller's choice."""
        return Entries(self._view)

    @property
    def inputs(self) -> Inputs:
        """What the user has sent and the conversation has not yet taken in."""
        return Inputs(self._view)

    @property
    def grants(self) -> "Grants":
        """The paths and hosts that the user has allowed."""
        from turnkeep.state.grants import Grants

        return Grants(self._view)

    @property
    def preferences(self) -> "SessionPreferences":
        """The chosen model and mode, the unsent draft and the like."""
        from turnkeep.state.preferences import SessionPreferences

        # It holds unsaved values, so even racing threads must get the same one.
        kept: SessionPreferences = vars(self).setdefault("_preferences", SessionPreferences(self._view))
        return kept

    @property
    def todos(self) -> "Todos":
        from turnkeep.state.todos import Todos

        return Todos(self._view)

    @property
    def goal(self) -> "SessionGoal":
        from turnkeep.state.goal import SessionGoal

        return SessionGoal(self._view)

    @property
    def usage(self) -> "SessionUsage":
        """The tokens and time that this session has spent."""
        from turnkeep.state.usage import SessionUsage

        return SessionUsage(self._view)

    @property
    def project(self) -> "Project":
        """The snapshot of the project at the start, and what has drifted from it."""
        from turnkeep.state.project import Project

        kept: Project = vars(self).setdefault("_project", Project(self._view))  # it may be capturing
        return kept

    def close(self) -> None:
        """Free what is loaded."""
        with self._view.lock:
            self._view.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<turnkeep.{type(self).__name__} {self.id!r}>"
