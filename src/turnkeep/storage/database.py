"""What the rest of turnkeep knows of a database.

Queries are written once, with `?` placeholders, in the SQL that SQLite and PostgreSQL share. Both also
offer `now_us()` (the database's clock), `greatest(a, b)`, a trailing ` FOR UPDATE`, `own_slot()` (a short
text that no other open transaction has), and `epoch()` (see `identity`).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from turnkeep.storage import faults
from turnkeep.storage.failures import failure, from_os_error

T = TypeVar("T")
Row = tuple[Any, ...]
Durability = Literal["full", "process"]


class Conflict(Exception):
    """A `require` found no row. The transaction is rolled back; callers turn this into a public error."""


class NotYet(Exception):
    """The transaction is rolled back, and runs again once `prepare` has been called outside it."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self.prepare = prepare


class Settings(NamedTuple):
    durability: Durability = "full"
    read_only: bool = False
    timeout: float = 5
    lease_seconds: float = 15


class Source(Protocol):
    """Anything that can be read from: a database, or a transaction in it."""

    def query(self, sql: str, *params: Any) -> list[Row]: ...

    def query_payloads(self, sql: str, *params: Any) -> list[Row]:
        """`query`, for a plain SELECT of large bytes, which PostgreSQL would otherwise send as hex."""
        return self.query(sql, *params)


class Transaction(Source, Protocol):
    """On PostgreSQL, statements are held back until a `query` or the commit, to save round trips.

    So an error, `Conflict` included, may surface later than the call that caused it.
    """

    def run(self, sql: str, *params: Any) -> None: ...

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def require(self, sql: str, *params: Any) -> None:
        """Run a SELECT, INSERT, UPDATE or DELETE, and fail with `Conflict` unless it touches a row."""

    def flush(self) -> None:
        """Run what was held back, so that its locks are held and its errors raised."""


class Holders(Protocol):
    """Knows which lease tokens belong to a living writer."""

    def hold(self, log: int, token: int) -> None: ...

    def drop(self, token: int) -> None: ...

    def is_alive(self, token: int, holder: str, expired: bool) -> bool: ...


class WordIndex(Protocol):
    """The table `search_index`: each position's set of keys."""

    position: str  # the column
    # What a search orders by, its condition, and the spelling of a key, a prefix, "and" and "or" in that.
    order: str
    matches: str
    syntax: tuple[str, str, str, str]

    def add(self, tx: Transaction, rows: Sequence[tuple[int, set[str]]]) -> None: ...

    def clear(self, tx: Transaction, *, damaged: bool = False) -> None: ...


class Upkeep(Protocol):
    """Space, and the database's own soundness."""

    def shrink(self) -> None:
        """Give freed space back, in steps short enough for writers to come between."""

    def shrink_if_easy(self) -> None:
        """As much of `shrink` as costs no more than the freed space."""

    def wipe_if_easy(self) -> None:
        """As much of `wipe` as rewrites nothing that is in use."""

    def size(self) -> int:
        """Roughly the bytes that `shrink` goes through."""

    def wipe(self) -> None:
        """Leave no byte of a deleted row, as far as the database allows."""

    def copy_file(self, path: str) -> bool:
        """Write the whole store to a new SQLite file. False if that must be done row by row."""

    def faults(self) -> list[str]:
        """What the database says of its own pages, tables and indexes."""

    def changed_definitions(self) -> list[str]:
        """The tables and indexes that are not as the migrations made them."""

    def index_checksum(self) -> int | None:
        """The sum of `share_of_checksum` over the search index. None if the database checks that itself."""

    def columns(self, table: str) -> set[str]: ...

    def query_wreck(self, sql: str, *params: Any) -> list[Row]:
        """`query`, with as few checks of the schema as can be."""


