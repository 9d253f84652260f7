"""Saves the deltas of the reply in progress, without what the store is to keep out."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from turnkeep.engine.sizes import ReplySize
from turnkeep.engine.writer import Writer
from turnkeep.model.deltas import Delta, Draft, PutHead, PutPart
from turnkeep.model.errors import TurnkeepError
from turnkeep.model.messages import Reasoning
from turnkeep.storage.codec import Filter
from turnkeep.storage.database import Conflict, Transaction
from turnkeep.storage.log import streams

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
        self._rows_are_stale = self._behind = self._closed = False
        self._timer: threading.Timer | None = None

    @property
    def is_saving(self) -> bool:
        """Whether deltas have just been saved, or are about to be."""
        is_soon = bool(self._unsaved) and self._writer.scope.delta_window <= _SOON_SECONDS and self._has_added
        return is_soon or time.monotonic() < self._saved_at + _SOON_SECONDS

    def open(self, head: PutHead) -> None:
        """The head is saved with the first deltas that follow."""
        self.draft.apply([head])
        self._unsaved.append(head)

    def add(self, deltas: list[Delta]) -> None:
        self._size.admit(deltas)
        self._follow_filter()
        self.draft.apply(deltas)
        self._has_added = True
        is_unfiltered = self._writer.scope.keep_reasoning and not self._filter
        self._unsaved += deltas if is_unfiltered else self._scrub(self._storable(deltas))
        if not self._unsaved:
            return
        window = self._writer.scope.delta_window
        if not window or self._behind:
            self._save()
        elif self._timer is None:
            self._timer = threading.Timer(window, self._save_in_background)
            self._timer.daemon = True
            self._timer.start()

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
        self._unsaved = deltas if is_unfiltered else list(self._scrub(self._storable(deltas)))
        self._rows_are_stale = True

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

        try:
            self._writer.write("delta", save, durable=False)
        except Conflict:  # earlier rows are lost, and a kill now would leave a reply with a hole in it
            self._store_afresh()
            self._writer.write("delta", save, durable=False)
        self._rows, self._saved_at = self._rows + 1, time.monotonic()
        self._unsaved.clear()
        self._behind = self._rows_are_stale = False

    def _save_in_background(self) -> None:
        with self._writer.lock:
            self._timer = None
            if not self._closed and self._unsaved:
                with suppress(TurnkeepError):  # `_behind` makes the next feed try again, and raise
                    self._save()

    def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
