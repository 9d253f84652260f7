"""The doctor's own queries, and the writes that rebuild what is derived."""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

import msgspec

from turnkeep.storage.codec import Codec, Damaged
from turnkeep.storage.database import Row, Source, Transaction
from turnkeep.storage.encryption import cells
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS, position

_LOGS_A_PAGE = 500
_OWNER_OF_ROWS = {
    **dict.fromkeys(("entries", "deltas", "jumps"), f"position >> {NUMBER_BITS}"),
    **dict.fromkeys(("sessions", "marks", "blob_uses", "records", "usage", "unindexed"), "log"),
}


class LogRow(NamedTuple):
    log: int
    namespace: str
    parent: int | None
    base: int


class Derived(NamedTuple):
    """Jumps as (number, target, reason), and marks as (number, name)."""

    jumps: set[Row]
    marks: set[Row]


def log_ids(source: Source, namespace: str | None) -> Iterator[int]:
    only, params = ("", []) if namespace is None else ("AND namespace = ?", [namespace])
    sql, after = f"SELECT log FROM logs WHERE log > ? {only} ORDER BY log LIMIT {_LOGS_A_PAGE}", 0
    while page := source.query(sql, after, *params):
        if page[-1][0] <= after:
            raise Damaged("the logs are out of order")
        yield from (log for (log,) in page)
        after = page[-1][0]


def log_row(source: Source, log: int) -> LogRow | None:
    rows = source.query("SELECT log, namespace, parent, base FROM logs WHERE log = ?", log)
    try:
        return msgspec.convert(rows[0], LogRow) if rows else None
    except msgspec.ValidationError as error:
        raise Damaged(f"a log's row: {error}") from error


def namespaces_with_records(source: Source) -> list[str]:
    return [name for (name,) in source.query("SELECT DISTINCT namespace FROM records WHERE log = 0")]


def session_count(source: Source, namespace: str) -> int:
    return int(source.query("SELECT count(*) FROM sessions WHERE namespace = ?", namespace)[0][0])


def damaged_texts(source: Source, codec: Codec, log: int) -> Iterator[str]:
    """The columns of a session's row, and of its usage, that do not decrypt."""
    for table, columns in (("sessions", cells.HIDDEN), ("usage", ("workspace", "trace"))):
        for row in source.query(f"SELECT DISTINCT {', '.join(columns)} FROM {table} WHERE log = ?", log):
            for column, cell in zip(columns, row, strict=True):
                try:
                    cells.text(codec, log, column, cell)
                except Damaged as error:
                    yield f"its {column} is damaged ({error.reason})"


def stray_rows(source: Source) -> dict[str, int]:
    """By table, how many rows belong to a log that is not there."""
    counts = {
        table: source.query(
            f"SELECT count(*) FROM {table} WHERE {owner} <> 0"
            f" AND NOT EXISTS (SELECT 1 FROM logs l WHERE l.log = {table}.{owner})"
        )[0][0]
        for table, owner in _OWNER_OF_ROWS.items()
    }
    return {table: count for table, count in counts.items() if count}


_UNUSED_BLOBS = (
    "FROM blobs WHERE NOT EXISTS"
    " (SELECT 1 FROM blob_uses u WHERE u.namespace = blobs.namespace AND u.digest = blobs.digest)"
)


def unused_blobs(source: Source) -> int:
    return int(source.query(f"SELECT count(*) {_UNUSED_BLOBS}")[0][0])


def delete_unused_blobs(tx: Transaction) -> None:
    tx.run(f"DELETE {_UNUSED_BLOBS}")


def derived(source: Source, log: int) -> Derived:
    sql = f"SELECT position & {MAX_NUMBER}, target, reason FROM jumps WHERE position BETWEEN ? AND ?"
    return Derived(
        set(source.query(sql, position(log, 0), position(log, MAX_NUMBER))),
        set(source.query("SELECT number, name FROM marks WHERE log = ?", log)),
    )


def indexed_up_to(source: Source, namespace: str, log: int) -> int:
    rows = source.query("SELECT indexed FROM unindexed WHERE namespace = ? AND log = ?", namespace, log)
    return int(rows[0][0]) if rows else MAX_NUMBER


def replace_derived(tx: Transaction, log: int, rows: Derived) -> None:
    tx.run("DELETE FROM jumps WHERE position BETWEEN ? AND ?", position(log, 0), position(log, MAX_NUMBER))
    tx.run("DELETE FROM marks WHERE log = ?", log)
    tx.run_many("INSERT INTO jumps VALUES (?, ?, ?)", [(position(log, n), *rest) for n, *rest in rows.jumps])
    tx.run_many("INSERT INTO marks VALUES (?, ?, ?)", [(log, name, n) for n, name in rows.marks])


def set_columns(tx: Transaction, log: int, columns: Mapping[str, int | str]) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    tx.run(f"UPDATE sessions SET {assignments} WHERE log = ?", *columns.values(), log)


def claim_blobs(tx: Transaction, codec: Codec, log: int, digests: Set[bytes]) -> None:
    sql = "INSERT INTO blob_uses SELECT namespace, digest, ? FROM blobs WHERE namespace = ? AND digest = ?"
    tx.run_many(
        f"{sql} ON CONFLICT DO NOTHING",
        [(log, codec.namespace, name) for name in sorted(map(codec.blob_name, digests))],
    )
