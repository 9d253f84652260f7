"""What any worker may do to a session with no lease."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from turnkeep.engine import decisions, turns
from turnkeep.engine.calls import key_of
from turnkeep.engine.view import View
from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import ToolCall, Verdict
from turnkeep.state import checks, details
from turnkeep.state.entries import Entries
from turnkeep.state.inputs import Inputs

if TYPE_CHECKING:
    from turnkeep.state.grants import Grants


class Control:
    """What any worker may do to a session with no lease. The writer sees it at its next step."""

    def __init__(self, view: View, tell_writer: Callable[[], None] = lambda: None) -> None:
        self._view, self._tell_writer = view, tell_writer

    @property
    def id(self) -> str:
        return self._view.id

    def info(self) -> SessionInfo:
        """The session's metadata, as a list shows it."""
        return details.info(self._view, self._view.db)

    def update(self, **changes: Unpack[details.Update]) -> SessionInfo:
        """Change the title or other metadata, all or nothing. None clears a value.

        A title given with `title_source="generated"` never replaces the user's. `metadata` is merged.
        """
        return details.update(self._view, changes)

    def stop(self, by: str | None = None) -> bool:
        """Stop the turn under way: its writer's next step raises `Stopped`. False if there is none."""
        was_stopped = turns.stop(self._view, by)
        self._tell_writer()
        return was_stopped

    def approve(self, key: ToolCall | str, by: str | None = None) -> ToolCall:
        """Let a held call run. The first decision stands, and repeating it changes nothing."""
        return self._decide(key, "approved", by)

    def deny(self, key: ToolCall | str, reason: str, by: str | None = None) -> ToolCall:
        """Answer a held call with an error that gives `reason`."""
        return self._decide(key, "denied", by, checks.of_type(reason, str, "a reason"), True)

    def finish_tool(
        self, key: ToolCall | str, output: object, *, is_error: bool = False, by: str | None = None
    ) -> ToolCall:
        """Answer a held call with a result from outside, such as a webhook's."""
        return self._decide(key, "finished", by, output, bool(is_error))

    def _decide(
        self,
        key: ToolCall | str,
        verdict: Verdict,
        by: str | None,
        output: object = None,
        is_error: bool = False,
    ) -> ToolCall:
        call = decisions.decide(self._view, key_of(key), verdict, by, output, is_error)
        self._tell_writer()
        return call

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

    def __repr__(self) -> str:
        return f"<turnkeep.Control {self.id!r}>"
