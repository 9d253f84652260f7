"""One writer a session. The lease's token fences every write, so a writer that lost it cannot write."""

import os
from collections.abc import Mapping
from functools import cache

from turnkeep.model.errors import SessionBusy
from turnkeep.storage import catalog, identity, processes
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import to_column
from turnkeep.storage.database import Conflict, Database, Transaction
from turnkeep.storage.identity import SAME_TENANT

_GRANT = "UPDATE sessions SET token = ?, holder = ?, expires_at = now_us() + ?"
_FENCE = "WHERE log = ? AND token = ? AND head = ? AND revision = ? AND stopping = ?"


def new_token() -> int:
    """Tokens are only ever compared for equality, so a random one is as good as a counter."""
    return int.from_bytes(os.urandom(5)) + 1


def is_held(db: Database, state: State) -> bool:
    return bool(state.token) and db.holders.is_alive(state.token, state.holder, state.expires_in_us <= 0)


def busy(
    id: str,
    state: State,
    advice: str = "wait for it, read or fork the session, or resume it with takeover=True",
) -> SessionBusy:
    return SessionBusy(f"session {id!r} is being written by {processes.describe(state.holder)}; {advice}")


def _terms(db: Database, token: int) -> tuple[int, str, int]:
    return token, processes.own_name(), int(db.settings.lease_seconds * 1e6)


def grant(tx: Transaction, db: Database, log: int, token: int, only_if: str = "", *params: int) -> None:
    tx.require(f"{_GRANT} WHERE log = ? {only_if}", *_terms(db, token), log, *params)


def acquire_if_free(db: Database, namespace: str, id: str, token: int) -> State | None:
    """On PostgreSQL, find a session and take its lease in one round trip, if nothing stands in the way.

    The first write syncs the lease too. It fences off nobody, so a crash before that costs only a resume.
    """
    if not db.is_server or db.settings.read_only:
        return None
    sql = (
        f"WITH taken AS ({_GRANT} WHERE namespace = ? AND id = ? AND {SAME_TENANT} AND token IN (0, ?)"
        " AND deleted_at = 0 AND archived_at = 0 RETURNING *),"
        " to_be_indexed AS (INSERT INTO unindexed SELECT namespace, log, head, 0 FROM taken"
        f" ON CONFLICT DO NOTHING) SELECT {catalog.STATE_COLUMNS} FROM taken AS sessions"
    )
    state = None
    db.holders.hold(0, token)  # before anyone can see it; the log is not known yet
    try:
        state = catalog.state_from(
            db,
            db.write_repeatable("lease", sql, *_terms(db, token), namespace, to_column(id), namespace, token),
        )
    finally:
        if state:
            db.holders.hold(state.log, token)
        else:
            db.holders.drop(token)
    return state


def acquire(db: Database, seen: State, token: int, *, takeover: bool) -> State | None:
    """Take a lease that `seen` showed to be free or dead. None means that someone got there first."""
    only_if, params = "AND deleted_at = 0", list[int]()
    if not takeover or not seen.token:
        only_if += " AND token = ? AND head = ? AND revision = ?"
        params += [seen.token, seen.head, seen.revision]

    def take(tx: Transaction) -> None:
        identity.require_log(tx, seen.log, seen.uid, seen.epoch)
        grant(tx, db, seen.log, token, only_if, *params)
        catalog.to_be_indexed(tx, seen.log)

    # The token is held before anyone can see it, or they would take its owner for dead.
    db.holders.hold(seen.log, token)
    try:
        # A server can crash and forget a lease whose holder lives on. SQLite's holders go down with it.
        db.write("lease", take, durable=db.is_server)
        # An earlier holder may have written up to the moment it was fenced off.
        state = catalog.state_of(db, seen.log) if seen.token else seen
    except Conflict:
        state = None
    if state is None or state.uid != seen.uid or state.token not in (0, token):
        db.holders.drop(token)
        return None
    state.token = token
    return state


def release(tx: Transaction, log: int, token: int) -> None:
    changes = "token = 0, holder = '', expires_at = 0, closed_by = token"
    tx.require(f"UPDATE sessions SET {changes} WHERE log = ? AND token = ?", log, token)


def fence_of(state: State) -> tuple[int, int, int, int, int]:
    return state.log, state.token, state.head, state.revision, state.stopping


def _identify(tx: Transaction, state: State) -> None:
    if not state.token:  # a token is found in no other row, and nobody else has written under it
        identity.require_log(tx, state.log, state.uid, state.epoch)


def fence(tx: Transaction, state: State) -> None:
    """Fail the transaction unless the writer holds the lease and its view of the log is current."""
    _identify(tx, state)
    tx.require(f"SELECT 1 FROM sessions {_FENCE} FOR UPDATE", *fence_of(state))


def advance(tx: Transaction, state: State, columns: Mapping[str, int | str], *, touch: bool) -> None:
    """`fence`, and set these columns in the same statement. `touch` also notes the time."""
    _identify(tx, state)
    tx.require(_advancing(touch, *columns), *columns.values(), *fence_of(state))


@cache
def _advancing(touch: bool, *columns: str) -> str:
    changes = ", ".join([f"{name} = ?" for name in columns])
    return f"UPDATE sessions SET {changes}{', appended_at = now_us()' if touch else ''} {_FENCE}"
