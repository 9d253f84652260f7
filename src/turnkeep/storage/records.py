"""Keyed, typed values that belong to a session or a namespace, and that a rewind leaves alone."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from turnkeep.storage import codec
from turnkeep.storage.database import Row, Source, Transaction, placeholders
from turnkeep.storage.filtering import filtered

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


class Records(Generic[T]):
    """The records of one kind and one owner, ordered by rank and then key."""

    def __init__(self, namespace: str, log: int, kind: str, type: type[T]) -> None:
        self._owner = (log, namespace, codec.to_column(kind))
        self._type = type

    def get(self, source: Source, key: str = "") -> T | None:
        rows = source.query(
            f"SELECT data FROM records {_WHERE} AND key = ?", *self._owner, codec.to_column(key)
        )
        return codec.unpack(rows[0][0], self._type) if rows else None

    def items(
        self, source: Source, on_damage: Callable[[str, codec.Damaged], None] | None = None
    ) -> list[tuple[str, T]]:
        """With `on_damage`, a damaged record is handed to it with its key, and passed over."""
        rows = source.query(f"SELECT key, data FROM records {_WHERE} ORDER BY rank, key", *self._owner)
        found = []
        for key, data in rows:
            try:
                found.append((codec.from_column(key), codec.unpack(data, self._type)))
            except codec.Damaged as error:
                if on_damage is None:
                    raise
                on_damage(key, error)
        return found

    def scan(self, source: Source, keys: Range) -> list[tuple[str, T]]:
        """In the order of the keys alone, which the index gives."""
        rows = self._select(source, "key, data", keys)
        return [(codec.from_column(key), codec.unpack(data, self._type)) for key, data in rows]

    def keys(self, source: Source, keys: Range) -> list[str]:
        return [codec.from_column(key) for (key,) in self._select(source, "key", keys)]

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
        return {codec.from_column(key): rank for key, rank in rows}

    def count(self, tx: Transaction, key: str, amount: int = 1) -> None:
        """Add to a record's rank. Its row stays locked until the transaction ends."""
        tx.run(
            "INSERT INTO records (log, namespace, kind, key, rank, data) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (log, namespace, kind, key) DO UPDATE SET rank = records.rank + excluded.rank",
            *(*self._owner, codec.to_column(key), amount, codec.pack(None)),
        )

    def put(self, tx: Transaction, key: str, value: T, rank: int = 0) -> None:
        tx.run(
            "INSERT INTO records (log, namespace, kind, key, rank, data) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (log, namespace, kind, key)"
            " DO UPDATE SET rank = excluded.rank, data = excluded.data",
            *(*self._owner, codec.to_column(key), rank, codec.pack(filtered(tx, value))),
        )

    def delete(self, tx: Transaction, key: str = "") -> None:
        tx.run(f"DELETE FROM records {_WHERE} AND key = ?", *self._owner, codec.to_column(key))

    def put_or_delete(self, tx: Transaction, key: str, value: T | None) -> None:
        if value is None:
            self.delete(tx, key)
        else:
            self.put(tx, key, value)

    def clear(self, tx: Transaction) -> None:
        tx.run(f"DELETE FROM records {_WHERE}", *self._owner)


def kinds(source: Source, namespace: str, log: int, prefix: str) -> list[str]:
    sql = "SELECT DISTINCT kind FROM records WHERE log = ? AND namespace = ? AND kind BETWEEN ? AND ?"
    rows = source.query(f"{sql} ORDER BY kind", log, namespace, prefix, prefix + _LAST_CHARACTER)
    return [codec.from_column(kind) for (kind,) in rows]


def copy(tx: Transaction, source: int, log: int, *of_kinds: str) -> None:
    """Give a new log the records of these kinds that another one has."""
    tx.run(
        "INSERT INTO records (log, namespace, kind, key, rank, data)"
        " SELECT ?, namespace, kind, key, rank, data FROM records WHERE log = ?"
        f" AND namespace = (SELECT namespace FROM logs WHERE log = ?) AND kind IN ({placeholders(of_kinds)})",
        *(log, source, source, *of_kinds),
    )
