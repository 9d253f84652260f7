"""Reads records by a session's id, in one query, and across the sessions of a namespace."""

from collections.abc import Sequence
from typing import Any

from turnkeep.storage.codec import Codec, from_column, to_column
from turnkeep.storage.database import Row, Source, batched, placeholders
from turnkeep.storage.identity import SAME_TENANT
from turnkeep.storage.log.reading import MAX_NUMBER
from turnkeep.storage.records import StoredRecord

_OF_SESSION = (
    "SELECT key, log, kind, key, rank, data FROM records WHERE log ="
    f" (SELECT log FROM sessions WHERE namespace = ? AND id = ? AND {SAME_TENANT} AND deleted_at = 0)"
    " AND namespace = ? AND kind = ?"
)


class SessionRecords:
    """A session that is missing or in the trash has none. Only for kinds whose keys are sorted."""

    def __init__(self, source: Source, codec: Codec, id: str, kind: str) -> None:
        self._source, self._codec = source, codec
        self._id, self._kind = to_column(id), kind

    def _owner(self) -> tuple[str, ...]:
        self._codec.unlock(self._source)
        namespace = self._codec.namespace
        return namespace, self._id, namespace, namespace, self._codec.name(self._kind)

    def with_keys(self, keys: Sequence[str]) -> dict[str, Any]:
        found = {}
        for some in batched([to_column(key) for key in keys]):
            sql = f"{_OF_SESSION} AND key IN ({placeholders(some)})"
            found.update(_decoded(self._codec, self._source.query(sql, *self._owner(), *some)))
        return found

    def with_prefix(self, prefix: str, before: str | None, last: int | None) -> dict[str, Any]:
        end = prefix + "\U0010ffff"
        rows = self._source.query(
            f"{_OF_SESSION} AND key >= ? AND key < ? ORDER BY key DESC LIMIT ?",
            *(*self._owner(), prefix, end if before is None else min(before, end)),
            MAX_NUMBER if last is None else min(last, MAX_NUMBER),
        )
        return _decoded(self._codec, rows[::-1])


def of_every_session(source: Source, codec: Codec, kind: str, key: str, parent: str | None) -> dict[str, Any]:
    """One record's value by session id, the last written session first. `parent` keeps to its subagents."""
    codec.unlock(source)
    only, params = (
        ("", [])
        if parent is None
        else (
            f"AND parent_id = ? AND parent_id <> '' AND {SAME_TENANT}",
            [to_column(parent), codec.namespace],
        )
    )
    rows = source.query(
        "SELECT sessions.id, records.log, records.kind, key, rank, data FROM sessions CROSS JOIN records"
        " WHERE sessions.namespace = ? AND sessions.deleted_at = 0 AND records.log = sessions.log"
        f" AND records.namespace = ? AND records.kind = ? AND records.key = ? {only}"
        " ORDER BY sessions.updated_at + 0 DESC, sessions.log DESC",
        *(codec.namespace, codec.namespace, codec.name(kind), to_column(key), *params),
    )
    return _decoded(codec, rows)


def _decoded(codec: Codec, rows: list[Row]) -> dict[str, Any]:
    return {from_column(name): StoredRecord(*record).value(codec, object) for name, *record in rows}
