"""Hangs the state objects on sessions, readers, controls and stores. Each loads when it is asked for."""

import os
from typing import TYPE_CHECKING, Unpack

from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import Message
from turnkeep.sessions.state import access, details
from turnkeep.sessions.state.checks import Directory
from turnkeep.sessions.state.entries import Entries
from turnkeep.sessions.state.inputs import Inputs
from turnkeep.sessions.view import Scope, View

if TYPE_CHECKING:
    from turnkeep.sessions.state.changes import Changes
    from turnkeep.sessions.state.goal import SessionGoal
    from turnkeep.sessions.state.grants import Grants
    from turnkeep.sessions.state.preferences import SessionPreferences
    from turnkeep.sessions.state.project import Project
    from turnkeep.sessions.state.prompt_history import PromptHistory
    from turnkeep.sessions.state.settings import Settings
    from turnkeep.sessions.state.todos import Todos
    from turnkeep.sessions.state.usage import SessionUsage, UsageReport


class SharedState:
    """What a session, a reader and a control all have."""

    _view: View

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
        from turnkeep.sessions.state.grants import Grants

        return Grants(self._view)


class ReadableState(SharedState):
    """What a session and a reader have. Through a reader, every change is refused."""

    @property
    def preferences(self) -> "SessionPreferences":
        """The chosen model and mode, the unsent draft and the like."""
        from turnkeep.sessions.state.preferences import SessionPreferences

        # It holds unsaved values, so even racing threads must get the same one.
        kept: SessionPreferences = vars(self).setdefault("_preferences", SessionPreferences(self._view))
        return kept

    @property
    def todos(self) -> "Todos":
        from turnkeep.sessions.state.todos import Todos

        return Todos(self._view)

    @property
    def goal(self) -> "SessionGoal":
        from turnkeep.sessions.state.goal import SessionGoal

        return SessionGoal(self._view)

    @property
    def usage(self) -> "SessionUsage":
        """The tokens and time that this session has spent."""
        from turnkeep.sessions.state.usage import SessionUsage

        return SessionUsage(self._view)

    @property
    def project(self) -> "Project":
        """The snapshot of the project at the start, and what has drifted from it."""
        from turnkeep.sessions.state.project import Project

        return Project(self._view)


class Updatable:
    _view: View

    def update(self, **changes: Unpack[details.Update]) -> SessionInfo:
        """Change the title or other metadata, all or nothing. None clears a value.

        A title given with `title_source="generated"` never replaces the user's. `metadata` is merged.
        """
        return details.update(self._view, changes)


class WritableState(Updatable):
    def remind(self) -> Message | None:
        """Tell the model of its goal and todos, in a stored message that only it sees.

        Returns None, and adds nothing, if there is nothing to tell or the model's context already says it.
        """
        from turnkeep.sessions.state import reminder

        return reminder.remind(access.leased(self._view))


class StoreState:
    _scope: Scope

    @property
    def usage(self) -> "UsageReport":
        """The tokens and time that the namespace's sessions have spent."""
        from turnkeep.sessions.state.usage import UsageReport

        return UsageReport(self._scope)

    @property
    def settings(self) -> "Settings":
        """Settings of the user and of each project, such as permission rules."""
        from turnkeep.sessions.state.settings import Settings

        return Settings(self._scope)

    @property
    def prompts(self) -> "PromptHistory":
        """What the user has typed in each project."""
        from turnkeep.sessions.state.prompt_history import PromptHistory

        return PromptHistory(self._scope)

    @property
    def changes(self) -> "Changes":
        """Tells when the list of sessions has changed."""
        from turnkeep.sessions.state.changes import Changes

        return Changes(self._scope)

    def relink(self, old: Directory, new: Directory) -> int:
        """File a moved folder's sessions, settings and prompts under its new path. Counts the sessions."""
        from turnkeep.sessions.state import relinking

        return relinking.relink(self._scope, old, new)

    def related_directories(self, directory: Directory = os.curdir) -> dict[str, int]:
        """The other directories, moved ones too, in which this one's git repository has sessions."""
        from turnkeep.sessions.state import relinking

        return relinking.related(self._scope, directory)


class Control(SharedState, Updatable):
    """What any worker may do to a session with no lease. The writer sees it at its next step."""

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def id(self) -> str:
        return self._view.id

    def info(self) -> SessionInfo:
        """The session's metadata, as a list shows it."""
        return details.info(self._view, self._view.db)

    def __repr__(self) -> str:
        return f"<turnkeep.Control {self.id!r}>"
