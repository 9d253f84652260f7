"""Who depends on whom: forks on the log they share, and subagents on their parent."""

from typing import NamedTuple

from turnkeep.storage.codec import Damaged, to_column
from turnkeep.storage.database import Database, Source, Transaction, batched, placeholders
from turnkeep.storage.log.reading import MAX_NUMBER, position


class Heir(NamedTuple):
    """A log that shares another's entries up to `shares`."""

    log: int
    shares: int


def lock_session(db: Database, tx: Transaction, log: int) -> None:
    """Hold off the session's writer until the transaction ends. Take this before `catalog.pin_log`."""
    if db.is_server:  # SQLite runs one write at a time anyway
        tx.run("SELECT 1 FROM sessions WHERE log = ? FOR UPDATE", log)


def heirs(source: Source, log: int) -> list[Heir]:
    """The forks of a log, and theirs, oldest first."""
    rows = source.query(
        "WITH RECURSIVE line(log, shares) AS (SELECT log, base FROM logs WHERE parent = ?"
        " UNION SELECT logs.log, line.shares FROM line JOIN logs ON logs.parent = line.log)"
        " SELECT log, shares FROM line ORDER BY log",
        log,
    )
    return [Heir(log, _number(shares)) for log, shares in rows]


def bases(source: Source, namespace: str, logs: list[int]) -> dict[int, int]:
    """How many entries each of these logs inherits. Those of other namespaces are left out."""
    found: dict[int, int] = {}
    for batch in batched(logs):
        sql = f"SELECT log, base FROM logs WHERE log IN ({placeholders(batch)}) AND namespace = ?"
        found.update((log, _number(base)) for log, base in source.query(sql, *batch, namespace))
    return found


def family(source: Source, namespace: str, id: str) -> list[int]:
    """The logs of a session and of its subagents at any depth."""
    rows = source.query(
        "WITH RECURSIVE kin(log, id) AS (SELECT log, id FROM sessions WHERE namespace = ? AND id = ?"
        " UNION SELECT s.log, s.id FROM kin CROSS JOIN sessions s"  # or SQLite reads every subagent
        " WHERE s.namespace = ? AND s.parent_id = kin.id AND s.parent_id <> '')"
        " SELECT log FROM kin ORDER BY log",
        *(namespace, to_column(id), namespace),
    )
    return [log for (log,) in rows]


def last_entry(source: Source, log: int) -> int:
    """The number of the last entry that is stored in the log itself, or 0."""
    sql = "SELECT coalesce(max(position), 0) FROM entries WHERE position BETWEEN ? AND ?"
    [(last,)] = source.query(sql, position(log, 0), position(log, MAX_NUMBER))
    return int(last & MAX_NUMBER)


def _number(value: object) -> int:
    if type(value) is not int or value < 0:
        raise Damaged("a log's row is out of range")
    return value
