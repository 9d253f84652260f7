"""Which sessions have work for the workers of one name, and how often each has been tried.

A lease keeps two workers out of one session. A claim comes before it: it counts the try before anything
is loaded that could kill the worker, and keeps the others away until the lease is taken.
"""

from collections.abc import Mapping
from typing import NamedTuple

from turnkeep.storage.codec import from_column, to_column
from turnkeep.storage.database import Database, Source, Transaction, batched, placeholders
from turnkeep.storage.identity import SAME_TENANT

_CLAIM_MICROSECONDS = 1_000_000
_MOST_TENANTS_AT_ONCE = 1000
# Its first line is the condition of the index sessions_by_worker.
_READY = (
    "worker <> '' AND (status IN ('unfinished', '') OR pending_inputs > 0)"
    " AND worker = ? AND (status <> 'waiting' OR urgent = 1)"
    " AND retry_at <= now_us() AND deleted_at = 0 AND archived_at = 0"
)
_COLUMNS = "log, namespace, id, tries, token"
# A session is resumed by its name. By then its number may be another's, after an erasure or a failover.
_NAMED = f"namespace = ? AND id = ? AND {SAME_TENANT}"


class Ready(NamedTuple):
    log: int
    namespace: str
    id: str
    tries: int
    token: int  # not 0 if its last writer died


class Claim(NamedTuple):
    tries: int  # this one included
    urgent: bool  # an input asks to interrupt the turn


def _ready(worker: str, namespace: str | None) -> tuple[str, list[str]]:
    if namespace is None:
        return _READY, [to_column(worker)]
    # The concatenation keeps the planner off the indexes that list all of a namespace.
    return f"{_READY} AND namespace || '' = ?", [to_column(worker), namespace]


def free(source: Source, worker: str, namespace: str | None, most: int) -> list[Ready]:
    """Up to `most` sessions of each namespace that have work and no writer, the longest waiting first."""
    where, params = _ready(worker, namespace)
    sql = (
        f"SELECT {_COLUMNS} FROM (SELECT {_COLUMNS}, updated_at, row_number() OVER"
        " (PARTITION BY namespace ORDER BY updated_at, log) AS place"
        f" FROM sessions WHERE {where} AND token = 0) AS ready"
        " WHERE place <= ? ORDER BY place, updated_at LIMIT ?"
    )
    return [_row(*row) for row in source.query(sql, *params, most, most + _MOST_TENANTS_AT_ONCE)]


def abandoned(db: Database, worker: str, namespace: str | None) -> list[Ready]:
    """The sessions that have work and a dead writer. A healthy fleet costs one row for each process."""
    where, params = _ready(worker, namespace)
    sql = f"SELECT holder, min(token), min(expires_at) - now_us() FROM sessions WHERE {where} AND token <> 0"
    found = []
    for holder, token, left in db.query(f"{sql} GROUP BY holder", *params):
        if left <= 0 or not db.holders.is_alive(token, holder, False):
            sql = f"SELECT {_COLUMNS}, expires_at - now_us() FROM sessions WHERE {where} AND holder = ?"
            for *row, left in db.query(f"{sql} ORDER BY tries DESC, updated_at", *params, holder):
                if not db.holders.is_alive(row[-1], holder, left <= 0):
                    found.append(_row(*row))
    return found


def _row(log: int, namespace: str, id: str, tries: int, token: int) -> Ready:
    return Ready(log, from_column(namespace), from_column(id), tries, token)


def _name(ready: Ready) -> tuple[str, str, str]:
    return to_column(ready.namespace), to_column(ready.id), to_column(ready.namespace)


def claim(db: Database, worker: str, ready: Ready) -> Claim | None:
    """None if another worker was quicker."""
    sql = (
        "UPDATE sessions SET tries = tries + 1, retry_at = now_us() + ?"
        f" WHERE log = ? AND token = ? AND {_NAMED} AND {_READY} RETURNING tries, urgent"
    )
    values = (ready.log, ready.token, *_name(ready), to_column(worker))
    rows = db.write_repeatable("claim", sql, _CLAIM_MICROSECONDS, *values)
    return Claim(rows[0][0], bool(rows[0][1])) if rows else None


def withdraw(tx: Transaction, ready: Ready) -> None:
    """Take back a claim that did not get the lease."""
    tx.run(f"UPDATE sessions SET tries = greatest(tries - 1, 0) WHERE {_NAMED}", *_name(ready))


def set_tries(tx: Transaction, ready: Ready, tries: int, pause: float = 0) -> None:
    sql = f"UPDATE sessions SET tries = ?, retry_at = now_us() + ? WHERE {_NAMED}"
    tx.run(sql, tries, int(pause * 1e6), *_name(ready))


def set_urgent(tx: Transaction, log: int, urgent: bool) -> None:
    tx.run("UPDATE sessions SET urgent = ? WHERE log = ?", int(urgent), log)


def workload(source: Source, log: int) -> tuple[bool, int]:
    """Whether a turn is under way, and how many inputs wait."""
    [(status, waiting)] = source.query("SELECT status, pending_inputs FROM sessions WHERE log = ?", log)
    return status in ("unfinished", "waiting"), waiting


def assign(tx: Transaction, log: int, worker: str, *, afresh: bool) -> None:
    reset = ", tries = 0, retry_at = 0" if afresh else ""
    tx.run(f"UPDATE sessions SET worker = ?{reset} WHERE log = ?", to_column(worker), log)


def called_off(source: Source, tokens: Mapping[int, int]) -> list[int]:
    """Of these logs, those whose turn was stopped or is to be interrupted, or whose lease or row is gone."""
    going_on = set[int]()
    for logs in batched(list(tokens)):
        marks = placeholders(logs)
        sql = (
            f"SELECT log FROM sessions WHERE log IN ({marks}) AND token IN ({marks})"
            " AND status <> 'stopped' AND NOT (urgent = 1 AND pending_inputs > 0)"
        )
        going_on.update(log for (log,) in source.query(sql, *logs, *(tokens[log] for log in logs)))
    return [log for log in tokens if log not in going_on]
