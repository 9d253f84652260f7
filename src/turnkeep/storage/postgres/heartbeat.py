"""Keeps this process's PostgreSQL leases from expiring."""

import os
import random
import threading
import time
from collections.abc import Callable

from turnkeep.model.locks import new_lock
from turnkeep.storage import processes
from turnkeep.storage.database import Row

# Given a patience in seconds, a statement and its values. It returns None if it failed.
Write = Callable[..., list[Row] | None]

_BEATS_A_LEASE = 4
_RETRY_SECONDS = 0.05
# Skipping locked rows keeps one slow write from starving the other sessions. The skipped ones come back.
_EXTEND = (
    "WITH held AS NOT MATERIALIZED (SELECT log FROM sessions WHERE log = ANY(?) AND token = ANY(?)),"
    " extended AS (UPDATE sessions SET expires_at = now_us() + ? WHERE log IN (SELECT log FROM sessions"
    " WHERE log = ANY(?) AND token = ANY(?) FOR UPDATE SKIP LOCKED) RETURNING log)"
    " SELECT log FROM held EXCEPT SELECT log FROM extended"
)

# Of every store that is open in this process.
_held_tokens: set[int] = set()


class Heartbeat:
    def __init__(self, write: Write, lease_seconds: float) -> None:
        self._write, self._lease_seconds = write, lease_seconds
        self._by_process: dict[int, _Beater] = {}  # a forked child has neither the thread nor the leases

    def _beater(self) -> "_Beater":
        pid = os.getpid()
        if pid not in self._by_process:
            self._by_process.setdefault(pid, _Beater(self._write, self._lease_seconds))
        return self._by_process[pid]

    def hold(self, log: int, token: int) -> None:
        _held_tokens.add(token)
        self._beater().add(log, token)

    def drop(self, token: int) -> None:
        _held_tokens.discard(token)
        self._beater().logs.pop(token, None)

    def is_alive(self, token: int, holder: str, expired: bool) -> bool:
        if holder == processes.own_name() and token not in _held_tokens:
            return False  # its release never reached the server
        return not expired and not processes.is_gone(holder)

    def close(self) -> None:
        beater = self._beater()
        beater.stopped.set()
        _held_tokens.difference_update(beater.logs.copy())


class _Beater:
    def __init__(self, write: Write, lease_seconds: float) -> None:
        self._write, self._lease_seconds = write, lease_seconds
        self.logs: dict[int, int] = {}  # by token
        self.stopped = threading.Event()
        self._beating = new_lock()

    def add(self, log: int, token: int) -> None:
        self.logs[token] = log
        if not self._beating.locked():  # the thread takes it, so that a Ctrl-C here cannot leave none
            processes.start_thread("turnkeep-heartbeat", self._beat)

    def _beat(self) -> None:
        if not self._beating.acquire(blocking=False):
            return
        period = self._lease_seconds / _BEATS_A_LEASE
        next_beat, late = time.monotonic() + period, dict[int, int]()
        while not self.stopped.wait(
            random.uniform(0, _RETRY_SECONDS) if late else next_beat - time.monotonic()
        ):
            if time.monotonic() >= next_beat:
                next_beat, late = time.monotonic() + period, self.logs.copy()
            late = self._extend({token: log for token, log in late.items() if token in self.logs})

    def _extend(self, logs: dict[int, int]) -> dict[int, int]:
        """Returns those to try again. The row of a busy session is locked most of the time."""
        if not logs:
            return {}
        held, lease = (list(logs.values()), list(logs)), int(self._lease_seconds * 1e6)
        rows = self._write(max(self._lease_seconds / _BEATS_A_LEASE, 0.5), _EXTEND, *held, lease, *held)
        if rows is None:  # a missed beat loses nothing: at worst the lease passes on, and a write says so
            self.stopped.wait(_RETRY_SECONDS)
            return logs
        skipped = set(rows)
        return {token: log for token, log in logs.items() if (log,) in skipped}
