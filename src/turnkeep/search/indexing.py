"""Brings the index up to date, in short transactions, so that writers are hardly held up."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from turnkeep.model.errors import StorageError
from turnkeep.search.passages import documents
from turnkeep.storage import search_index
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Conflict, Database, Transaction
from turnkeep.storage.log.reading import Log, Span, position
from turnkeep.storage.search_index import Backlog

_ENTRIES_A_STEP = 2048
_LOGS_A_PAGE = 500
# With these, searching still works: it reads what it could not index.
_CANNOT_WRITE = ("lock_timeout", "permission_denied", "storage_full")


class _Step(NamedTuple):
    seen: Backlog
    indexed: int
    rows: list[tuple[int, set[str]]]


def backlog(db: Database, namespace: str) -> Iterator[Backlog]:
    after = 0
    while page := search_index.backlog(db, namespace, after, _LOGS_A_PAGE):
        yield from page
        if len(page) < _LOGS_A_PAGE or page[-1].log <= after:
            break
        after = page[-1].log


def waiting(db: Database, namespace: str) -> int:
    """How many entries a search has to read through, unless it can index them."""
    return sum(max(pending.head - pending.indexed, 0) for pending in backlog(db, namespace))


def steps(after: int, last: int) -> Iterator[Span]:
    """Those entries, in spans of a bounded length."""
    for first in range(after + 1, last + 1, _ENTRIES_A_STEP):
        yield first, min(first + _ENTRIES_A_STEP - 1, last)


def catch_up(db: Database, codec: Codec) -> None:
    batch, size, namespace = list[_Step](), 0, codec.namespace
    for pending in backlog(db, namespace):
        for step in _prepared(db, codec, pending):
            batch.append(step)
            size += len(step.rows) + 1
            if size >= _ENTRIES_A_STEP:
                _write(db, namespace, batch)
                batch, size = [], 0
    if batch:
        _write(db, namespace, batch)


def catch_up_if_possible(db: Database, codec: Codec) -> None:
    if db.settings.read_only:
        return
    try:
        catch_up(db, codec)
    except StorageError as error:
        if error.code not in _CANNOT_WRITE:
            raise
        logging.getLogger("turnkeep").warning("searching without updating the index: %s", error)


def _prepared(db: Database, codec: Codec, pending: Backlog) -> Iterator[_Step]:
    if pending.indexed >= pending.head and not (pending.leased or pending.streaming):
        yield _Step(pending, pending.indexed, [])
    log = Log(db, codec, pending.log, pending.base)
    for first, last in steps(pending.indexed, pending.head):
        found = documents(log, [(first, last)])
        rows = [
            (position(log.id, document.number), codec.index_keys(document.keys(codec.namespace)))
            for document in found
        ]
        yield _Step(pending._replace(indexed=first - 1), last, rows)


def _write(db: Database, namespace: str, batch: list[_Step]) -> None:
    def work(tx: Transaction) -> None:
        for step in batch:
            search_index.advance(db, tx, namespace, step.seen, step.indexed)
        db.index.add(tx, [row for step in batch for row in step.rows])

    # Another process indexed or rewrote one of these logs first. What is left stays in the backlog.
    with suppress(Conflict):
        db.write("index", work, durable=False)
