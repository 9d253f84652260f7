"""Reads what is left of a damaged database, going round whatever cannot be read."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from turnkeep.model.errors import StorageError
from turnkeep.storage.database import Database, Row, Source, Transaction, placeholders
from turnkeep.storage.log.reading import MAX_NUMBER, position
from turnkeep.storage.migrate import LEDGER

# Any other failure says nothing about what the store holds.
DAMAGE_CODES = ("corrupt", "not_a_database", "sql_failed", "io_error", "out_of_memory")
# How far past the last sound key it is worth looking for more.
_FURTHEST = 100_000

Fields = dict[str, Any]


class Wreck(Source):
    """`pristine` is a sound SQLite store, which says what the columns should be."""

    def __init__(self, db: Database, pristine: Database) -> None:
        self._db = db
        self._columns: dict[str, dict[str, str]] = {}
        self._optional: set[str] = set()
        for table in ("logs", "sessions", "records", "usage", "data_keys", "erased_usage"):
            held: set[str] = set()
            with suppress(StorageError):
                held = db.upkeep.columns(table)
            # A store of an earlier format lacks some columns, which then get their defaults.
            rows = pristine.query('SELECT name, type, "notnull" + pk FROM pragma_table_info(?)', table)
            later = {name for name, _, _ in rows[len(held) :]} if held else set()
            self._columns[table] = {name: kind for name, kind, _ in rows if name not in later}
            self._optional |= {name for name, _, is_required in rows if not is_required}
        self._all_records: list[Fields] | None = None
        self.unreadable: set[str] = set()  # the tables that failed a read

    def query(self, sql: str, *params: Any) -> list[Row]:
        """A `Source` that finds nothing where it cannot read."""
        return self._try(sql, *params) or []

    def _try(self, sql: str, *params: Any) -> list[Row] | None:
        try:
            return self._db.upkeep.query_wreck(sql, *params)
        except StorageError as error:
            if error.code not in DAMAGE_CODES:
                raise
        self.unreadable.add(sql.partition(" FROM ")[2].split()[0])
        return None

    def _between(self, sql: str, first: int, last: int) -> Iterator[Row]:
        """Halve the range of keys until each part can be read, or is one key."""
        if (rows := self._try(sql, first, last)) is not None:
            yield from rows
        elif first < last:
            yield from self._between(sql, first, (first + last) // 2)
            yield from self._between(sql, (first + last) // 2 + 1, last)

    def _select(self, table: str) -> str:
        # As bytes, so that one garbled letter does not cost the row.
        as_bytes = "{}" if self._db.is_server else "CAST({} AS BLOB)"
        names = (
            as_bytes.format(name) if kind == "TEXT" else name for name, kind in self._columns[table].items()
        )
        return f"SELECT {', '.join(names)} FROM {table}"

    def _fields(self, table: str, row: Row) -> Fields:
        """A value of the wrong type becomes a blank of the right one."""
        fields: Fields = {}
        for (name, kind), value in zip(self._columns[table].items(), row, strict=True):
            if value is None and name in self._optional:
                fields[name] = None
            elif kind == "TEXT":
                fields[name] = value.decode(errors="replace") if isinstance(value, bytes) else value or ""
            elif kind == "BLOB":
                fields[name] = value if isinstance(value, bytes) else b""
            else:
                fields[name] = value if isinstance(value, int) else None if name in self._optional else 0
        return fields

    def all_of(self, table: str) -> list[Fields]:
        """The rows of a table that format 1 lacks."""
        if not self.query(f"SELECT 1 FROM {LEDGER} WHERE version = 2") and LEDGER not in self.unreadable:
            return []
        return [self._fields(table, row) for row in self.query(self._select(table))]

    def _whole(self, table: str, key: str) -> list[Fields]:
        rows = self._try(self._select(table))
        if rows is None and self._try(f"{self._select(table)} LIMIT 0") is not None:
            known = self.query(f"SELECT max({key}) FROM {table}") + self.query(
                "SELECT seq FROM sqlite_sequence"
            )
            last = max([_FURTHEST // 10, *(min(n, 100 * _FURTHEST) for (n,) in known if isinstance(n, int))])
            rows = list(self._between(f"{self._select(table)} WHERE {key} BETWEEN ? AND ?", 1, last))
        return [self._fields(table, row) for row in rows or ()]

    def by_log(self, table: str) -> dict[int, Fields]:
        """The rows of `logs` or of `sessions`."""
        return {fields["log"]: fields for fields in self._whole(table, "log") if 0 < fields["log"] < 2**31}

    def logs_with_entries(self) -> set[int]:
        return {
            log for (log,) in self.query("SELECT DISTINCT position >> 32 FROM entries") if 0 < log < 2**31
        }

    def owned(self, table: str, log: int) -> list[Fields]:
        """A log's rows of `records` or of `usage`."""
        if (rows := self._try(f"{self._select(table)} WHERE log = ?", log)) is not None:
            return [self._fields(table, row) for row in rows]
        if table != "records" or self._db.is_server:
            return []
        if self._all_records is None:  # perhaps only the index is damaged
            self._all_records = self._whole(table, "rowid")
        return [fields for fields in self._all_records if fields["log"] == log]

    def rows(self, log: int, head: int | None) -> list[Row]:
        """The position, size and data of a log's rows of entries."""
        sql = "SELECT position, size, data FROM entries WHERE position BETWEEN ? AND ? ORDER BY position"
        rows = self._try(sql, position(log, 0), position(log, MAX_NUMBER))
        if rows is None and self._try(f"{sql} LIMIT 0", 0, 0) is not None:
            last = _FURTHEST // 10 if head is None else min(max(head, 0) + 256, 10 * _FURTHEST)
            rows = list(self._between(sql, position(log, 0), position(log, last)))
        return rows or []


def insert(tx: Transaction, table: str, fields: Fields) -> bool:
    """False if a row with its key is there already."""
    sql = f"INSERT INTO {table} ({', '.join(fields)}) VALUES ({placeholders(list(fields))})"
    return bool(tx.query(f"{sql} ON CONFLICT DO NOTHING RETURNING 1", *fields.values()))
