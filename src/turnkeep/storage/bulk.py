"""Whole sessions going in or out at once, as imports and exports need."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from turnkeep.model.messages import Usage
from turnkeep.storage import changes
from turnkeep.storage.catalog import LAST_WRITTEN
from turnkeep.storage.codec import NOTICE, Codec, to_column
from turnkeep.storage.database import Row, Source, Transaction, batched, placeholders
from turnkeep.storage.encryption import cells
from turnkeep.storage.log import rewriting
from turnkeep.storage.records import StoredRecord

T = TypeVar("T")

# The columns that describe a session, as opposed to its log and its lease.
DESCRIPTIVE_COLUMNS = {
    **dict.fromkeys(("kind", "title", "title_source", "directory", "parent_id", "forked_from"), str),
    **dict.fromkeys(("channel", "workspace", "trace", "repository", "source"), str),
    **dict.fromkeys(("has_details", "pending_inputs"), int),
    **dict.fromkeys(("listed", "created_at", "updated_at", "pinned", "archived_at", "deleted_at"), int),
}


def description_of(source: Source, codec: Codec, log: int) -> dict[str, Any]:
    # A session that is at the top of the lists already has its latest time in `appended_at`.
    columns = ", ".join(DESCRIPTIVE_COLUMNS).replace("updated_at", LAST_WRITTEN)
    [row] = source.query(f"SELECT {columns} FROM sessions WHERE log = ?", log)
    return {
        name: cells.text(codec, log, name, value) if kind is str else int(value)
        for (name, kind), value in zip(DESCRIPTIVE_COLUMNS.items(), row, strict=True)
    }


def describe(tx: Transaction, codec: Codec, log: int, columns: Mapping[str, Any]) -> None:
    """Set descriptive columns. The update time never goes backwards."""
    names = [name for name in DESCRIPTIVE_COLUMNS if name in columns]
    if "title" in columns:
        columns = {**columns, "title": codec.filtered(columns["title"])}
    if names:
        settings = [
            f"{name} = greatest({name}, ?)" if name == "updated_at" else f"{name} = ?" for name in names
        ]
        values = [cells.stored(codec, log, name, columns[name]) for name in names]
        tx.run(f"UPDATE sessions SET {', '.join(settings)} WHERE log = ?", *values, log)
        changes.announce(tx, codec.namespace)


def all_exist(source: Source, namespace: str, ids: Sequence[str]) -> bool:
    wanted = list({to_column(id) for id in ids})
    for batch in batched(wanted):
        sql = f"SELECT count(*) FROM sessions WHERE namespace = ? AND id IN ({placeholders(batch)})"
        if source.query(sql, namespace, *batch)[0][0] < len(batch):
            return False
    return True


def put_requests(tx: Transaction, rows: Sequence[Row]) -> None:
    """As `usage.put`, for the many requests of an import, which come with no durations or labels.

    A row is the log, key, model, provider, status, turn, start, tokens and cost, as the columns hold them.
    """
    columns = ("name", "provider", "status", "turn", "started_at", *Usage.__struct_fields__, "cost")
    if rows:
        tx.run_many(
            f"INSERT INTO usage (kind, workspace, trace, log, key, {', '.join(columns)})"
            f" VALUES ('request', '', '', ?, ?, {placeholders(columns)}) ON CONFLICT (log, key)"
            f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in columns)}",
            rows,
        )


def put_tool_calls(tx: Transaction, rows: Sequence[Row]) -> None:
    """A row is the log, key, tool, status, turn and start. An outcome that is known already stands."""
    if rows:
        tx.run_many(
            f"INSERT INTO usage (kind, provider, workspace, trace, {', '.join(Usage.__struct_fields__[:5])},"
            " log, key, name, status, turn, started_at)"
            " VALUES ('tool', '', '', '', 0, 0, 0, 0, 0, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (log, key) DO UPDATE SET status = excluded.status"
            " WHERE usage.status = 'interrupted'",
            rows,
        )


def delete_usage(tx: Transaction, log: int, key: str, *, with_calls: bool = True) -> None:
    """Delete a request's fact and those of its tool calls, whose keys go on from it with a hyphen."""
    last = f"{key}-~" if with_calls else key
    tx.run("DELETE FROM usage WHERE log = ? AND key BETWEEN ? AND ?", log, key, last)


def records_by_kind(source: Source, codec: Codec, kind: str, type: type[T]) -> Iterator[T]:
    """The values of that kind in all sessions."""
    codec.unlock(source)
    sql = (
        "SELECT records.log, records.kind, key, rank, data FROM sessions JOIN records"
        " ON records.log = sessions.log AND records.namespace = sessions.namespace AND records.kind = ?"
        " WHERE sessions.namespace = ?"
    )
    return (StoredRecord(*row).value(codec, type) for row in source.query(sql, kind, codec.namespace))


def records_of(source: Source, codec: Codec, log: int) -> list[tuple[str, str, int, Any]]:
    """The kind, key, rank and value of every record of a session, whatever its type."""
    found = [
        (*one.address(codec), int(one.rank), one.value(codec, object))
        for one in rewriting.records(source, codec.namespace, log)
        if one.kind != NOTICE
    ]
    return sorted(found, key=lambda record: (record[0], record[2], record[1]))
