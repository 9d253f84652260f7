"""The reads and writes of a redaction, apart from those of log rows."""

from collections.abc import Iterator
from typing import Any

from turnkeep.storage import catalog
from turnkeep.storage.codec import Codec, from_column
from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.encryption import cells
from turnkeep.storage.log.reading import MAX_NUMBER, position
from turnkeep.storage.records import Records, StoredRecord, stored_key

# The text columns that hold a caller's own words. Each table has a `log` column.
TEXT_COLUMNS = {
    "sessions": ("title", "directory", "kind", "channel", "workspace", "trace"),
    "usage": ("name", "provider", "workspace", "trace"),
}
_ROWS_A_QUERY = 500


def logs(source: Source, namespace: str) -> Iterator[tuple[int, str | None]]:
    """Every log with its session's id, oldest first, down to those made while this runs."""
    after = 0
    while rows := source.query(
        "SELECT logs.log, s.id FROM logs LEFT JOIN sessions s ON s.log = logs.log"
        " WHERE logs.log > ? AND logs.namespace = ? ORDER BY logs.log LIMIT ?",
        *(after, namespace, _ROWS_A_QUERY),
    ):
        yield from ((log, id and from_column(id)) for log, id in rows)
        after = rows[-1][0]


def leased(source: Source, namespace: str) -> list[int]:
    """Only a log that awaits indexing can have a lease, which spares a scan of all sessions."""
    sql = "SELECT s.log FROM unindexed u JOIN sessions s ON s.log = u.log"
    rows = source.query(f"{sql} WHERE u.namespace = ? AND s.token <> 0 ORDER BY s.log", namespace)
    return [log for (log,) in rows]


def texts(source: Source, codec: Codec, log: int) -> set[tuple[str, str, str]]:
    """The table, column and value of each text of a session."""
    return {
        (table, column, catalog.revealed(codec, log, column, value))
        for table, columns in TEXT_COLUMNS.items()
        for row in source.query(f"SELECT DISTINCT {', '.join(columns)} FROM {table} WHERE log = ?", log)
        for column, value in zip(columns, row, strict=True)
        if value
    }


def replace_text(
    tx: Transaction, codec: Codec, log: int, table: str, column: str, old: str, new: str
) -> None:
    clause, sought = cells.holding(codec, column, old)
    sql = f"UPDATE {table} SET {column} = ? WHERE log = ? AND {clause}"
    tx.run(sql, cells.stored(codec, log, column, new), log, sought)


def retitle(tx: Transaction, codec: Codec, old: str, new: str) -> None:
    """Rename every session that took this title from a prompt, or from the session it was forked from."""
    clause, sought = cells.holding(codec, "title", old)
    for (log,) in tx.query(
        f"SELECT log FROM sessions WHERE namespace = ? AND {clause}", codec.namespace, sought
    ):
        replace_text(tx, codec, log, "sessions", "title", old, new)


def replace_record(tx: Transaction, codec: Codec, old: StoredRecord, kind: str, key: str, value: Any) -> None:
    """Fails with `Conflict` if the record has changed. A new key that is taken is made longer."""
    log, namespace = old.log, codec.namespace
    where = "WHERE log = ? AND namespace = ? AND kind = ? AND key = ?"
    tx.require(f"DELETE FROM records {where} AND data = ?", log, namespace, old.kind, old.key, old.data)
    while tx.query(
        f"SELECT 1 FROM records {where}", log, namespace, codec.name(kind), stored_key(codec, kind, key)
    ):
        key += "+"
    Records(codec, log, kind, object).put(tx, key, value, old.rank)


def replace_mark(tx: Transaction, codec: Codec, log: int, number: int, mark: str) -> None:
    tx.run("UPDATE marks SET name = ? WHERE log = ? AND number = ?", codec.name(mark), log, number)


def last_delta(source: Source, log: int) -> int | None:
    sql = "SELECT max(position) FROM deltas WHERE position BETWEEN ? AND ?"
    [(last,)] = source.query(sql, position(log, 0), position(log, MAX_NUMBER))
    return None if last is None else int(last & MAX_NUMBER)
