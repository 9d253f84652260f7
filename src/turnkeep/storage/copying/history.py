"""Tells which of two stores has changed since the last copy, from a note that each copy leaves behind."""

from typing import Literal

from msgspec import Struct

from turnkeep.storage.codec import Codec, Damaged
from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.migrate import LEDGER
from turnkeep.storage.records import NAMESPACE_ITSELF, Records

RECEIVED = "received"
Changed = Literal["neither", "source", "target", "both"]


class _Received(Struct, array_like=True):
    digest: bytes
    origin: int


def identity(source: Source) -> int:
    """The microsecond at which a store was made, which stays the same when its file or server moves."""
    return int(source.query(f"SELECT applied_at FROM {LEDGER} WHERE version = 1")[0][0])


class CopyHistory:
    def __init__(
        self, source: Source, target: Source, origin: int, codecs: tuple[Codec, Codec], key: str
    ) -> None:
        self._source, self._target, self._origin, self._key = source, target, origin, key
        self._here, self._there = (Records(codec, NAMESPACE_ITSELF, RECEIVED, _Received) for codec in codecs)

    def changed(self, in_source: bytes, in_target: bytes) -> Changed:
        """Compare two digests. With no common past on record, both count as changed."""
        if in_source == in_target:
            return "neither"
        there, here = self._received(self._there, self._target), self._received(self._here, self._source)
        # What came from a third store is not this source's to replace.
        if there == _Received(in_target, self._origin):
            return "source"
        if there and there.digest == in_source:
            return "target"
        if here and here.digest == in_target:
            return "source"
        # The source is as it came. That says nothing of the target, unless it came from there.
        return "target" if here and here == _Received(in_source, identity(self._target)) else "both"

    def _received(self, records: Records[_Received], store: Source) -> _Received | None:
        try:
            return records.get(store, self._key)
        except Damaged:
            return None  # which can only lead to a reported conflict

    def note(self, tx: Transaction, digest: bytes) -> None:
        self._there.put(tx, self._key, _Received(digest, self._origin))
