"""Who may write state: the lease's holder anything, a control some of it, and a reader nothing."""

from collections.abc import Callable
from typing import TypeVar

from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.model.errors import InvalidState, SessionNotFound
from turnkeep.storage import catalog
from turnkeep.storage.database import Conflict, Transaction

T = TypeVar("T")


class Unleased(View):
    """The view behind `Store.control`."""


def write(view: View, name: str, work: Callable[[Transaction], T]) -> T:
    """Run `work` with the session's row locked, so that what it reads stays true until it commits."""
    if not isinstance(view, Unleased):
        return leased(view).write(name, work)

    def locked(tx: Transaction) -> T:
        catalog.lock(tx, view.state.log)
        return work(tx)

    try:
        return view.db.write(name, locked)
    except Conflict:
        raise SessionNotFound(
            f"session {view.id!r} has been deleted; restore it first", code="session_deleted"
        ) from None


def current_note(view: View, name: str, type: type[T]) -> T | None:
    """Unlike `View.note`, never a copy from before a redaction, which a change would write back."""
    with view.lock:
        view.refresh()
        return view.note(name, type)


def leased(view: View) -> Writer:
    if not isinstance(view, Writer):
        raise InvalidState(
            f"this handle on session {view.id!r} cannot make that change; use the session from store.resume",
            code="needs_lease",
        )
    return view
