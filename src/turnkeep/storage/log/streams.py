"""The deltas of the reply in progress. They fold into one message, and go, when it ends."""

from turnkeep.model.deltas import Delta, Draft
from turnkeep.storage.codec import Codec, Damaged, pack, unpack
from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.log.reading import MAX_NUMBER, position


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
    for at, data in source.query(sql, position(log, 0), position(log, MAX_NUMBER)):
        try:
            draft.apply(unpack(codec.decrypt(data, log, "delta", at & MAX_NUMBER), list[Delta]))
        except Damaged:
            damaged += 1
    if damaged:
        draft.done = False
    return draft, damaged


def clear(tx: Transaction, log: int) -> None:
    tx.run("DELETE FROM deltas WHERE position BETWEEN ? AND ?", position(log, 0), position(log, MAX_NUMBER))
