"""Whole sessions going in or out at once, as imports and exports need."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import astuple

from turnkeep.model.entries import Boundary, Entry, Jump
from turnkeep.model.messages import Usage
from turnkeep.storage import appending, catalog, changes, codec, filtering, leases
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Encoded
from turnkeep.storage.database import Source, Transaction, placeholders
from turnkeep.storage.log import Log

T = TypeVar("T")
# Key, model, provider, status and turn as column text; the start in microseconds; the tokens.
RequestRow = tuple[tuple[str, ...], int, Usage]

# The columns that describe a session, as opposed to its log and its lease.
DESCRIPTIVE_COLUMNS = {
    **dict.fromkeys(("kind", "title", "title_source", "directory", "parent_id", "forked_from"), str),
    **dict.fromkeys(("channel", "workspace", "trace", "repository"), str),
    **dict.fromkeys(("has_details", "pending_inputs"), int),
    **dict.fromkeys(("listed", "created_at", "updated_at", "pinned", "archived_at", "deleted_at"), int),
}
_IDS_A_QUERY = 500


def extend(
    tx: Transaction, namespace: str, state: State, entries: Sequence[Entry], encoded: Sequence[Encoded]
) -> None:
    """Append to a log with no lease. Fails with `Conflict` if it was taken or changed since `state`."""
    head = state.head + len(entries)
    leases.advance(tx, state, head, touch=False)
    catalog.to_be_indexed(tx, state.log, state.head)
    appending.append(tx, namespace, state.log, state.head + 1, entries, encoded)
    if len(entries) >= appending.PACK_BATCHES_FROM:
        tx.run("UPDATE sessions SET sealed = ? WHERE log = ?", head, state.log)
    moves = [
        (n, entry) for n, entry in enumerate(entries, state.head + 1) if isinstance(entry, Jump | Boundary)
    ]
    if moves:
        last_jump = max((n for n, entry in moves if isinstance(entry, Jump)), default=state.last_jump)
        leases.set_branch(
            tx, state.log, Log(tx, namespace, state.log, state.base).context_start(head), last_jump
        )


def description_of(source: Source, log: int) -> dict[str, Any]:
    [row] = source.query(f"SELECT {', '.join(DESCRIPTIVE_COLUMNS)} FROM sessions WHERE log = ?", log)
    return {
        name: codec.from_column(value) if kind is str else int(value)
        for (name, kind), value in zip(DESCRIPTIVE_COLUMNS.items(), row, strict=True)
    }


def describe(tx: Transaction, namespace: str, log: int, columns: Mapping[str, Any]) -> None:
    """Set descriptive columns. The update time never goes backwards."""
    names = [name for name in DESCRIPTIVE_COLUMNS if name in columns]
    if "title" in columns:
        columns = {**columns, "title": filtering.filtered(tx, columns["title"])}
    if names:
        settings = [
            f"{name} = greatest({name}, ?)" if name == "updated_at" else f"{name} = ?" for name in names
        ]
        values = [
            codec.to_column(value) if isinstance(value := columns[name], str) else value for name in names
        ]
        tx.run(f"UPDATE sessions SET {', '.join(settings)} WHERE log = ?", *values, log)
        changes.announce(tx, namespace, log)


def all_exist(source: Source, namespace: str, ids: Sequence[str]) -> bool:
    wanted = list({codec.to_column(id) for id in ids})
    for start in range(0, len(wanted), _IDS_A_QUERY):
        batch = wanted[start : start + _IDS_A_QUERY]
        sql = f"SELECT count(*) FROM sessions WHERE namespace = ? AND id IN ({placeholders(batch)})"
        if source.query(sql, namespace, *batch)[0][0] < len(batch):
            return False
    return True


def put_requests(tx: Transaction, log: int, requests: Iterable[RequestRow]) -> None:
    """As `usage.put`, for the many requests of an import, which come with no durations or labels."""
    columns = ("name", "provider", "status", "turn", "started_at", *Usage.__struct_fields__)
    tx.run_many(
        f"INSERT INTO usage (log, kind, workspace, trace, key, {', '.join(columns)})"
        f" VALUES (?, 'request', '', '', ?, {placeholders(columns)}) ON CONFLICT (log, key)"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in columns)}",
        [(log, *texts, started_at, *astuple(tokens)) for texts, started_at, tokens in requests],
    )


def records_by_kind(source: Source, namespace: str, kind: str, type: type[T]) -> Iterator[T]:
    """The values of that kind in all sessions."""
    sql = (
        "SELECT data FROM sessions JOIN records ON records.log = sessions.log"
        " AND records.namespace = sessions.namespace AND records.kind = ? WHERE sessions.namespace = ?"
    )
    return (codec.unpack(data, type) for (data,) in source.query(sql, kind, namespace))


def records_of(source: Source, namespace: str, log: int) -> list[tuple[str, str, int, Any]]:
    """The kind, key, rank and value of every record of a session, whatever its type."""
    rows = source.query(
        "SELECT kind, key, rank, data FROM records WHERE log = ? AND namespace = ?", log, namespace
    )
    found = [
        (codec.from_column(kind), codec.from_column(key), int(rank), codec.unpack(data, object))
        for kind, key, rank, data in rows
        if kind != filtering.NOTICE
    ]
    return sorted(found, key=lambda record: (record[0], record[2], record[1]))