class Database(Source, ABC):
    dialect: Literal["sqlite", "postgresql"]
    is_server: bool  # it runs writes side by side, and it and its clients can fail apart
    file: str | None = None
    holders: Holders
    index: WordIndex
    upkeep: Upkeep

    def __init__(self, label: str, settings: Settings) -> None:
        self.label = label  # safe to show: it never holds a password
        self.settings = settings
        self.closed = False

    @abstractmethod
    def query(self, sql: str, *params: Any) -> list[Row]:
        """Run one read, outside any transaction."""

    @abstractmethod
    def reading(self, read: Callable[[Transaction], T]) -> T:
        """Run `read` on one connection, outside any transaction. It may be run again."""

    def now(self) -> int:
        """By the database's clock, in microseconds."""
        return int(self.query("SELECT now_us()")[0][0])

    def write(self, name: str, work: Callable[[Transaction], T], *, durable: bool = True) -> T:
        """The one way to write: run `work` in a transaction, all or nothing.

        `work` may be run again after a lost connection, so it must change nothing outside the
        transaction. A write that is not `durable` survives a kill but perhaps not a power loss.
        Faults can be injected at "db.<name>.begin", ".statement" and ".commit".
        """
        if self.settings.read_only:
            raise failure("read_only", self.label, "this store was opened read-only")
        try:
            if faults.active:
                faults.check(f"db.{name}.begin", self.label)
                work = with_faults(work, f"db.{name}", self.label)
            while True:
                try:
                    return self._transact(work, durable and self.settings.durability == "full")
                except NotYet as pause:
                    prepare = pause.prepare
                prepare()
        except OSError as error:
            raise from_os_error(error, self.label) from error

    def write_repeatable(self, name: str, sql: str, *params: Any) -> list[Row]:
        """`write` one statement that may run twice or be forgotten, and return its rows: one round trip."""

        def work(tx: Transaction) -> list[Row]:
            faults.check(f"db.{name}.statement", self.label)
            return tx.query(sql, *params)

        return self.write(name, work, durable=False)

    @abstractmethod
    def snapshot(self, read: Callable[[Transaction], T]) -> T:
        """Run `read` once, on a view of the database that no writer changes."""

    @abstractmethod
    def _transact(self, work: Callable[[Transaction], T], durable: bool) -> T: ...

    @abstractmethod
    def tables(self, source: Source) -> set[str]:
        """The names of the tables in the store's file or schema."""

    @abstractmethod
    def prepare(self) -> None:
        """Make connection-level settings, once the database is known to be empty or ours."""

    @abstractmethod
    def migrate(self, work: Callable[[Transaction], T], on_wait: Callable[[], None]) -> T:
        """Run `work` in a transaction under the migration lock. Its `run` takes whole scripts."""

    @abstractmethod
    def close(self) -> None: ...

    def _check_open(self) -> None:
        if self.closed:
            raise failure("closed", self.label, "this store is closed")


class _FaultyTransaction:
    """Passes each writing statement through the fault rules."""

    def __init__(self, inner: Transaction, name: str, label: str) -> None:
        self._inner, self._operation, self._label = inner, f"{name}.statement", label
        self.query, self.query_payloads, self.flush = inner.query, inner.query_payloads, inner.flush

    def run(self, sql: str, *params: Any) -> None:
        faults.check(self._operation, self._label)
        self._inner.run(sql, *params)

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        faults.check(self._operation, self._label)
        self._inner.run_many(sql, rows)

    def require(self, sql: str, *params: Any) -> None:
        faults.check(self._operation, self._label)
        self._inner.require(sql, *params)


def with_faults(work: Callable[[Transaction], T], name: str, label: str) -> Callable[[Transaction], T]:
    def faulty(tx: Transaction) -> T:
        result = work(_FaultyTransaction(tx, name, label))
        faults.check(f"{name}.commit", label)
        return result

    return faulty


def placeholders(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values))


def batched(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Slices that are short enough for one query's placeholders, or for one transaction."""
    return (values[start : start + size] for start in range(0, len(values), size))
