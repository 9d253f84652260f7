"""Reads records by a session's id, in one query, and across the sessions of a namespace."""

from collections.abc import Sequence
from typing import Any

from turnkeep.storage.codec import from_column, to_column, unpack
from turnkeep.storage.database import Row, Source, batched, placeholders
from turnkeep.storage.log.reading import MAX_NUMBER

_OF_SESSION = (
    "SELECT key, data FROM records WHERE log ="
    " (SELECT log FROM sessions WHERE namespace = ? AND id = ? AND deleted_at = 0)"
    " AND namespace = ? AND kind = ?"
)


class SessionRecords:
    """A session that is missing or in the trash has none."""

    def __init__(self, source: Source, namespace: str, id: str, kind: str) -> None:
        self._source = source
        self._owner = (namespace, to_column(id), namespace, to_column(kind))

    def with_keys(self, keys: Sequence[str]) -> dict[str, Any]:
        found = {}
        for some in batched([to_column(key) for key in keys]):
            sql = f"{_OF_SESSION} AND key IN ({placeholders(some)})"
            found.update(_decoded(self._source.query(sql, *self._owner, *some)))
        return found

    def with_prefix(self, prefix: str, before: str | None, last: int | None) -> dict[str, Any]:
        end = prefix + "\U0010ffff"
        rows = self._source.query(
            f"{_OF_SESSION} AND key >= ? AND key < ? ORDER BY key DESC LIMIT ?",
            *(*self._owner, prefix, end if before is None else min(before, end)),
            MAX_NUMBER if last is None else min(last, MAX_NUMBER),
        )
        return _decoded(rows[::-1])


def of_every_session(
    source: Source, namespace: str, kind: str, key: str, parent: str | None
) -> dict[str, Any]:
    """One record's value by session id, the last written session first. `parent` keeps to its subagents."""
    only, params = (
        ("", []) if parent is None else ("AND parent_id = ? AND parent_id <> ''", [to_column(parent)])
    )
    rows = source.query(
        "SELECT sessions.id, records.data FROM sessions CROSS JOIN records WHERE sessions.namespace = ?"
        " AND sessions.deleted_at = 0 AND records.log = sessions.log AND records.namespace = ?"
        f" AND records.kind = ? AND records.key = ? {only}"
        " ORDER BY sessions.updated_at + 0 DESC, sessions.log DESC",
        *(namespace, namespace, to_column(kind), to_column(key), *params),
    )
    return _decoded(rows)


def _decoded(rows: list[Row]) -> dict[str, Any]:
    return {from_column(key): unpack(data, object) for key, data in rows}
