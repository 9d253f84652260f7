"""Gives freed space back to the disk, and wipes what deleted rows leave behind."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from turnkeep.model.errors import StorageError
from turnkeep.storage import disk, search_index
from turnkeep.storage.database import Database

if TYPE_CHECKING:
    from turnkeep.storage.postgres.connection import PostgresDatabase
    from turnkeep.storage.sqlite.connection import SqliteDatabase

_PAGES_A_STEP = 2000


def as_sqlite(db: Database) -> "SqliteDatabase":
    assert db.dialect == "sqlite"
    return cast("SqliteDatabase", db)


def shrink(db: Database) -> None:
    """On SQLite the file shrinks, in short steps. PostgreSQL reuses the space, and returns a free tail."""
    if db.dialect == "postgresql":
        return cast("PostgresDatabase", db).vacuum()
    search_index.merge_in_steps(db)
    _drop_free_pages(db)
    with suppress(StorageError):  # a reader is in the way, and a later checkpoint does it
        _empty_wal(db)
    return None


def shrink_if_easy(db: Database) -> None:
    if db.dialect == "sqlite":
        with suppress(StorageError):  # only tidying: the pages are reused anyway
            _drop_free_pages(db)


def wipe(db: Database) -> None:
    """Leave no byte of a deleted row in a SQLite file, in its WAL or in its index."""
    if db.dialect == "postgresql":
        return shrink(db)
    search_index.merge(db)

    def vacuum(connection: Any) -> None:
        try:  # the copy that VACUUM makes may be larger than memory
            connection.sync_at("FULL")
            connection.run("PRAGMA temp_store = FILE; VACUUM")
        finally:
            connection.run("PRAGMA temp_store = MEMORY")

    as_sqlite(db).using(vacuum)
    return _empty_wal(db)


def write_compact_copy(db: Database, path: str) -> None:
    """Fill an empty file from one read transaction, which holds up no writer. Free pages are left behind."""

    def copy(connection: Any) -> None:
        write_elsewhere(db, connection, "VACUUM INTO ?", path)

    with disk.operation("write", path):
        as_sqlite(db).using(copy)


def write_elsewhere(db: Database, connection: Any, sql: str, *params: Any) -> None:
    """A read-only SQLite connection would refuse a statement that writes only to memory or another file."""
    connection.run("PRAGMA query_only = 0")
    try:
        connection.run(sql, *params)
    finally:
        connection.run(f"PRAGMA query_only = {int(db.settings.read_only)}")


def _drop_free_pages(db: Database) -> None:
    for _ in range(0, db.query("PRAGMA freelist_count")[0][0], _PAGES_A_STEP):
        db.write("shrink", lambda tx: tx.run(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})"), durable=False)


def _empty_wal(db: Database) -> None:
    import apsw

    as_sqlite(db).using(
        lambda connection: connection.raw.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    )
