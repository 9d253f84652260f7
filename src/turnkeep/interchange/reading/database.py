"""Reads another program's SQLite file as it was at one instant, without changing or blocking it."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw

from turnkeep.model.errors import InvalidInput

SQLITE_MAGIC = b"SQLite format 3\0"
SIDECARS = ("-wal", "-journal", "-shm")
Row = dict[str, Any]


def stamp_of(path: str | Path, status: os.stat_result | None = None) -> str:
    """Text that changes whenever the content of the file does."""
    status = status or os.stat(path)
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    for suffix in SIDECARS[:2]:
        try:
            status = os.stat(f"{path}{suffix}")
        except FileNotFoundError:
            continue
        stamp += f"/{status.st_size}:{status.st_mtime_ns}"
    return stamp


def is_live(path: Path) -> bool:
    """Whether `path` is a WAL database that some process may have open."""
    return os.path.exists(f"{path}-shm") and os.path.exists(f"{path}-wal")


class Database:
    def __init__(self, path: Path, scratch: Path) -> None:
        if is_live(path):
            # A WAL reader sees a snapshot and holds no writer up.
            address = f"{path.absolute().as_uri()}?mode=ro&readonly_shm=1"
            self._connection = apsw.Connection(
                address, flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            )
        else:
            # Opening it in place would leave WAL files beside it, or lock its owner out while we read.
            self._connection = apsw.Connection(str(_steady_copy(path, scratch)))
        self._connection.set_busy_timeout(5000)
        self._connection.execute("PRAGMA trusted_schema = OFF; BEGIN")

    def close(self) -> None:
        self._connection.close()

    @cached_property
    def tables(self) -> dict[str, list[str]]:
        """The columns of each ordinary table."""
        names = self.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        return {
            name: [column["name"] for column in self.rows("SELECT name FROM pragma_table_info(?)", name)]
            for name in [row["name"] for row in names]
        }

    def has(self, table: str, *columns: str) -> bool:
        return table in self.tables and set(columns) <= set(self.tables[table])

    def rows(self, query: str, *values: Any) -> Iterator[Row]:
        cursor = self._connection.execute(query, values)
        names: list[str] = []
        for row in cursor:
            names = names or [column[0] for column in cursor.get_description()]
            yield dict(zip(names, row, strict=True))

    def select(self, table: str, where: str = "1", *values: Any, raw: str = "") -> Iterator[Row]:
        """Rows of `table`. The column `raw` comes as bytes, so that bad UTF-8 costs only its own row."""
        columns = ", ".join(
            f"CAST({quoted(name)} AS BLOB) AS {quoted(name)}" if name == raw else quoted(name)
            for name in self.tables[table]
        )
        return self.rows(f"SELECT {columns} FROM {quoted(table)} WHERE {where}", *values)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _steady_copy(path: Path, scratch: Path) -> Path:
    """A copy with its journal, taken while nothing wrote. SQLite recovers it as it would after a crash."""
    copy = scratch / "copy.db"
    for attempt in range(40):
        before = stamp_of(path)
        for suffix in ("", *SIDECARS[:2]):
            Path(f"{copy}{suffix}").unlink(missing_ok=True)
            try:
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
            except FileNotFoundError:
                continue
        if stamp_of(path) == before:
            return copy
        time.sleep(0.002 * attempt)
    raise InvalidInput(
        "the database changed during every attempt to read it; try again when its owner is idle"
    )
