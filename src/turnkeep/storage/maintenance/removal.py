"""The trash, and the one place where sessions are destroyed."""

from collections.abc import Sequence

from turnkeep.storage import catalog, changes, leases, search_index
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Database, Transaction
from turnkeep.storage.log import rewriting
from turnkeep.storage.log.reading import MAX_NUMBER, position
from turnkeep.storage.maintenance import lineage

# What goes with the session. The rest stays for as long as a fork shares the log.
_SESSION_TABLES = ("records", "usage", "sessions")
_AS_SEEN = "WHERE log = ? AND token = ? AND head = ? AND deleted_at = ?"


def to_trash(tx: Transaction, namespace: str, states: Sequence[State]) -> None:
    """Fails with `Conflict` if a session has been taken since its state was read."""
    [(now,)] = tx.query("SELECT now_us()")
    for state in states:
        # Another token fences off a writer that was only frozen, and still tells a resume of the crash.
        token = leases.new_token() if state.token else 0
        sql = f"UPDATE sessions SET deleted_at = ?, token = ?, expires_at = 0 {_AS_SEEN}"
        tx.require(sql, state.deleted_at or now, token, *_as_seen(state))
    changes.announce(tx, namespace)


def restore(tx: Transaction, codec: Codec, state: State, family: Sequence[int]) -> None:
    sql = "UPDATE sessions SET deleted_at = 0 WHERE log = ? AND deleted_at = ?"
    tx.run_many(sql, [(log, state.deleted_at) for log in family])
    catalog.update(tx, codec, state.log, archived=False)


def _as_seen(state: State) -> tuple[int, ...]:
    return state.log, state.token, state.head, state.deleted_at


def destroy(db: Database, tx: Transaction, codec: Codec, states: Sequence[State]) -> None:
    """Fails with `Conflict` if a session has been taken, written or restored since its state was read."""
    for state in states:
        tx.require(f"SELECT 1 FROM sessions {_AS_SEEN} FOR UPDATE", *_as_seen(state))
    destroy_logs(db, tx, codec, [state.log for state in states])


def destroy_logs(db: Database, tx: Transaction, codec: Codec, logs: Sequence[int]) -> None:
    for log in logs:
        for table in _SESSION_TABLES:
            tx.run(f"DELETE FROM {table} WHERE log = ?", log)
        _delete_from(tx, "deltas", log, 0)
        _release(db, tx, codec, log)
    changes.announce(tx, codec.namespace)


def _release(db: Database, tx: Transaction, codec: Codec, log: int | None) -> None:
    """Drop what no fork needs of a log that has no session, then do the same for the log it came from."""
    while log is not None:
        # The same lock as `catalog.pin_log`, so a fork that is being made shows in the next query.
        if not (pinned := tx.query("SELECT parent FROM logs WHERE log = ? FOR UPDATE", log)):
            return
        [(has_session, needed)] = tx.query(
            "SELECT (SELECT count(*) FROM sessions WHERE log = ?), max(base) FROM logs WHERE parent = ?",
            log,
            log,
        )
        if has_session:
            return
        if needed is not None:
            _shorten(db, tx, codec, log, needed)
            return
        _delete_entries_after(tx, log, 0)
        rewriting.release_blobs(tx, codec, log, keep=set())
        search_index.remove(db, tx, codec.namespace, log)
        tx.run("DELETE FROM logs WHERE log = ?", log)
        log = pinned[0][0]


def _shorten(db: Database, tx: Transaction, codec: Codec, log: int, last: int) -> None:
    if lineage.last_entry(tx, log) <= last:
        return
    straddling = rewriting.start_of_row(tx, codec, log, last)
    _delete_entries_after(tx, log, last)
    if straddling is not None:
        rewriting.put_row(tx, codec, log, *straddling)
    if (used := rewriting.blobs_used(tx, codec, log)) is not None:
        rewriting.release_blobs(tx, codec, log, keep=used)
    search_index.start_over(db, tx, codec.namespace, log)


def _delete_entries_after(tx: Transaction, log: int, number: int) -> None:
    _delete_from(tx, "entries", log, number + 1)
    _delete_from(tx, "jumps", log, number + 1)
    tx.run("DELETE FROM marks WHERE log = ? AND number > ?", log, number)


def _delete_from(tx: Transaction, table: str, log: int, first: int) -> None:
    sql = f"DELETE FROM {table} WHERE position BETWEEN ? AND ?"
    tx.run(sql, position(log, first), position(log, MAX_NUMBER))
