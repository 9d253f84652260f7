"""What any worker may do to a session with no lease."""

from typing import TYPE_CHECKING, Unpack

from turnkeep.engine.view import View
from turnkeep.model.info import SessionInfo
from turnkeep.state import details
from turnkeep.state.entries import Entries
from turnkeep.state.inputs import Inputs

if TYPE_CHECKING:
    from turnkeep.state.grants import Grants


class Control:
    """What any worker may do to a session with no lease. The writer sees it at its next step."""

    def __init__(self, view: View) -> None:
        self._view = view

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
