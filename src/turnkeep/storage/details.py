"""The metadata that has no fixed size: summary, folders and free keys.

It is kept in records, because every append rewrites the session's own row.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turnkeep.storage.codec import Codec, Damaged, from_column, pack, to_column
from turnkeep.storage.database import Source, Transaction, batched, placeholders
from turnkeep.storage.records import Records, StoredRecord

SUMMARY, FOLDER, METADATA = "summary", "folder", "metadata"
_HAS = (
    "has_details = 1 AND EXISTS (SELECT 1 FROM records WHERE records.log = sessions.log"
    " AND records.namespace = sessions.namespace AND records.kind = ? AND {})"
)


def write(
    tx: Transaction,
    codec: Codec,
    log: int,
    summary: str | None,
    folders: Sequence[str] | None,
    metadata: Mapping[str, Any] | None,
) -> None:
    if summary is not None:
        Records(codec, log, SUMMARY, object).put_or_delete(tx, "", summary or None)
    if folders is not None:
        records = Records(codec, log, FOLDER, str)
        records.clear(tx)
        for rank, folder in enumerate(folders):
            records.put(tx, str(rank), folder, rank)
    for key, value in (metadata or {}).items():
        Records(codec, log, METADATA, object).put_or_delete(tx, key, _sorted(value))


def _sorted(value: Any) -> Any:
    """A filter compares stored bytes, so equal values must have their keys in one order."""
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def read(source: Source, codec: Codec, logs: Sequence[int]) -> dict[int, dict[str, Any]]:
    """For each log, the fields of `SessionInfo` that are kept here."""
    found: dict[int, dict[str, Any]] = {log: {"folders": [], "metadata": {}} for log in logs}
    for batch in batched(logs):
        rows = source.query(
            f"SELECT log, kind, key, data FROM records WHERE log IN ({placeholders(batch)})"
            " AND namespace = ? AND kind IN (?, ?, ?) ORDER BY rank, key",
            *(*batch, codec.namespace, SUMMARY, FOLDER, METADATA),
        )
        for log, kind, key, data in rows:
            try:
                value = StoredRecord(log, kind, key, 0, data).value(codec, object)
            except Damaged as error:  # one record must not take the whole list with it
                import logging

                logging.getLogger("turnkeep").warning("a session's %s is left out: %s", kind, error)
                continue
            if kind == SUMMARY:
                found[log]["summary"] = value
            elif kind == FOLDER:
                found[log]["folders"].append(value)
            else:
                found[log]["metadata"][from_column(key)] = value
    return found


def conditions(folder: str | None, metadata: Mapping[str, Any] | None) -> Iterator[tuple[str, list[Any]]]:
    """Clauses on the sessions table, each with its parameters."""
    if folder is not None:
        has_folder = _HAS.format("data = ?")
        yield f"(directory = ? OR {has_folder})", [to_column(folder), FOLDER, pack(folder)]
    for key, value in (metadata or {}).items():
        if value is None:
            yield f"NOT ({_HAS.format('key = ?')})", [METADATA, to_column(key)]
        else:
            data = pack(_sorted(value))
            yield _HAS.format("key = ? AND data = ?"), [METADATA, to_column(key), data]
