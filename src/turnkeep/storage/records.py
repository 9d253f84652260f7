"""Keyed, typed values that belong to a session or a namespace, and that a rewind leaves alone."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from turnkeep.storage.codec import Codec, Damaged, from_column, pack, to_column, unpack
from turnkeep.storage.database import Row, Source, Transaction, placeholders

T = TypeVar("T")

NAMESPACE_ITSELF = 0
_WHERE = "WHERE log = ? AND namespace = ? AND kind = ?"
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

    def value(self, codec: Codec, type: type[T]) -> T:
        return unpack(codec.decrypt(self.data, self.log, self.kind, self.key), type)


class Records(Generic[T]):
    """The records of one kind and one owner, ordered by rank and then key."""

    def __init__(self, codec: Codec, log: int, kind: str, type: type[T]) -> None:
        self._codec, self._log, self._kind, self._type = codec, log, to_column(kind), type
        self._owner = (log, codec.namespace, self._kind)

    def _read(self, key: str, data: bytes) -> tuple[str, T]:
        return from_column(key), StoredRecord(self._log, self._kind, key, 0, data).value(
            self._codec, self._type
        )

    def get(self, source: Source, key: str = "") -> T | None:
        rows = source.query(
            f"SELECT key, data FROM records {_WHERE} AND key = ?", *self._owner, to_column(key)
        )
        return self._read(*rows[0])[1] if rows else None

    def items(
        self, source: Source, on_damage: Callable[[str, Damaged], None] | None = None
    ) -> list[tuple[str, T]]:
        """With `on_damage`, a damaged record is handed to it with its key, and passed over."""
        rows = source.query(f"SELECT key, data FROM records {_WHERE} ORDER BY rank, key", *self._owner)
        found = []
        for key, data in rows:
            try:
                found.append(self._read(key, data))
            except Damaged as error:
                if on_damage is None:
                    raise
                on_damage(key, error)
        return found

    def scan(self, source: Source, keys: Range) -> list[tuple[str, T]]:
        """In the order of the keys alone, which the index gives."""
        return [self._read(*row) for row in self._select(source, "key, data", keys)]

    def keys(self, source: Source, keys: Range) -> list[str]:
        return [from_column(key) for (key,) in self._select(source, "key", keys)]

    def _select(self, source: Source, columns: str, keys: Range) -> list[Row]:
        # One bound on each side, or the planner may walk the index from the looser one.
        low, high = (">=", keys.prefix), ("<=", keys.prefix + _LAST_CHARACTER)
        if keys.after is not None and keys.reverse and keys.after <= high[1]:
            high = ("<", keys.after)
        elif keys.after is not None and not keys.reverse and keys.after >= low[1]:
            low = (">", keys.after)
        sql = f"SELECT {columns} FROM records {_WHERE} AND key {low[0]} ? AND key {high[0]} ? ORDER BY key"
        params: list[Any] = [*self._owner, low[1], high[1], 2**62 if keys.limit is None else keys.limit]
        return source.query(f"{sql}{' DESC' if keys.reverse else ''} LIMIT ?", *params)

    def last_rank(self, source: Source) -> int:
        return int(source.query(f"SELECT coalesce(max(rank), 0) FROM records {_WHERE}", *self._owner)[0][0])

    def ranks(self, source: Source) -> dict[str, int]:
        rows = source.query(f"SELECT key, rank FROM records {_WHERE}", *self._owner)
        return {from_column(key): rank for key, rank in rows}

    def count(self, tx: Transaction, key: str, amount: int = 1) -> None:
        """Add to a record's rank. Its row stays locked until the transaction ends."""
        self._upsert(tx, key, None, amount, "rank = records.rank + excluded.rank")

    def put(self, tx: Transaction, key: str, value: T, rank: int = 0) -> None:
        self._upsert(tx, key, self._codec.filtered(value), rank, "rank = excluded.rank, data = excluded.data")

    def _upsert(self, tx: Transaction, key: str, value: T | None, rank: int, update: str) -> None:
        key = to_column(key)
        tx.run(
            "INSERT INTO records (log, namespace, kind, key, rank, data) VALUES (?, ?, ?, ?, ?, ?)"
            f" ON CONFLICT (log, namespace, kind, key) DO UPDATE SET {update}",
            *(*self._owner, key, rank, self._codec.encrypt(pack(value), self._log, self._kind, key)),
        )

    def delete(self, tx: Transaction, key: str = "") -> None:
        tx.run(f"DELETE FROM records {_WHERE} AND key = ?", *self._owner, to_column(key))

    def put_or_delete(self, tx: Transaction, key: str, value: T | None) -> None:
        if value is None:
            self.delete(tx, key)
        else:
            self.put(tx, key, value)

    def clear(self, tx: Transaction) -> None:
        tx.run(f"DELETE FROM records {_WHERE}", *self._owner)


def kinds(source: Source, codec: Codec, log: int, prefix: str) -> list[str]:
    sql = "SELECT DISTINCT kind FROM records WHERE log = ? AND namespace = ? AND kind BETWEEN ? AND ?"
    rows = source.query(f"{sql} ORDER BY kind", log, codec.namespace, prefix, prefix + _LAST_CHARACTER)
    return [from_column(kind) for (kind,) in rows]


def copy(tx: Transaction, codec: Codec, source: int, log: int, *of_kinds: str) -> None:
    """Give a new log the records of these kinds that another one has."""
    tx.run(
        "INSERT INTO records (log, namespace, kind, key, rank, data)"
        " SELECT ?, namespace, kind, key, rank, data FROM records WHERE log = ?"
        f" AND namespace = ? AND kind IN ({placeholders(of_kinds)})",
        *(log, source, codec.namespace, *of_kinds),
    )
