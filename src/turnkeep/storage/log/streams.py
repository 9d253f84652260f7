"""The deltas of the reply in progress. They fold into one message, and go, when it ends."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnkeep.model.deltas import Delta, Draft
from turnkeep.storage.codec import Codec, Damaged, pack, unpack
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.log.reading import MAX_NUMBER, position

_FIRST = f"log * {MAX_NUMBER + 1}"
# A column for a query on `sessions`.
ARE_THERE = (
    f"CASE WHEN EXISTS (SELECT 1 FROM deltas WHERE position BETWEEN {_FIRST} AND {_FIRST} + {MAX_NUMBER})"
    " THEN 1 ELSE 0 END"
)
_FENCED = "JOIN sessions USING (log, token, head, revision, stopping)"
_ADD_TOGETHER = (
    "WITH fit AS (SELECT new.* FROM unnest(?::BIGINT[], ?::BIGINT[], ?::BIGINT[], ?::BIGINT[], ?::BIGINT[],"
    f" ?::BIGINT[], ?::BYTEA[]) AS new(log, token, head, revision, stopping, position, data) {_FENCED}"
    f" WHERE position & {MAX_NUMBER} = 0 OR (SELECT true FROM deltas WHERE position = new.position - 1)),"
    f" locked AS (SELECT fit.* FROM fit {_FENCED} FOR UPDATE OF sessions SKIP LOCKED),"
    " added AS (INSERT INTO deltas SELECT position, data FROM locked"
    " ON CONFLICT (position) DO UPDATE SET data = excluded.data RETURNING position)"
    " SELECT token, position IN (SELECT position FROM added) FROM fit"
)


def add(tx: Transaction, codec: Codec, log: int, number: int, deltas: list[Delta]) -> None:
    # Replacing makes it safe to send a row again when its first commit was in doubt.
    sql = "INSERT INTO deltas VALUES (?, ?) ON CONFLICT (position) DO UPDATE SET data = excluded.data"
    tx.run(sql, position(log, number), codec.encrypt(pack(deltas), log, "delta", number))


class NewRow(NamedTuple):
    """A row of deltas, with what fences it."""

    log: int
    token: int
    head: int
    revision: int
    stopping: int
    position: int
    data: bytes


def new_row(codec: Codec, fence: tuple[int, int, int, int, int], number: int, deltas: list[Delta]) -> NewRow:
    log = fence[0]
    return NewRow(*fence, position(log, number), codec.encrypt(pack(deltas), log, "delta", number))


def add_together(db: Database, rows: Sequence[NewRow]) -> dict[int, bool]:
    """On a server: the rows of many sessions, in one statement that waits for no lock.

    By token, whether each was added or found its session busy. One that failed its fence, or whose
    previous row is missing, is left out.
    """
    return dict(db.write_repeatable("delta", _ADD_TOGETHER, *map(list, zip(*rows, strict=True))))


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
