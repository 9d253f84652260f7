"""The reads and writes of an erasure."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from turnkeep.storage import catalog, details, usage
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Database, Source, Transaction, batched, placeholders
from turnkeep.storage.maintenance import lineage, removal
from turnkeep.storage.records import NAMESPACE_ITSELF, StoredRecord

# Long enough for any handle that was in the middle of a turn.
_REMEMBERED_US = 7 * 86_400 * 10**6
_KEPT = [column for column in usage.VALUES if column != "turn"]


def matching(source: Source, codec: Codec, metadata: Mapping[str, Any]) -> list[int]:
    """In any state, and of any kind."""
    codec.unlock(source)
    clauses, values = zip(*details.conditions(codec, None, metadata), strict=True)
    sql = f"SELECT log FROM sessions WHERE namespace = ? AND {' AND '.join(clauses)} ORDER BY log"
    return [log for (log,) in source.query(sql, codec.namespace, *(one for some in values for one in some))]


def all_logs(source: Source, namespace: str) -> list[int]:
    return [
        log for (log,) in source.query("SELECT log FROM logs WHERE namespace = ? ORDER BY log", namespace)
    ]


def with_descendants(source: Source, logs: Sequence[int]) -> list[int]:
    """These logs, their subagents and their forks, at any depth. Forks of a pruned fork count too."""
    found, new = set(logs), list(logs)
    relatives = (
        "SELECT kin.log FROM sessions s CROSS JOIN sessions kin WHERE s.log IN ({logs})"
        " AND kin.namespace = s.namespace AND kin.{column} = s.id AND kin.{column} <> ''"
    )
    # A fork that is older than the session came from another one, which once had that id.
    is_later = " AND (kin.log > s.log OR kin.created_at >= s.created_at)"
    while new:
        rows = []
        for batch in batched(new):
            marks = placeholders(batch)
            rows += source.query(relatives.format(logs=marks, column="parent_id"), *batch)
            rows += source.query(relatives.format(logs=marks, column="forked_from") + is_later, *batch)
            rows += source.query(f"SELECT log FROM logs WHERE parent IN ({marks})", *batch)
        new = sorted({log for (log,) in rows} - found)
        found.update(new)
    return sorted(found)


def subagents_of(source: Source, namespace: str, ids: Sequence[str]) -> list[int]:
    """`ids` are as the column holds them."""
    sql = "SELECT log FROM sessions WHERE namespace = ? AND parent_id <> '' AND parent_id IN ({})"
    return [
        log
        for some in batched(ids)
        for (log,) in source.query(sql.format(placeholders(some)), namespace, *some)
    ]


def described(source: Source, logs: Sequence[int]) -> dict[int, tuple[str, int]]:
    """For each log that has a session, its id as the column holds it, and the number of its usage facts."""
    facts = "(SELECT count(*) FROM usage WHERE usage.log = sessions.log)"
    sql = f"SELECT log, id, {facts} FROM sessions WHERE log IN ({{}})"
    rows = (row for some in batched(logs) for row in source.query(sql.format(placeholders(some)), *some))
    return {log: (id, facts) for log, id, facts in sorted(rows)}


def directories_only_of(source: Source, codec: Codec, logs: Sequence[int]) -> set[str]:
    """Those in which no other session is filed."""
    counts: dict[str, int] = {}
    for batch in batched(logs):
        sql = f"SELECT directory, count(*) FROM sessions WHERE log IN ({placeholders(batch)}) GROUP BY 1"
        for directory, count in source.query(sql, *batch):
            counts[directory] = counts.get(directory, 0) + count
    sql = "SELECT 1 FROM sessions WHERE namespace = ? AND directory = ? LIMIT 1 OFFSET ?"
    alone = (
        directory
        for directory, count in counts.items()
        if not source.query(sql, codec.namespace, directory, count)
    )
    return {catalog.revealed(codec, 0, "directory", directory) for directory in alone} - {""}


def lock(db: Database, tx: Transaction, logs: Sequence[int]) -> list[int]:
    """Hold off the writers and the new forks of these logs and their descendants, and return them all."""
    locked: set[int] = set()
    while new := sorted(set(with_descendants(tx, logs)) - locked):
        for log in new if db.is_server else ():
            lineage.lock_session(db, tx, log)
            tx.run("SELECT 1 FROM logs WHERE log = ? FOR UPDATE", log)
        locked.update(new)
        if not db.is_server:
            break
    return sorted(locked)


def erase(db: Database, tx: Transaction, codec: Codec, logs: Sequence[int], keep_usage: bool) -> None:
    """`logs` are locked. A fork has a higher number than its source, and goes first."""
    for batch in batched(logs):
        marks = placeholders(batch)
        if keep_usage:
            _keep_usage(tx, codec.namespace, batch)
        sql = f"INSERT INTO erased_logs SELECT uid, now_us() FROM logs WHERE log IN ({marks})"
        tx.run(f"{sql} ON CONFLICT DO NOTHING", *batch)
    removal.destroy_logs(db, tx, codec, sorted(logs, reverse=True))


def _keep_usage(tx: Transaction, namespace: str, logs: Sequence[int]) -> None:
    """Without labels or ids. The key is the same in a copy of the store, so that nothing counts twice."""
    rows = tx.query(
        f"SELECT logs.uid, usage.key, sessions.source, {', '.join(f'usage.{column}' for column in _KEPT)}"
        " FROM sessions JOIN logs ON logs.log = sessions.log JOIN usage ON usage.log = sessions.log"
        f" WHERE sessions.log IN ({placeholders(logs)})",
        *logs,
    )
    columns = ("namespace", "key", "source", *_KEPT)
    tx.run_many(
        f"INSERT INTO erased_usage ({', '.join(columns)}) VALUES ({placeholders(columns)})"
        " ON CONFLICT DO NOTHING",
        [(namespace, hashlib.sha256(uid + key.encode()).hexdigest()[:24], *rest) for uid, key, *rest in rows],
    )


def was_erased(source: Source, uid: bytes) -> bool:
    return bool(source.query("SELECT 1 FROM erased_logs WHERE uid = ?", uid))


def forget_old_erasures(tx: Transaction) -> None:
    tx.run("DELETE FROM erased_logs WHERE erased_at < now_us() - ?", _REMEMBERED_US)


def delete_records(tx: Transaction, namespace: str, found: Sequence[StoredRecord]) -> None:
    sql = "DELETE FROM records WHERE log = ? AND namespace = ? AND kind = ? AND key = ?"
    tx.run_many(sql, [(record.log, namespace, record.kind, record.key) for record in found])


def earlier_usage(source: Source, namespace: str) -> int:
    return int(source.query("SELECT count(*) FROM erased_usage WHERE namespace = ?", namespace)[0][0])


def end_namespace(tx: Transaction, namespace: str, *, keep_usage: bool, keep_key: bool) -> bool:
    """Remove all that is left beside the sessions. False if one has been made meanwhile."""
    tx.query("SELECT 1 FROM data_keys WHERE namespace = ? FOR UPDATE", namespace)  # see `Keyring.claim`
    if tx.query("SELECT 1 FROM sessions WHERE namespace = ? LIMIT 1", namespace):
        return False
    tx.run("DELETE FROM records WHERE log = ? AND namespace = ?", NAMESPACE_ITSELF, namespace)
    tables = {
        "blob_uses": True,
        "blobs": True,
        "unindexed": True,
        "erased_usage": not keep_usage,
        "data_keys": not keep_key,
    }
    for table in filter(tables.get, tables):
        tx.run(f"DELETE FROM {table} WHERE namespace = ?", namespace)
    return True
