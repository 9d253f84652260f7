"""Keyed, typed values that belong to a session or a namespace, and that a rewind leaves alone."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from turnkeep.storage.codec import Codec, Damaged, from_column, pack, to_column, unpack
from turnkeep.storage.database import Row, Source, Transaction, placeholders

T = TypeVar("T")

NAMESPACE_ITSELF = 0
CHANGES, FOLDER, METADATA = "changes", "folder", "metadata"
# The database sorts the keys of these kinds, so they are ids, and stay visible in an encrypted store.
_SORTED_KINDS = ("entry:", "prompt:", "workflow_event", CHANGES)
_WHERE = "WHERE log = ? AND namespace = ? AND kind = ?"
_INSERT = "INSERT INTO records (namespace, log, kind, key, rank, data) VALUES (?, ?, ?, ?, ?, ?)"
_LAST_CHARACTER = "\U0010ffff"


class Range(NamedTuple):
    """The keys that start with `prefix` and come after `after`, in the order that `reverse` gives."""

    prefix: str = ""
    after: str | None = None
    limit: int | None = None
    reverse: bool = False


class StoredRecord(NamedTuple):
    """A row of `records`, with its text as the columns hold it."""

    log: int
    kind: str
    key: str
    rank: int
    data: bytes

    @classmethod
    def of(cls, codec: Codec, log: int, kind: str, key: str, rank: int, framed: bytes) -> "StoredRecord":
        place = codec.name(kind), stored_key(codec, kind, key)
        if (log, kind) != (NAMESPACE_ITSELF, CHANGES):  # only a count, under a key that the database picks
            framed = codec.encrypt(framed, log, *place, findable=kind in (FOLDER, METADATA))
        return cls(log, *place, rank, framed)

    def address(self, codec: Codec) -> tuple[str, str]:
        """Its kind and key."""
        kind = codec.name_from(self.kind)
        return kind, key_from(codec, kind, self.key)

    def described(self, codec: Codec) -> str:
        kind, key = self.kind, self.key
        with suppress(Damaged):
            kind, key = self.address(codec)
        return f"the record {key!r} of kind {kind!r}"

    def framed(self, codec: Codec) -> bytes:
        if (self.log, self.kind) == (NAMESPACE_ITSELF, CHANGES):
            return self.data
        return codec.decrypt(self.data, self.log, self.kind, self.key)

    def value(self, codec: Codec, type: type[T]) -> T:
        return unpack(self.framed(codec), type)


def stored_key(codec: Codec, kind: str, key: str) -> str:
    return to_column(key) if kind.startswith(_SORTED_KINDS) else codec.label(key)


def key_from(codec: Codec, kind: str, column: str) -> str:
    return from_column(column) if kind.startswith(_SORTED_KINDS) else codec.label_from(column)


class Records(Generic[T]):
    """The records of one kind and one owner, ordered by rank and then key."""

    def __init__(self, codec: Codec, log: int, kind: str, type: type[T]) -> None:
        self._codec, self._log, self._kind, self._type = codec, log, kind, type
        self._hides_keys = codec.encrypts and not kind.startswith(_SORTED_KINDS)

    def _owner(self, source: Source) -> tuple[int, str, str]:
        if self._log == NAMESPACE_ITSELF:  # a session's view has seen to it
            self._codec.unlock(source)
        return self._log, self._codec.namespace, self._codec.name(self._kind)

    def _key(self, column: str) -> str:
        return key_from(self._codec, self._kind, column)

    def _read(self, key: str, data: bytes) -> tuple[str, T]:
        record = StoredRecord(self._log, self._codec.name(self._kind), key, 0, data)
        return self._key(key), record.value(self._codec, self._type)

    def get(self, source: Source, key: str = "") -> T | None:
        sql = f"SELECT key, data FROM records {_WHERE} AND key = ?"
        rows = source.query(sql, *self._owner(source), stored_key(self._codec, self._kind, key))
        return self._read(*rows[0])[1] if rows else None

    def items(
        self, source: Source, on_damage: Callable[[str, Damaged], None] | None = None
    ) -> list[tuple[str, T]]:
        """With `on_damage`, a damaged record is handed to it with its key, and passed over."""
        rows = source.query(
            f"SELECT rank, key, data FROM records {_WHERE} ORDER BY rank, key", *self._owner(source)
        )
        found = []
        for rank, key, data in rows:
            try:
                found.append((rank, *self._read(key, data)))
            except Damaged as error:
                if on_damage is None:
                    raise
                with suppress(Damaged):
                    key = self._key(key)
                on_damage(key, error)
        if self._hides_keys:
            found.sort(key=lambda record: (record[0], to_column(record[1])))
        return [(key, value) for _, key, value in found]

    def scan(self, source: Source, keys: Range) -> list[tuple[str, T]]:
        """In the order of the keys alone, which the index gives."""
        return [self._read(*row) for row in self._select(source, "key, data", keys)]

    def keys(self, source: Source, keys: Range) -> list[str]:
        return [self._key(key) for (key,) in self._select(source, "key", keys)]

    def _select(self, source: Source, columns: str, keys: Range) -> list[Row]:
        assert not self._hides_keys, "only the kinds in _SORTED_KINDS can be scanned"
        # One bound on each side, or the planner may walk the index from the looser one.
        low, high = (">=", keys.prefix), ("<=", keys.prefix + _LAST_CHARACTER)
        if keys.after is not None and keys.reverse and keys.after <= high[1]:
            high = ("<", keys.after)
        elif keys.after is not None and not keys.reverse and keys.after >= low[1]:
            low = (">", keys.after)
        sql = f"SELECT {columns} FROM records {_WHERE} AND key {low[0]} ? AND key {high[0]} ? ORDER BY key"
        params: list[Any] = [
            *self._owner(source),
            low[1],
            high[1],
            2**62 if keys.limit is None else keys.limit,
        ]
        return source.query(f"{sql}{' DESC' if keys.reverse else ''} LIMIT ?", *params)

    def last_rank(self, source: Source) -> int:
        return int(
            source.query(f"SELECT coalesce(max(rank), 0) FROM records {_WHERE}", *self._owner(source))[0][0]
        )

    def ranks(self, source: Source) -> dict[str, int]:
        rows = source.query(f"SELECT key, rank FROM records {_WHERE}", *self._owner(source))
        return {self._key(key): rank for key, rank in rows}

    def count(self, tx: Transaction, key: str, amount: int = 1) -> None:
        """Add to a record's rank. Its row stays locked until the transaction ends."""
        self._upsert(tx, key, None, amount, "rank = records.rank + excluded.rank")

    def put(self, tx: Transaction, key: str, value: T, rank: int = 0) -> None:
        self._upsert(tx, key, self._codec.filtered(value), rank, "rank = excluded.rank, data = excluded.data")

    def _upsert(self, tx: Transaction, key: str, value: T | None, rank: int, update: str) -> None:
        if self._log == NAMESPACE_ITSELF:
            self._codec.claim(tx)
        record = StoredRecord.of(self._codec, self._log, self._kind, key, rank, pack(value))
        tx.run(
            f"{_INSERT} ON CONFLICT (log, namespace, kind, key) DO UPDATE SET {update}",
            self._codec.namespace,
            *record,
        )

    def delete(self, tx: Transaction, key: str = "") -> None:
        tx.run(
            f"DELETE FROM records {_WHERE} AND key = ?",
            *self._owner(tx),
            stored_key(self._codec, self._kind, key),
        )

    def put_or_delete(self, tx: Transaction, key: str, value: T | None) -> None:
        if value is None:
            self.delete(tx, key)
        else:
            self.put(tx, key, value)

    def clear(self, tx: Transaction) -> None:
        tx.run(f"DELETE FROM records {_WHERE}", *self._owner(tx))


