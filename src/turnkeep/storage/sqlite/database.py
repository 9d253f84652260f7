"""SQLite, through apsw.

Never open the live file by other means in this process: closing that descriptor would drop SQLite's locks.
"""

import os
import random
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import apsw

from turnkeep.model.errors import StorageError
from turnkeep.model.locks import new_lock, new_rlock
from turnkeep.storage import disk
from turnkeep.storage.database import Database, Row, Settings, Source, Transaction
from turnkeep.storage.failures import code_of_errno, failure
from turnkeep.storage.sqlite.connection import Connection
from turnkeep.storage.sqlite.lock_file import LockFile
from turnkeep.storage.sqlite.search import Fts5Index
from turnkeep.storage.sqlite.upkeep import SqliteUpkeep
from turnkeep.storage.sqlite.whereabouts import Whereabouts

T = TypeVar("T")

CHECKPOINT_PAGES = 500
# Past this, readers are starving the checkpoints, and the writer briefly waits for them.
WAL_LIMIT_PAGES = 4000
_STARVED_WAIT_SECONDS = 0.25
_PAGE_BYTES = 4096
_URI_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})

_CODE_OF_RESULT = {
    apsw.SQLITE_FULL: "storage_full",
    apsw.SQLITE_PERM: "permission_denied",
    apsw.SQLITE_READONLY: "permission_denied",
    apsw.SQLITE_IOERR: "io_error",
    apsw.SQLITE_NOMEM: "out_of_memory",
    apsw.SQLITE_CORRUPT: "corrupt",
    apsw.SQLITE_NOTADB: "not_a_database",
    apsw.SQLITE_CANTOPEN: "open_failed",
    apsw.SQLITE_BUSY: "lock_timeout",
    apsw.SQLITE_PROTOCOL: "lock_timeout",
}
# A damaged text column fails while it is decoded, outside SQLite.
_ERRORS = (apsw.Error, UnicodeDecodeError, MemoryError)


