"""The deltas of the reply in progress. They fold into one message, and go, when it ends."""

from collections.abc import Iterable, Iterator

from turnkeep.model.deltas import Delta, Draft
from turnkeep.storage.codec import Codec, Damaged, pack, unpack
from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.log.reading import MAX_NUMBER, position

_FIRST = f"log * {MAX_NUMBER + 1}"
# A column for a query on `sessions`.
ARE_THERE = (
    f"CASE WHEN EXISTS (SELECT 1 FROM deltas WHERE position BETWEEN {_FIRST} AND {_FIRST} + {MAX_NUMBER})"
    " THEN 1 ELSE 0 END"
)


def add(tx: Transaction, codec: Codec, log: int, number: int, deltas: list[Delta]) -> None:
    # Replacing makes it safe to send a row again when its first commit was in doubt.
    sql = "INSERT INTO deltas VALUES (?, ?) ON CONFLICT (position) DO UPDATE SET data = excluded.data"
    tx.run(sql, position(log, number), codec.encrypt(pack(deltas), log, "delta", number))


def require(tx: Transaction, log: int, number: int) -> None:
    """Fail with `Conflict` unless that row is there."""
    tx.require("SELECT 1 FROM deltas WHERE position = ?", position(log, number))


def load(source: Source, codec: Codec, log: int) -> tuple[Draft, int]:
    """What the stored deltas add up to, and how many rows of them were damaged."""
    draft, damaged = Draft(), 0
    sql = "SELECT position, data FROM deltas WHERE position BETWEEN ? AND ? ORDER BY position"
    rows = source.query(sql, position(log, 0), position(log, MAX_NUMBER))
    for deltas in decoded(codec, log, ((at & MAX_NUMBER, data) for at, data in rows)):
        draft.apply(deltas or ())
        damaged += deltas is None
    if damaged:
        draft.done = False
    return draft, damaged


def decoded(codec: Codec, log: int, rows: Iterable[tuple[int, bytes]]) -> Iterator[list[Delta] | None]:
    """The deltas of each numbered row, or None for a damaged one."""
    for number, data in rows:
        try:
            yield unpack(codec.decrypt(data, log, "delta", number), list[Delta])
        except Damaged:
            yield None


def clear(tx: Transaction, log: int) -> None:
    tx.run("DELETE FROM deltas WHERE position BETWEEN ? AND ?", position(log, 0), position(log, MAX_NUMBER))
