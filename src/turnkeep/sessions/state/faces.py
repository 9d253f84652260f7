"""Hangs the state objects on sessions, readers and controls. Each is made when it is asked for."""

from typing import Unpack

from turnkeep.model.info import SessionInfo
from turnkeep.sessions.state import details
from turnkeep.sessions.state.entries import Entries
from turnkeep.sessions.view import View


class SharedState:
    """What a session, a reader and a control all have."""

    _view: View

    @property
    def entries(self) -> Entries:
        """Typed, keyed values under names of the caller's choice."""
        return Entries(self._view)


class ReadableState(SharedState):
    """What a session and a reader have. Through a reader, every change is refused."""


class Updatable:
    _view: View

    def update(self, **changes: Unpack[details.Update]) -> SessionInfo:
        """Change the title or other metadata, all or nothing. None clears a value.

        A title given with `title_source="generated"` never replaces the user's. `metadata` is merged.
        """
        return details.update(self._view, changes)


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