class SqliteDatabase(Database):
    dialect, is_server, index = "sqlite", False, Fts5Index()

    def __init__(self, path: str, settings: Settings) -> None:
        super().__init__(path, settings)
        self.path = path
        self.in_memory = path == ":memory:"
        self.file = None if self.in_memory else path
        self.upkeep = SqliteUpkeep(self, self.using)
        self.holders: LockFile = LockFile(None if self.in_memory else path + "-leases")
        self._idle: list[Connection] = []
        self._lent: dict[int, list[Connection]] = {}
        self._pool_lock = new_lock()
        self._write_lock = new_rlock()
        self._forced_checkpoint_pages = WAL_LIMIT_PAGES
        self._wrote = False
        self._place = None if self.in_memory else Whereabouts(path)
        with disk.operation("open", path):
            if self._place:
                self._place.before_open()
                self._create_file()
        _open_databases.add(self)

    def _create_file(self) -> None:
        if os.path.isdir(self.path):
            raise failure("open_failed", self.path, "this is a folder, not a file")
        if os.path.isfile(self.path) and os.path.getsize(self.path) == 1:  # SQLite would take it for empty
            raise failure("not_a_database", self.path, "file is not a database")
        if self.settings.read_only:
            os.stat(self.path)
            return
        disk.make_folders(os.path.dirname(self.path))
        with _creation_lock:
            disk.create_private(self.path)
        if not self._is_writable():
            raise failure("permission_denied", self.path, "the file or its folder is read-only")

    def _is_writable(self) -> bool:
        return os.access(self.path, os.W_OK) and os.access(os.path.dirname(self.path), os.W_OK)

    def _connect(self) -> Connection:
        name, flags = self.path, apsw.SQLITE_OPEN_READWRITE
        if self.settings.read_only and not self.in_memory:
            # With no WAL to replay, a writable connection is used for reading: it leaves no files behind.
            if os.path.exists(self.path + "-wal"):
                flags = apsw.SQLITE_OPEN_READONLY
            elif not self._is_writable():
                name = f"file:{self.path.translate(_URI_ESCAPES)}?immutable=1"
                flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        if self._place:
            self._place.before_connect()
        had_wal = os.path.exists(self.path + "-wal")
        with _creation_lock:
            connection = Connection(apsw.Connection(name, flags), self.settings.timeout)
        try:
            if self._place:
                self._place.after_connect()
            connection.run(
                "PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST; PRAGMA cell_size_check = ON;"
                " PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;"
                f" PRAGMA journal_size_limit = {2 * CHECKPOINT_PAGES * _PAGE_BYTES};"
                f" PRAGMA query_only = {int(self.settings.read_only)}"
            )
            with suppress(apsw.CorruptError):  # these read the schema, which a salvage must do without
                if not had_wal and connection.query("PRAGMA journal_mode") == [("wal",)]:
                    connection.version_of_new_wal = connection.query("PRAGMA data_version")
        except BaseException:
            connection.raw.close()
            raise
        return connection

    def using(self, action: Callable[[Connection], T]) -> T:
        """Lend a connection to `action`, outside any transaction, and translate its errors."""
        if self.in_memory:
            with self._write_lock:  # a second connection would be another database
                return self._lend(action)
        return self._lend(action)

    def _lend(self, action: Callable[[Connection], T]) -> T:
        loan: list[Connection] = []
        try:
            with self._pool_lock:
                self._check_open()
                if self._place and self._place.refusal:
                    raise self._place.error()
                self._lent[id(loan)] = loan
                loan += self._idle[-1:]
                del self._idle[-1:]  # with no call between the two, where a Ctrl-C could land
            if not loan:
                loan.append(self._connect())
            result = action(loan[0])
            self._take_back(loan)
            return result
        except BaseException as error:
            try:
                if isinstance(error, _ERRORS):
                    if loan and self._place and self._place.has_left():
                        raise self._give_up(loan[0]) from error
                    raise self._translated(error, *loan) from error
                if loan and not isinstance(error, Exception):
                    with suppress(apsw.Error):
                        loan[0].abandon()
                raise
            finally:
                self._take_back(loan)

    def _take_back(self, loan: list[Connection]) -> None:
        """It can be repeated after a Ctrl-C at any point."""
        with self._pool_lock:
            self._idle += loan
            del loan[:]
            if self.closed:
                self._close_idle()
            self._lent.pop(id(loan), None)

    def reading(self, read: Callable[[Transaction], T]) -> T:
        return self.using(read)

    def _give_up(self, connection: Connection) -> StorageError:
        def empty_wal() -> bool:
            with suppress(apsw.Error):
                if connection.raw.in_transaction:
                    connection.execute("ROLLBACK")
                connection.raw.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
                return True
            return False

        assert self._place
        if not self.settings.read_only:
            self._place.give_up(empty_wal)
        return self._place.error()

    def _disconnect(self, connection: Connection) -> None:
        with suppress(apsw.Error):  # a failed last checkpoint leaves every commit safe in the WAL
            if self._place and self._place.refusal:
                connection.raw.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.raw.close()

    def query(self, sql: str, *params: Any) -> list[Row]:
        return self.using(lambda connection: connection.query(sql, *params))

    def snapshot(self, read: Callable[[Transaction], T]) -> T:
        def in_transaction(connection: Connection) -> T:
            connection.run("BEGIN")
            try:
                return read(connection)
            finally:
                if connection.raw.in_transaction:
                    connection.run("ROLLBACK")

        return self.using(in_transaction)

    def _transact(
        self, work: Callable[[Transaction], T], durable: bool, on_wait: Callable[[], None] | None = None
    ) -> T:
        def transact(connection: Connection) -> T:
            execute = connection.execute
            connection.waiter.on_wait = on_wait
            try:
                connection.begin(durable)
                if self._place and not self._place.is_in_place():
                    raise self._give_up(connection)
                result = work(connection)
                execute("COMMIT")
            except BaseException:
                if connection.raw.in_transaction:
                    with suppress(apsw.Error):  # the first error is the one to report
                        execute("ROLLBACK")
                raise
            finally:
                connection.waiter.on_wait = None
                if connection.sync_level == "OFF":  # a checkpoint must always sync
                    connection.sync_at("NORMAL")
            self._wrote = True
            if connection.wal_pages[0] >= CHECKPOINT_PAGES:
                self._checkpoint(connection)
            return result

        # `extend` takes the lock and records that in one step, which a Ctrl-C cannot part.
        acquired: list[bool] = []
        try:
            acquired.extend(map(self._write_lock.acquire, (True,), (self.settings.timeout,)))
            if not acquired[0]:
                raise failure("lock_timeout", self.label, "another thread kept the write lock")
            return self._lend(transact)
        finally:
            if True in acquired:
                self._write_lock.release()

    def _checkpoint(self, connection: Connection) -> None:
        pages, connection.wal_pages[0] = connection.wal_pages[0], 0
        if pages < WAL_LIMIT_PAGES:
            self._forced_checkpoint_pages = WAL_LIMIT_PAGES
        forced = pages >= self._forced_checkpoint_pages
        connection.waiter.seconds = _STARVED_WAIT_SECONDS
        try:
            mode = apsw.SQLITE_CHECKPOINT_TRUNCATE if forced else apsw.SQLITE_CHECKPOINT_PASSIVE
            connection.raw.wal_checkpoint(mode=mode)
        except apsw.Error:
            # The commit is safe in the WAL and a later checkpoint moves it. A reader that will not
            # finish must not make every write wait.
            if forced:
                self._forced_checkpoint_pages = pages + CHECKPOINT_PAGES
        finally:
            connection.waiter.seconds = self.settings.timeout

    def tables(self, source: Source) -> set[str]:
        sql = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
        return {name for (name,) in source.query(sql)}

    def prepare(self) -> None:
        if self.in_memory or self.settings.read_only:
            return
        mode = "delete" if disk.is_shared(disk.filesystem_of(self.path)) else "wal"
        deadline, pause = time.monotonic() + self.settings.timeout, 0.002
        while True:  # changing the journal mode can report "busy" without waiting
            try:
                self.using(lambda connection: self._set_journal_mode(connection, mode))
                return
            except StorageError as error:
                if error.code != "lock_timeout" or time.monotonic() >= deadline:
                    raise
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.2)

    @staticmethod
    def _set_journal_mode(connection: Connection, mode: str) -> None:
        if connection.query("PRAGMA page_count") == [(0,)]:
            connection.run("PRAGMA auto_vacuum = INCREMENTAL")
        if connection.query("PRAGMA journal_mode") != [(mode,)]:
            connection.run(f"PRAGMA journal_mode = {mode}")

    def migrate(self, work: Callable[[Transaction], T], on_wait: Callable[[], None]) -> T:
        return self._transact(work, True, on_wait)

    def close(self) -> None:
        with self._write_lock:
            if self.closed:
                return
            if self._wrote and self._place and not self._place.has_left():
                with suppress(StorageError):  # only tidying: the pages are reused anyway
                    self.using(self._give_back_free_pages)
            with self._pool_lock:
                self.closed = True
                self._close_idle()
            self.holders.close()

    @staticmethod
    def _give_back_free_pages(connection: Connection) -> None:
        """Sealing leaves a few pages free. Dropping them is not worth a wait for the lock."""
        if connection.query("PRAGMA freelist_count")[0][0] > 8:
            connection.waiter.seconds = 0
            connection.sync_at("NORMAL")
            connection.run("PRAGMA incremental_vacuum(1000)")

    def _close_idle(self) -> None:
        if self._place:
            if self._idle and self._place.has_left():
                self._give_up(self._idle[-1])
            self._place.let_go()
        while self._idle:
            self._disconnect(self._idle.pop())

    def _translated(self, error: Exception, connection: Connection | None = None) -> StorageError:
        code = _CODE_OF_RESULT.get(getattr(error, "result", 0), "sql_failed")
        if isinstance(error, UnicodeDecodeError):
            code = "corrupt"
        elif isinstance(error, MemoryError):
            code = "out_of_memory"
        elif (
            code == "io_error" and connection and code_of_errno(connection.raw.system_errno) == "storage_full"
        ):
            code = "storage_full"
        return failure(code, self.label, str(error) or type(error).__name__)

    def before_fork(self) -> None:
        """SQLite's locks do not survive a fork, so no connection may cross one. Both sides reconnect."""
        self._write_lock.acquire()
        deadline = time.monotonic() + self.settings.timeout
        self._pool_lock.acquire()
        while self._lent and time.monotonic() < deadline:
            self._pool_lock.release()
            time.sleep(0.001)
            self._pool_lock.acquire()
        if not self.in_memory:
            self._close_idle()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.closed = self.closed or bool(self._lent)
        self._pool_lock.release()
        self._write_lock.release()


_open_databases: "weakref.WeakSet[SqliteDatabase]" = weakref.WeakSet()
_creation_lock = new_lock()
_forking = threading.local()


def _before_fork() -> None:
    _forking.databases = sorted(_open_databases, key=id)
    for db in _forking.databases:
        db.before_fork()
    _creation_lock.acquire()


def _after_fork(in_child: bool) -> None:
    _creation_lock.release()
    while _forking.databases:
        _forking.databases.pop().after_fork(in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
