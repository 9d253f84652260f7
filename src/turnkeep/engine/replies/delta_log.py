"""Saves the deltas of the reply in progress, without what the store is to keep out."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from turnkeep.engine.later import Later
from turnkeep.engine.writer import Writer
from turnkeep.model.deltas import AddText, Delta, Draft, PutHead, PutPart
from turnkeep.model.errors import TurnkeepError
from turnkeep.model.locks import new_rlock
from turnkeep.model.messages import Reasoning
from turnkeep.model.sizes import ReplySize
from turnkeep.storage import leases
from turnkeep.storage.codec import Filter
from turnkeep.storage.database import Conflict, Transaction, batched
from turnkeep.storage.log import streams

_ROWS_A_STATEMENT, _BYTES_A_ROW = 500, 2**14  # a larger row is saved alone
_RETRY_SECONDS = 0.01
_SOON_SECONDS = 0.1


class DeltaLog:
    """Used under the writer's lock. `draft` is what all the deltas add up to, saved or not."""

    def __init__(self, writer: Writer) -> None:
        self.draft = Draft()
        # A server can crash, and forget what was not synced, while this process streams on.
        self.outlives_database = writer.db.is_server
        self._writer = writer
        self._unsaved: list[Delta] = []
        self._rows, self._size = 0, ReplySize()
        self._saved_at, self._has_added = time.monotonic(), False
        self._withheld: set[int] = set()
        self._filter: Filter | None = None
        self._scrub: Callable[[Iterable[Delta]], Iterable[Delta]] = iter
        self._rows_are_stale = self._behind = self._closed = self._is_due = self._has_text = False
        # Held by the saver from taking a row until it is stored, so that the writer's lock need not be.
        self._in_flight = new_rlock()

    @property
    def is_saving(self) -> bool:
        """Whether deltas have just been saved, or are about to be."""
        is_soon = bool(self._unsaved) and self._writer.scope.delta_window <= _SOON_SECONDS and self._has_added
        return is_soon or time.monotonic() < self._saved_at + _SOON_SECONDS

    def open(self, head: PutHead) -> None:
        """The head is saved with the first deltas that follow."""
        self.draft.apply([head])
        self._unsaved.append(head)

    @property
    def must_save(self) -> bool:
        """Whether it falls to the caller to `flush`, rather than to the saver's thread."""
        has_news = self._has_added and bool(self._unsaved)
        return has_news and (self._behind or not self._writer.scope.delta_window)

    def add(self, deltas: list[Delta]) -> None:
        self._size.admit(deltas)
        self._follow_filter()
        self.draft.apply(deltas)
        self._has_added = True
        is_unfiltered = self._writer.scope.keep_reasoning and not self._filter
        self._unsaved += deltas if is_unfiltered else self._scrub(self._storable(deltas))
        window = self._writer.scope.delta_window
        if not (window and self._unsaved):
            return
        # A reply that came whole is about to be stored, and would only have to wait for its row.
        may_hurry = not (self._has_text or self.draft.done) and window <= _SOON_SECONDS
        if may_hurry and any(map(_is_text, deltas)):
            self._has_text = True  # someone may be watching for it
            self._save_within(0)
        elif not self._is_due:
            self._save_within(window)

    def _save_within(self, seconds: float) -> None:
        _saver.add(self._writer.scope.db, self, seconds)
        self._is_due = True

    def _follow_filter(self) -> None:
        """Once there is more to leave out, store the reply afresh: a saved row may hold half of it."""
        if self._writer.codec.filter is not self._filter:
            self._store_afresh()

    def _store_afresh(self) -> None:
        if filter := self._writer.codec.filter:
            from turnkeep.scrubbing.scrubber import Scrubber
            from turnkeep.scrubbing.streaming import DeltaScrubber

            assert isinstance(filter, Scrubber)
            self._filter, self._scrub = filter, DeltaScrubber(filter).feed
        deltas = self.draft.deltas()
        is_unfiltered = self._writer.scope.keep_reasoning and not filter
        with self._in_flight:
            self._unsaved = deltas if is_unfiltered else list(self._scrub(self._storable(deltas)))
            self._rows_are_stale = self._rows > 0

    def _storable(self, deltas: list[Delta]) -> Iterator[Delta]:
        """Without reasoning, if none is to be kept. A blank marks its place, for the format to remove."""
        for delta in deltas:
            if isinstance(delta, PutPart) and isinstance(delta.part, Reasoning):
                self._withheld.add(delta.index)
                yield PutPart(delta.index, Reasoning(""))
            elif isinstance(delta, PutHead) or delta.index not in self._withheld:
                yield delta

    def _save(self) -> None:
        """Deltas that could not be saved stay queued, and go with the next ones."""
        self._behind = True
        log = self._writer.state.log

        def save(tx: Transaction) -> None:
            self._follow_filter()
            if self._rows_are_stale:
                streams.clear(tx, log)
            elif self._rows and self.outlives_database:
                streams.require(tx, log, self._rows - 1)
            streams.add(tx, self._writer.codec, log, self._rows, self._unsaved)

        with self._in_flight:
            if not self._unsaved and not self._rows_are_stale:  # the saver has just stored them
                self._behind = False
                return
            try:
                self._writer.write("delta", save, durable=False)
            except Conflict:  # earlier rows are lost, and a kill now would leave a reply with a hole in it
                self._store_afresh()
                self._writer.write("delta", save, durable=False)
            self._rows, self._saved_at = self._rows + 1, time.monotonic()
            self._unsaved.clear()
            self._behind = self._rows_are_stale = False

    def flush(self) -> None:
        if self._unsaved:
            self._save()

    def close(self) -> None:
        self._closed = True
        _saver.discard(self._writer.scope.db, self)
        if self._writer.holds_lease:
            with self._in_flight:  # a row must not land after the reply that takes its place
                pass

    # The rest runs on the saver's thread.

    def _take_row(self, *, alone: bool) -> "_Flight | None":
        """The row to save together with others' rows. What cannot go that way is saved here."""
        writer = self._writer
        if not writer.lock.acquire(blocking=False):
            self._behind = True  # a stream that never pauses saves itself
            _saver.add(writer.scope.db, self, _RETRY_SECONDS)
            return None
        try:
            self._is_due = False
            if self._closed or not self._unsaved:
                return None
            self._follow_filter()
            if self.outlives_database and not (alone or self._rows_are_stale):
                row = streams.new_row(writer.codec, leases.fence_of(writer.state), self._rows, self._unsaved)
                if len(row.data) <= _BYTES_A_ROW:
                    self._in_flight.acquire()
                    return _Flight(self, row, len(self._unsaved))
            with suppress(TurnkeepError):  # `_behind` makes the next feed try again, and raise
                self._save()
            return None
        finally:
            writer.lock.release()

    def _land(self, count: int, is_saved: bool) -> None:
        if is_saved:
            del self._unsaved[:count]
            self._rows, self._saved_at = self._rows + 1, time.monotonic()
        self._in_flight.release()

    def _announce(self, began: float) -> None:
        writer = self._writer
        if writer.scope.observers and writer.lock.acquire(timeout=_RETRY_SECONDS):
            try:
                writer.announce("delta", (), began)
            finally:
                writer.lock.release()


