"""Deleting and restoring. A session's subagents go and come back with it."""

from contextlib import suppress
from functools import partial

from turnkeep.engine.view import Scope
from turnkeep.model.errors import SessionNotFound
from turnkeep.model.limits import checked_id
from turnkeep.storage import catalog, leases
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Conflict, Source, Transaction
from turnkeep.storage.maintenance import lineage, removal
from turnkeep.upkeep import wiping


def delete(scope: Scope, id: str, permanently: bool) -> None:
    scope.codec.unlock(scope.db)

    def work(tx: Transaction) -> None:
        states = _idle_family(scope, tx, id)
        if permanently:
            removal.destroy(scope.db, tx, scope.codec, states)
            wiping.owe(scope, tx)
        else:
            removal.to_trash(tx, scope.namespace, states)

    while True:
        with suppress(Conflict):  # a writer came in between; the next look names it
            scope.db.write("prune" if permanently else "delete", work)
            break
    if permanently:
        scope.db.upkeep.shrink_if_easy()


def restore(scope: Scope, id: str) -> None:
    state = _found(scope, scope.db, id)
    logs = lineage.family(scope.db, scope.namespace, id)
    scope.db.write("restore", partial(removal.restore, codec=scope.codec, state=state, family=logs))


def _found(scope: Scope, source: Source, id: str) -> State:
    state = catalog.find(source, scope.namespace, checked_id(id, "a session id"))
    scope.codec.unlock(source, state.log if state else 0)
    if state is None:
        raise SessionNotFound(
            f"there is no session {id!r}; list the sessions, with deleted=True for the trash"
        )
    return state


def _idle_family(scope: Scope, source: Source, id: str) -> list[State]:
    _found(scope, source, id)
    found = (catalog.state_of(source, log) for log in lineage.family(source, scope.namespace, id))
    states = [state for state in found if state]
    for state in states:
        if leases.is_held(scope.db, state) and (info := catalog.info_of(source, scope.codec, state.log)):
            raise leases.busy(info.id, state, "close it there first")
    return states
