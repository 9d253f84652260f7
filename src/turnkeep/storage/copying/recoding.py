"""Turns a row of an encrypted store into the row that a plain store would hold, and back."""

from typing import Any

from turnkeep.storage.codec import Codec
from turnkeep.storage.encryption import cells
from turnkeep.storage.log.reading import MAX_NUMBER
from turnkeep.storage.records import StoredRecord

Fields = dict[str, Any]
_PLAIN = Codec("")


def opened(codec: Codec, table: str, log: int, row: Fields) -> Fields:
    """Raises `Damaged` for a row that is not authentic, which a copy would otherwise make so."""
    return row | _recoded(codec, _PLAIN, table, log, row)


def closed(codec: Codec, table: str, log: int, row: Fields) -> Fields:
    return row | _recoded(_PLAIN, codec, table, log, row)


def _recoded(old: Codec, new: Codec, table: str, log: int, row: Fields) -> Fields:
    if table in ("entries", "deltas"):
        place: tuple[str | int, ...] = (
            *(["delta"] if table == "deltas" else []),
            row["position"] & MAX_NUMBER,
        )
        return {"data": new.encrypt(old.decrypt(row["data"], log, *place), log, *place)}
    if table == "marks":
        return {"name": new.name(old.name_from(row["name"]))}
    if table == "blob_uses":
        return {"digest": new.blob_name(old.digest_from(row["digest"]))}
    if table == "records":
        was = StoredRecord(log, row["kind"], row["key"], row["rank"], row["data"])
        now = StoredRecord.of(new, log, *was.address(old), was.rank, was.framed(old))
        return {"kind": now.kind, "key": now.key, "data": now.data}
    hidden = [column for column in cells.HIDDEN if column in row]
    return {
        column: cells.stored(new, log, column, cells.text(old, log, column, row[column])) for column in hidden
    }
