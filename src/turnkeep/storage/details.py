"""The metadata that has no fixed size: summary, folders and free keys.

It is kept in records, because every append rewrites the session's own row.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turnkeep.storage.codec import Codec, Damaged, pack
from turnkeep.storage.database import Source, Transaction, batched, placeholders
from turnkeep.storage.records import FOLDER, METADATA, Records, StoredRecord

SUMMARY = "summary"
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
                record = StoredRecord(log, kind, key, 0, data)
                value, key = record.value(codec, object), record.address(codec)[1]
            except Damaged as error:  # one record must not take the whole list with it
                import logging

                logging.getLogger("turnkeep").warning("a session's %s is left out: %s", kind, error)
                continue
            if kind == SUMMARY:
                found[log]["summary"] = value
            elif kind == FOLDER:
                found[log]["folders"].append(value)
            else:
                found[log]["metadata"][key] = value
    for fields in found.values() if codec.encrypts else ():
        fields["metadata"] = dict(sorted(fields["metadata"].items()))
    return found


def conditions(
    codec: Codec, folder: str | None, metadata: Mapping[str, Any] | None
) -> Iterator[tuple[str, list[Any]]]:
    """Clauses on the sessions table, each with its parameters."""

    def holding(value: Any) -> tuple[str, bytes]:
        start = codec.sought(pack(value))
        return f"substr(data, 1, {len(start)}) = ?" if codec.encrypts else "data = ?", start

    if folder is not None:
        clause, data = holding(folder)
        yield f"(directory = ? OR {_HAS.format(clause)})", [codec.label(folder), FOLDER, data]
    for key, value in (metadata or {}).items():
        if value is None:
            yield f"NOT ({_HAS.format('key = ?')})", [METADATA, codec.label(key)]
        else:
            clause, data = holding(_sorted(value))
            yield _HAS.format(f"key = ? AND {clause}"), [METADATA, codec.label(key), data]