class _Flight(NamedTuple):
    log: DeltaLog
    row: streams.NewRow
    deltas: int


def _save_all(logs: list[DeltaLog]) -> None:
    db = logs[0]._writer.scope.db
    for batch in batched(logs, _ROWS_A_STATEMENT):
        flights: list[_Flight] = []
        saved: dict[int, bool] | None = None
        try:
            flights.extend(filter(None, (log._take_row(alone=False) for log in batch)))
            began = time.perf_counter()
            with suppress(TurnkeepError):
                saved = streams.add_together(db, [flight.row for flight in flights]) if flights else {}
        finally:
            for log, row, count in flights:
                if saved is None:
                    log._behind = True  # the next feed tries again, and raises
                log._land(count, bool(saved and saved.get(row.token)))
        if saved is None:
            continue
        for log, row, _ in flights:
            if row.token not in saved:
                log._take_row(alone=True)  # the writer finds out why, and catches up if it may
            elif saved[row.token]:
                log._announce(began)
            else:
                _saver.add(db, log, _RETRY_SECONDS)


def _is_text(delta: Delta) -> bool:
    return isinstance(delta, AddText) or (
        isinstance(delta, PutPart) and bool(getattr(delta.part, "text", ""))
    )


_saver = Later("turnkeep-deltas", _save_all)
