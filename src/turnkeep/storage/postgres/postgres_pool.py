"""Lends connections in the order of asking.

psycopg's pool counts what it has lent, and a Ctrl-C inside it loses a place for good. Here the queue is the
only record, and leaving it can be repeated from any point.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from turnkeep.model.errors import StorageError
from turnkeep.model.locks import new_rlock
from turnkeep.storage.failures import failure
from turnkeep.storage.postgres.connecting import Connector, is_full
from turnkeep.storage.postgres.url import PostgresUrl
from turnkeep.storage.postgres.wire import Connection

T = TypeVar("T")

_IDLE_SECONDS = 600
_FULL_SERVER_SECONDS = 5  # before it is asked for more connections again
_FULL_SERVER_PAUSE = 0.02


class _Loan:
    connection: Connection | None = None
    bell: "threading.Lock | None" = None  # held while it waits

    def __init__(self, urgent: bool) -> None:
        self.urgent = urgent


class Pool:
    def __init__(self, url: PostgresUrl, connector: Connector, timeout: float) -> None:
        self._url, self._connector, self._patience = url, connector, max(timeout, 1)
        self._closed = False
        self._idle = [(connector.connect(), time.monotonic())]
        self._start()
        weakref.finalize(self, _close_all, self._idle)  # also at exit; a later exit handler connects anew
        _pools.add(self)

    def _start(self) -> None:
        self._lock = new_rlock()
        self._queue: dict[_Loan, None] = {}  # the first `_size` may have a connection
        self._size = self._url.pool_size
        self._served_at = self._full_at = 0.0

    def lend(self, action: Callable[[Connection], T], *, urgent: bool = False) -> T:
        """An `urgent` action waits for nobody, even if that takes one connection past the pool size."""
        loan = _Loan(urgent)
        try:
            result = action(self._take(loan))
            self._leave(loan)
            return result
        except BaseException:
            try:
                self._leave(loan)
            except BaseException:
                self._leave(loan)
                raise
            raise

    def _take(self, loan: _Loan) -> Connection:
        asked_at = time.monotonic()
        with self._lock:
            if loan.urgent:
                self._queue = {loan: None, **self._queue}
            else:
                self._queue[loan] = None
        while True:
            self._await_turn(loan, asked_at)
            with self._lock:
                connection = loan.connection = self._idle.pop()[0] if self._idle else None
            if connection is not None and connection.is_stale():
                connection.close()
                continue
            try:
                loan.connection = connection = connection or self._connector.connect()
                return connection
            except StorageError as error:
                if not (is_full(error) and self._make_do(asked_at)):
                    raise

    def _await_turn(self, loan: _Loan, asked_at: float) -> None:
        """For as long as the queue moves."""
        while True:
            with self._lock:
                if self._closed:
                    raise failure("closed", self._url.label, "this store is closed")
                if len(self._queue) <= self._size or loan in islice(self._queue, self._size):
                    loan.bell = None
                    return
                bell = threading.Lock()
                bell.acquire()
                loan.bell = bell
            if (left := max(asked_at, self._served_at) + self._patience - time.monotonic()) <= 0:
                cause = f"the server does not answer, or all {self._size} connections (pool_size) are busy"
                raise failure("connection_failed", self._url.label, cause)
            bell.acquire(timeout=left)

    def _make_do(self, asked_at: float) -> bool:
        """The server takes no more connections: share those that there are, if any."""
        with self._lock:
            there = len(self._idle) + sum(1 for loan in self._queue if loan.connection)
            if not there or time.monotonic() > max(asked_at, self._served_at) + self._patience:
                return False
            self._size, self._full_at = min(there, self._url.pool_size), time.monotonic()
        time.sleep(_FULL_SERVER_PAUSE)
        return True

    def _leave(self, loan: _Loan) -> None:
        connection = loan.connection if loan in self._queue else None
        if connection is not None:
            connection.reset()
        now = time.monotonic()
        with self._lock:
            loan.connection = None
            if connection is not None and connection.fell_silent:
                _close_all(self._idle)  # they went the same way, and each would cost another wait
            elif connection is not None and not connection.closed:
                self._served_at = self._served_at if loan.urgent else now
                self._idle.append((connection, now))
            if self._closed:
                _close_all(self._idle)
            elif self._idle and (
                len(self._idle) > self._url.pool_size or self._idle[0][1] < now - _IDLE_SECONDS
            ):
                self._idle.pop(0)[0].close()
            if now > self._full_at + _FULL_SERVER_SECONDS:
                self._size = self._url.pool_size
            self._queue.pop(loan, None)
            self._ring(self._size)

    def _ring(self, count: int | None) -> None:
        for loan in islice(self._queue, count):
            if loan.bell is not None and loan.bell.locked():
                loan.bell.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            _close_all(self._idle)
            self._ring(None)

    def leave_parent(self) -> None:
        """Closing the inherited connections would hang up on the parent, so they are set aside."""
        _inherited.append((self._idle.copy(), self._queue))
        self._idle.clear()
        self._start()


def _close_all(idle: list[tuple[Connection, float]]) -> None:
    while idle:
        idle.pop()[0].close()


_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_inherited: list[object] = []


def _leave_parent() -> None:
    for pool in _pools:
        pool.leave_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)
