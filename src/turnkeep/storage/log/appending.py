"""Writes to a log: new entries as single rows, settled ones as compressed segments."""

from collections.abc import Iterator, Sequence

from turnkeep.model.entries import Boundary, Entry, Jump, Note
from turnkeep.model.messages import Message
from turnkeep.storage import codec
from turnkeep.storage.codec import Damaged, Encoded
from turnkeep.storage.database import Transaction
from turnkeep.storage.log import blobs
from turnkeep.storage.log.reading import (
    CONTEXT_MARK,
    MAX_NUMBER,
    SEGMENT_ENTRIES,
    first_number,
    key_mark,
    note_mark,
    position,
)

SEGMENT_BYTES = 512 * 1024
# A batch this long goes straight into segments.
PACK_BATCHES_FROM = 8
_INSERT = "INSERT INTO entries VALUES (?, ?, ?)"


def append(
    tx: Transaction,
    namespace: str,
    log: int,
    first: int,
    entries: Sequence[Entry],
    encoded: Sequence[Encoded],
) -> None:
    """Insert entries numbered from `first`, with their blobs, jumps and marks."""
    if len(encoded) < PACK_BATCHES_FROM:
        for number, (payload, _) in enumerate(encoded, first):
            tx.run(_INSERT, position(log, number), 1, codec.join_row([payload], number))
    else:
        for start, payloads in _segments(first, [payload for payload, _ in encoded]):
            _insert_segment(tx, log, start, payloads)
    for _, entry_blobs in encoded:
        if entry_blobs:
            blobs.store(tx, namespace, log, entry_blobs)
    index(tx, log, first, entries)


def index(tx: Transaction, log: int, first: int, entries: Sequence[Entry]) -> None:
    """Insert the rows that are derived from these entries."""
    for number, entry in enumerate(entries, first):
        if isinstance(entry, Jump):
            tx.run("INSERT INTO jumps VALUES (?, ?, ?)", position(log, number), entry.to, entry.reason)
        elif mark := mark_of(entry):
            tx.run("INSERT INTO marks VALUES (?, ?, ?)", log, mark, number)


def mark_of(entry: Entry) -> str | None:
    if isinstance(entry, Message):
        return None if entry.key is None else key_mark(entry.key)
    if isinstance(entry, Note):
        return note_mark(entry.name) if entry.name else None
    return CONTEXT_MARK if isinstance(entry, Boundary) else None


def seal(tx: Transaction, log: int, sealed: int) -> int:
    """Pack the rows after entry `sealed` into segments; return the last entry that is in a full one.

    The rows are read back rather than taken from memory, so that nothing redacted can return. A short
    last segment is packed again with what follows it. A damaged row is left just as it is.
    """
    rows = tx.query(
        "SELECT position, size, data FROM entries WHERE position > ? AND position <= ? ORDER BY position",
        *(position(log, sealed), position(log, MAX_NUMBER)),
    )
    stretches: list[tuple[int, list[bytes]]] = []
    for at, size, data in rows:
        try:
            first = first_number(at, size)
            payloads = codec.split_row(data, first)
        except Damaged:
            continue
        if stretches and stretches[-1][0] + len(stretches[-1][1]) == first:
            stretches[-1][1].extend(payloads)
        else:
            stretches.append((first, payloads))
    for first, payloads in stretches:
        ends = position(log, first), position(log, first + len(payloads) - 1)
        tx.run("DELETE FROM entries WHERE position BETWEEN ? AND ?", *ends)
        for start, segment in _segments(first, payloads):
            _insert_segment(tx, log, start, segment)
            sealed = start - 1 + (len(segment) if _is_full(len(segment), sum(map(len, segment))) else 0)
    tx.run("UPDATE sessions SET sealed = ? WHERE log = ?", sealed, log)
    return sealed


def _is_full(entries: int, size: int) -> bool:
    return entries >= SEGMENT_ENTRIES or size >= SEGMENT_BYTES


def _segments(first: int, payloads: list[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    start = size = 0
    for end, payload in enumerate(payloads, 1):
        size += len(payload)
        if _is_full(end - start, size) or end == len(payloads):
            yield first + start, payloads[start:end]
            start, size = end, 0


def _insert_segment(tx: Transaction, log: int, first: int, payloads: list[bytes]) -> None:
    tx.run(_INSERT, position(log, first + len(payloads) - 1), len(payloads), codec.join_row(payloads, first))
