"""Keyed, typed values that belong to a session or a namespace, and that a rewind leaves alone."""

from typing import Generic, TypeVar

from turnkeep.storage import codec
from turnkeep.storage.database import Source, Transaction

T = TypeVar("T")

NAMESPACE_ITSELF = 0
_WHERE = "WHERE log = ? AND namespace = ? AND kind = ?"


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

    def items(self, source: Source) -> list[tuple[str, T]]:
        rows = source.query(f"SELECT key, data FROM records {_WHERE} ORDER BY rank, key", *self._owner)
        return [(codec.from_column(key), codec.unpack(data, self._type)) for key, data in rows]

    def put(self, tx: Transaction, key: str, value: T, rank: int = 0) -> None:
        tx.run(
            "INSERT INTO records (log, namespace, kind, key, rank, data) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (log, namespace, kind, key)"
            " DO UPDATE SET rank = excluded.rank, data = excluded.data",
            *(*self._owner, codec.to_column(key), rank, codec.pack(value)),
        )

    def delete(self, tx: Transaction, key: str = "") -> None:
        tx.run(f"DELETE FROM records {_WHERE} AND key = ?", *self._owner, codec.to_column(key))
