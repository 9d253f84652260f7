"""Who may write state: the lease's holder anything, a control some of it, and a reader nothing."""

from collections.abc import Callable
from typing import TypeVar

from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.model.errors import SessionNotFound
from turnkeep.storage import catalog
from turnkeep.storage.database import Conflict, Transaction

T = TypeVar("T")


class ControlView(View):
    """It changes what lies beside the log, and takes turns with the writer."""

    def write(self, name: str, work: Callable[[Transaction], T]) -> T:
        def locked(tx: Transaction) -> T:
            catalog.lock(tx, self.state.log)
            return work(tx)

        try:
            return self.db.write(name, locked)
        except Conflict:
            raise SessionNotFound(
                f"session {self.id!r} has been deleted; restore it first", code="session_deleted"
            ) from None


def current_note(view: View, name: str, type: type[T]) -> T | None:
    """Unlike `View.note`, never a copy from before a redaction, which a change would write back."""
    with view.lock:
        view.refresh()
        return view.note(name, type)


def leased(view: View) -> Writer:
    if not isinstance(view, Writer):
        raise view.needs_lease()
    return view
