"""Keeps this process's PostgreSQL leases from expiring."""

import os
import threading
from contextlib import suppress

from turnkeep.model.errors import StorageError
from turnkeep.storage import processes
from turnkeep.storage.database import Database, placeholders


class Heartbeat:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._logs: dict[int, int] = {}
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def hold(self, log: int, token: int) -> None:
        if self._pid != os.getpid():  # a forked child has neither the thread nor the leases
            self._reset()
        with self._lock:
            self._logs[token] = log
            if self._thread is None:
                self._thread = threading.Thread(target=self._beat, name="turnkeep-heartbeat", daemon=True)
                self._thread.start()

    def drop(self, token: int) -> None:
        self._logs.pop(token, None)

    def is_alive(self, token: int, holder: str, expired: bool) -> bool:
        return not expired and not processes.is_gone(holder)

    def close(self) -> None:
        self._stopped.set()

    def _beat(self) -> None:
        while not self._stopped.wait(self._db.settings.lease_seconds / 4):
            # A missed beat loses nothing: at worst the lease passes on, and the next write says so.
            with suppress(StorageError):
                self._extend(self._logs.copy())

    def _extend(self, logs: dict[int, int]) -> None:
        if not logs:
            return
        marks = placeholders(list(logs))
        # Skipping locked rows keeps one slow write from starving the other sessions' leases.
        sql = (
            "UPDATE sessions SET expires_at = now_us() + ? WHERE log IN (SELECT log FROM sessions"
            f" WHERE log IN ({marks}) AND token IN ({marks}) FOR UPDATE SKIP LOCKED)"
        )
        lease = int(self._db.settings.lease_seconds * 1e6)
        self._db.write("heartbeat", lambda tx: tx.run(sql, lease, *logs.values(), *logs), durable=False)
