"""Lets the code that a worker runs for a session resume that session, as a framework's adapter does."""

import copy
from contextvars import ContextVar

from turnkeep.engine.view import Scope
from turnkeep.sessions.session import Session

_lent: ContextVar[Session | None] = ContextVar("turnkeep_lent", default=None)


def lend(session: Session) -> None:
    """For the rest of the current task, and the tasks and threads that take its context."""
    _lent.set(session)


def borrow(scope: Scope, id: str) -> Session | None:
    session = _lent.get()
    if session is None or session.id != id or not session._writer.holds_lease:
        return None
    if session._writer.scope.db is not scope.db or session._writer.scope.namespace != scope.namespace:
        return None
    borrowed = copy.copy(session)
    borrowed._lent, borrowed._resumed = True, False
    return borrowed
