"""The rows that belong to one owner, in a form that is the same in every database."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from turnkeep.model.errors import StorageError
from turnkeep.storage.codec import Codec, from_column
from turnkeep.storage.copying import recoding
from turnkeep.storage.database import Database, Row, Source, Transaction, batched, placeholders
from turnkeep.storage.log.reading import MAX_NUMBER, position

# The tables whose rows belong to a log, and the columns that order them within it.
LOG_TABLES = {
    "sessions": (),
    "entries": ("position",),
    "deltas": ("position",),
    "jumps": ("position",),
    "marks": ("name", "number"),
    "blob_uses": ("digest",),
    "records": ("namespace", "kind", "key"),
    "usage": ("key",),
}
COPIED_TABLES = {*LOG_TABLES, "logs", "blobs", "data_keys", "erased_usage"}

_LOCAL_COLUMNS = {"sessions": ("token", "holder", "expires_at", "closed_by"), "logs": ("parent",)}
_PAYLOADS_A_PAGE, _ROWS_A_PAGE = 64, 2000

Columns = dict[str, list[str]]


def columns_in(db: Database) -> Columns:
    """The columns to copy, by table. Asking the database means that a new one is never left out."""
    return {
        table: sorted(db.upkeep.columns(table) - {"log", *_LOCAL_COLUMNS.get(table, ())})
        for table in COPIED_TABLES
    }


class Rows(NamedTuple):
    """What one log has in one table. Positions lose the log's id on the way out, and gain it going in."""

    table: str
    columns: list[str]
    log: int
    codec: Codec
    kind: str | None = None  # only the records of this kind

    def _where(self) -> tuple[str, list[Any]]:
        if "position" in self.columns:
            return "position BETWEEN ? AND ?", [position(self.log, 0), position(self.log, MAX_NUMBER)]
        equal: dict[str, Any] = {"log": self.log}
        if "namespace" in self.columns:
            equal["namespace"] = self.codec.namespace
        if self.kind is not None:
            equal["kind"] = self.codec.name(from_column(self.kind))
        return " AND ".join(f"{column} = ?" for column in equal), list(equal.values())

    def pages(self, source: Source) -> Iterator[list[Row]]:
        """As a plain store would hold them, and in its order."""
        if not self.codec.encrypts:
            return self._stored(source)
        self.codec.unlock(source, self.log)
        pages = (self._recoded(recoding.opened, page) for page in self._stored(source))
        if self.table not in ("marks", "blob_uses", "records"):
            return pages
        order = itemgetter(*map(self.columns.index, LOG_TABLES[self.table]))
        return map(list, batched(sorted(chain.from_iterable(pages), key=order), _PAYLOADS_A_PAGE))

    def _recoded(self, recode: Callable[..., recoding.Fields], page: list[Row]) -> list[Row]:
        rows = (dict(zip(self.columns, row, strict=True)) for row in page)
        return [tuple(recode(self.codec, self.table, self.log, row).values()) for row in rows]

    def _stored(self, source: Source) -> Iterator[list[Row]]:
        where, params = self._where()
        select = f"SELECT {', '.join(self.columns)} FROM {self.table} WHERE {where}"
        keys = [key for key in LOG_TABLES.get(self.table, ()) if f"{key} = ?" not in where]
        limit = _PAYLOADS_A_PAGE if "data" in self.columns else _ROWS_A_PAGE
        order = f" ORDER BY {', '.join(keys)} LIMIT {limit}" if keys else ""
        query = source.query_payloads if self.table == "entries" else source.query
        page = query(select + order, *params)
        while page:
            yield self._moved(page, -position(self.log, 0))
            if len(page) < limit:
                return
            last = [page[-1][self.columns.index(key)] for key in keys]
            if keys == ["position"]:  # one lower bound, or SQLite may walk the index from the looser one
                page = query(select + order, last[0] + 1, params[1])
            else:
                after = f" AND ({', '.join(keys)}) > ({placeholders(keys)})"
                page = query(select + after + order, *params, *last)

    def insert(self, tx: Transaction, page: list[Row], on_conflict: str = "") -> None:
        names = self.columns
        if self.codec.encrypts:
            page = self._recoded(recoding.closed, page)
        if "position" in names:
            page = self._moved(page, position(self.log, 0))
        else:
            names, page = [*names, "log"], [(*row, self.log) for row in page]
        sql = f"INSERT INTO {self.table} ({', '.join(names)}) VALUES ({placeholders(names)}) {on_conflict}"
        tx.run_many(sql, page)

    def delete(self, tx: Transaction) -> None:
        where, params = self._where()
        tx.run(f"DELETE FROM {self.table} WHERE {where}", *params)

    def _moved(self, page: list[Row], offset: int) -> list[Row]:
        if "position" not in self.columns:
            return page
        at = self.columns.index("position")
        return [(*row[:at], row[at] + offset, *row[at + 1 :]) for row in page]


class Digest:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, table: str, page: list[Row]) -> None:
        for row in page:
            self._hash.update(msgspec.msgpack.encode((table, row)))

    def value(self) -> bytes:
        return self._hash.digest()


def digest_of(source: Source, tables: list[Rows]) -> bytes:
    digest = Digest()
    for rows in tables:
        for page in rows.pages(source):
            digest.add(rows.table, page)
    return digest.value()


def transfer(source: Source, originals: list[Rows], tx: Transaction, copies: list[Rows], label: str) -> bytes:
    """Insert the rows as `copies`, read them back, and return their digest."""
    digest = Digest()
    for original, copy in zip(originals, copies, strict=True):
        for page in original.pages(source):
            digest.add(original.table, page)
            copy.insert(tx, page)
    if digest_of(tx, copies) != digest.value():
        raise mismatch(label)
    return digest.value()


def mismatch(label: str) -> StorageError:
    return StorageError(
        f"{label}: what was read back differs from the source; run `turnkeep doctor` on both stores",
        code="copy_mismatch",
    )
