"""Work that is put off for a moment, done by one thread however many sessions have some."""

import math
import os
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from turnkeep.model.locks import new_rlock
from turnkeep.storage.database import Database
from turnkeep.storage.processes import start_thread

T = TypeVar("T")

_IDLE_SECONDS = 1.0


class Later(Generic[T]):
    """Hands `handle` all that waits for one database, once the first of it is due.

    Each database has its own thread, so one that hangs holds up no other. An idle thread ends.
    """

    def __init__(self, name: str, handle: Callable[[list[T]], None]) -> None:
        self._name, self._handle = name, handle
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        self._lock = new_rlock()
        self._lanes: dict[Database, _Lane] = {}

    def add(self, db: Database, item: T, seconds: float) -> None:
        due = time.monotonic() + seconds
        with self._lock:
            if (lane := self._lanes.get(db)) is None:
                lane = _Lane()
                start_thread(self._name, self._serve, db, lane)
                self._lanes[db] = lane  # last, so that a Ctrl-C cannot leave one with no thread
            lane.items[item] = None
            if due < lane.due:
                lane.bell.put(None)
                lane.due = due

    def discard(self, db: Database, item: T) -> None:
        with self._lock:
            if lane := self._lanes.get(db):
                lane.items.pop(item, None)

    def _serve(self, db: Database, lane: "_Lane") -> None:
        while True:
            try:
                lane.bell.get(timeout=max(min(lane.due - time.monotonic(), _IDLE_SECONDS), 0))
                is_idle = False
            except Empty:
                is_idle = lane.due - time.monotonic() > 0
            with self._lock:
                if is_idle and not lane.items:
                    if self._lanes.get(db) is lane:
                        del self._lanes[db]
                    return
                if lane.due > time.monotonic():
                    continue
                items, lane.items, lane.due = list(lane.items), {}, math.inf
            try:
                if items:
                    self._handle(items)
            except Exception:  # the others' work must go on
                import logging

                logging.getLogger("turnkeep").exception("%s failed", self._name)
            del items


class _Lane:
    def __init__(self) -> None:
        self.items: dict[Any, None] = {}
        self.due = math.inf
        self.bell: SimpleQueue[None] = SimpleQueue()
