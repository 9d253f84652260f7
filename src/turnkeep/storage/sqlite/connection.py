"""One connection to a SQLite file."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import apsw

from turnkeep.storage.database import Conflict, Row, Transaction


class _Waiter:
    """Waits for a lock in short random steps. SQLite's own growing steps starve whoever came first."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.on_wait: Callable[[], None] | None = None
        self._deadline = 0.0

    def __call__(self, attempts: int) -> bool:
        if attempts == 0:
            self._deadline = time.monotonic() + self.seconds
            if self.on_wait:
                self.on_wait()
        if time.monotonic() >= self._deadline:
            return False
        time.sleep(random.uniform(0.0002, 0.004 if attempts < 50 else 0.001))
        return True


class Connection(Transaction):
    """One connection, which is also the transaction running on it."""

    def __init__(self, raw: apsw.Connection, timeout: float) -> None:
        self.raw = raw
        self._cursor = raw.cursor()
        self.execute = self._cursor.execute
        self.sync_level = ""
        self.version_of_new_wal: list[Row] | None = None  # until its first write, if it made the WAL
        self.waiter = _Waiter(timeout)
        self.wal_pages = wal_pages = [0]

        def note_wal_size(_connection: apsw.Connection, _name: str, pages: int) -> int:
            wal_pages[0] = pages
            return apsw.SQLITE_OK

        raw.config(
            apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1
        )  # or a bound LIMIT has its query planned anew each time
        raw.set_busy_handler(self.waiter)
        raw.set_wal_hook(note_wal_size)
        raw.create_scalar_function("now_us", lambda *_: time.time_ns() // 1000, 0)
        raw.create_scalar_function("epoch", lambda *_: 0, 0)  # a file does not fail apart from its clients
        raw.create_scalar_function("tenant", lambda *_: 0, 1, deterministic=True)
        raw.create_scalar_function("own_slot", lambda *_: "0", 0)  # there is one writer at a time
        raw.create_scalar_function("greatest", max, 2, deterministic=True)  # type: ignore[arg-type]

    def abandon(self) -> None:
        """End whatever a Ctrl-C left under way."""
        self._cursor.close(force=True)
        self._cursor = self.raw.cursor()
        self.execute = self._cursor.execute
        if self.raw.in_transaction:
            self.execute("ROLLBACK")

    def sync_at(self, level: str) -> None:
        self.version_of_new_wal = None
        if level != self.sync_level:
            self.sync_level = ""  # unknown, should a Ctrl-C come next
            self.execute(f"PRAGMA synchronous = {level}")
            self.sync_level = level

    def begin(self, durable: bool) -> None:
        # SQLite syncs a WAL's new header, lest a power cut revive the frames that it overwrites. A file that
        # was never written has none, and that sync would be most of what taking a lease costs.
        if not durable and (untouched := self.version_of_new_wal):
            self.sync_at("OFF")
            self.execute("BEGIN IMMEDIATE")
            if self.query("PRAGMA data_version") == untouched:
                return
            self.execute("ROLLBACK")
        # EXTRA is FULL under WAL. With a rollback journal it also syncs the removal, which is the commit.
        self.sync_at("EXTRA" if durable else "NORMAL")
        self.execute("BEGIN IMMEDIATE")

    def run(self, sql: str, *params: Any) -> None:
        self.execute(sql, params).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.raw.executemany(sql, rows).fetchall()

    def require(self, sql: str, *params: Any) -> None:
        rows = self.query(sql, *params)
        if not (rows if sql.startswith("SELECT") else self.raw.changes()):
            raise Conflict

    def query(self, sql: str, *params: Any) -> list[Row]:
        return self.execute(sql.removesuffix(" FOR UPDATE"), params).fetchall()

    def flush(self) -> None:
        """Nothing is held back."""
