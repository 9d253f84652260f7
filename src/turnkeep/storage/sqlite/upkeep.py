"""A SQLite file's space and soundness."""

import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any
from zlib import crc32

import apsw

from turnkeep.model.errors import StorageError
from turnkeep.storage import disk
from turnkeep.storage.database import Database, Row, Transaction
from turnkeep.storage.migrate import CREATE_LEDGER, known_migrations
from turnkeep.storage.search_index import CHECKSUM_PRIME
from turnkeep.storage.sqlite.connection import Connection

_PAGES_A_STEP, _PAGES_A_MERGE = 2000, 500


class SqliteUpkeep:
    def __init__(self, db: Database, using: Callable[[Callable[[Connection], Any]], Any]) -> None:
        self._db, self._using = db, using

    def shrink(self) -> None:
        def merge(pages: int, tx: Transaction) -> bool:
            [(before,)] = tx.query("SELECT total_changes()")
            tx.run("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?)", pages)
            return bool(tx.query("SELECT total_changes()")[0][0] - before > 1)

        pages = -_PAGES_A_MERGE  # a negative count starts a merge of everything; a positive one carries it on
        while self._db.write("index", partial(merge, pages), durable=False):
            pages = _PAGES_A_MERGE
        self._drop_free_pages()
        with suppress(StorageError):  # a reader is in the way, and a later checkpoint does it
            self._empty_wal()

    def shrink_if_easy(self) -> None:
        with suppress(StorageError):  # only tidying: the pages are reused anyway
            self._drop_free_pages()

    def wipe_if_easy(self) -> None:
        self._drop_free_pages()
        self._empty_wal()

    def size(self) -> int:
        return int(
            self._db.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]
        )

    def wipe(self) -> None:
        def vacuum(connection: Connection) -> None:
            try:  # the copy that VACUUM makes may be larger than memory
                connection.sync_at("EXTRA")
                connection.run("PRAGMA temp_store = FILE; VACUUM")
            finally:
                connection.run("PRAGMA temp_store = MEMORY")

        # The words of deleted rows only go when FTS5's segments are rewritten.
        sql = "INSERT INTO search_index (search_index) VALUES ('optimize')"
        self._db.write("index", lambda tx: tx.run(sql), durable=False)
        self._using(vacuum)
        self._empty_wal(self._db.settings.timeout)

    def _drop_free_pages(self) -> None:
        sql = f"PRAGMA incremental_vacuum({_PAGES_A_STEP})"
        for _ in range(0, self._db.query("PRAGMA freelist_count")[0][0], _PAGES_A_STEP):
            self._db.write("shrink", lambda tx: tx.run(sql), durable=False)

    def _empty_wal(self, seconds: float = 0) -> None:
        """SQLite waits for readers and writers here, but not for another's checkpoint."""
        deadline, mode = time.monotonic() + seconds, apsw.SQLITE_CHECKPOINT_TRUNCATE
        while True:
            try:
                self._using(lambda connection: connection.raw.wal_checkpoint(mode=mode))
                return
            except StorageError as error:
                if error.code != "lock_timeout" or time.monotonic() >= deadline:
                    raise
            time.sleep(random.uniform(0, 0.002))

    def copy_file(self, path: str) -> bool:
        """From one read transaction, which holds up no writer. Free pages are left behind."""
        disk.create_private(path)
        with disk.operation("write", path):
            self._using(lambda connection: self._write_elsewhere(connection, "VACUUM INTO ?", path))
        return True

    def _write_elsewhere(self, connection: Connection, sql: str, *params: Any) -> None:
        """A read-only connection would refuse a statement that writes only to memory or another file."""
        connection.run("PRAGMA query_only = 0")
        try:
            connection.run(sql, *params)
        finally:
            connection.run(f"PRAGMA query_only = {int(self._db.settings.read_only)}")

    def faults(self) -> list[str]:
        lines = "\n".join(str(text) for (text,) in self._db.query("PRAGMA integrity_check(20)")).splitlines()
        return [line for line in lines if line != "ok" and not line.startswith("***")]

    def changed_definitions(self) -> list[str]:
        sql = "SELECT name, tbl_name, sql FROM sqlite_schema"
        with closing(apsw.Connection(":memory:")) as pristine:
            for script in (CREATE_LEDGER, *(migration.sql for migration in known_migrations("sqlite"))):
                pristine.execute(script).fetchall()
            return sorted(name for name, *_ in set(pristine.execute(sql)) - set(self._db.query(sql)))

    def index_checksum(self) -> int:
        """FTS5 has no text to check its words against."""

        def read(connection: Connection) -> int:
            words = "temp.words USING fts5vocab(main, search_index, instance)"
            self._write_elsewhere(connection, f"CREATE VIRTUAL TABLE IF NOT EXISTS {words}")
            sql = f"SELECT CAST(term AS BLOB), sum(doc % {CHECKSUM_PRIME} + 1) FROM temp.words GROUP BY term"
            return sum(crc32(word or b"") * weight for word, weight in connection.raw.execute(sql))

        return int(self._using(read))

    def columns(self, table: str) -> set[str]:
        return {name for (name,) in self._db.query("SELECT name FROM pragma_table_info(?)", table)}

    def query_wreck(self, sql: str, *params: Any) -> list[Row]:
        def read(connection: Connection) -> list[Row]:
            # Without this, one garbled definition makes SQLite refuse every table. It writes nothing.
            connection.run("PRAGMA writable_schema = ON")
            try:
                return connection.query(sql, *params)
            finally:
                connection.run("PRAGMA writable_schema = OFF")

        return list(self._using(read))