def kinds(source: Source, codec: Codec, log: int, prefix: str) -> list[str]:
    """`prefix` ends with the colon of a name."""
    codec.unlock(source, log)
    sql = "SELECT DISTINCT kind FROM records WHERE log = ? AND namespace = ? AND kind BETWEEN ? AND ?"
    rows = source.query(sql, log, codec.namespace, prefix, prefix + _LAST_CHARACTER)
    return sorted(codec.name_from(kind) for (kind,) in rows)


def copy(tx: Transaction, codec: Codec, source: int, log: int, *of_kinds: str) -> None:
    """Give a new log the records of these kinds that another one has."""
    where = f"FROM records WHERE log = ? AND namespace = ? AND kind IN ({placeholders(of_kinds)})"
    params = (source, codec.namespace, *map(codec.name, of_kinds))
    if not codec.encrypts:
        sql = "INSERT INTO records (log, namespace, kind, key, rank, data)"
        return tx.run(f"{sql} SELECT ?, namespace, kind, key, rank, data {where}", log, *params)
    for old in map(StoredRecord._make, tx.query(f"SELECT log, kind, key, rank, data {where}", *params)):
        new = StoredRecord.of(codec, log, *old.address(codec), old.rank, old.framed(codec))
        tx.run(_INSERT, codec.namespace, *new)
    return None
