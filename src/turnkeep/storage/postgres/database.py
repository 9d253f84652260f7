"""PostgreSQL: transactions that are retried after a lost connection, and never applied twice."""

import os
import random
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from turnkeep.model.errors import LimitExceeded, StorageError, TurnkeepError
from turnkeep.storage import disk, faults
from turnkeep.storage.database import Conflict, Database, Row, Settings, Source, Transaction
from turnkeep.storage.failures import failure
from turnkeep.storage.postgres.connecting import Connector
from turnkeep.storage.postgres.heartbeat import Heartbeat
from turnkeep.storage.postgres.postgres_pool import Pool
from turnkeep.storage.postgres.search import TsvectorIndex
from turnkeep.storage.postgres.upkeep import PostgresUpkeep
from turnkeep.storage.postgres.url import PostgresUrl
from turnkeep.storage.postgres.wire import (
    CONNECTION_LOST,
    Batch,
    Connection,
    Exchange,
    ServerError,
    in_binary,
)

T = TypeVar("T")

_REQUIREMENT_FAILED, _ALREADY_COMMITTED = "TK001", "TK002"
_READ_ONLY_SERVER, _PAST_A_LIMIT = "25006", "54000"
_RECEIPT_LIFETIME_US = 7 * 86400 * 10**6
_DISCARD_RECEIPTS = (
    "DELETE FROM receipts WHERE writer IN (SELECT writer FROM receipts"
    " WHERE writer = ANY(?) OR used_at < now_us() - ? FOR UPDATE SKIP LOCKED)"
)
_CODE_OF_STATE = {
    CONNECTION_LOST: "connection_failed",
    _READ_ONLY_SERVER: "permission_denied",
    "53100": "storage_full",
    "53200": "out_of_memory",
    "42501": "permission_denied",
    "40001": "lock_timeout",
    "40P01": "lock_timeout",
    "55P03": "lock_timeout",
    "57014": "lock_timeout",
    "58030": "io_error",
    "XX001": "corrupt",
    "XX002": "corrupt",
}
# A deadlock, a conflict on a replica, and a blob that was pruned just as this write came to share it.
_WORTH_RETRYING = (CONNECTION_LOST, "40P01", "40001", "23503")


class _Receipt:
    """Numbers the attempts of one writer. The server keeps the number of the last that committed."""

    def __init__(self) -> None:
        self.writer = int.from_bytes(os.urandom(7))
        self.serial = 0
        self.pid = os.getpid()


class PostgresDatabase(Database):
    dialect, is_server, index = "postgresql", True, TsvectorIndex()

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = PostgresUrl(url)
        super().__init__(self._url.label, settings)
        self.schema = self._url.schema
        self.round_trips = 0
        self._receipts: list[_Receipt] = []
        self._in_schema = f'SET LOCAL search_path = "{self.schema}"'
        self._begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._in_schema}"
        self._lock_wait_ms = max(1, int(settings.timeout * 1000))
        # A worker that freezes inside a transaction, idle or in mid-read, loses its locks with its lease.
        lease_ms = int(max(1, settings.lease_seconds) * 1000)
        self._if_left_open = (
            f"SET LOCAL idle_in_transaction_session_timeout = {lease_ms};"
            f" SET LOCAL tcp_user_timeout = {lease_ms}"
        )
        self._connector = Connector(self._url, settings.timeout)
        with disk.operation("open", self.label):
            self._pool = Pool(self._url, self._connector, settings.timeout)
        self.holders: Heartbeat = Heartbeat(self._write_urgently, settings.lease_seconds)
        self.upkeep = PostgresUpkeep(self, self._vacuum)

    def _exchange(self, connection: Connection, message: bytes) -> list[Row]:
        self.round_trips += 1
        return connection.exchange(message, self.settings.timeout + 1, self._connector.is_at_work)

    def _attempt(self, action: Callable[[Connection], T], *, retry: bool = True) -> T:
        """Run `action`, again and again if the connection is lost, until the timeout."""
        deadline, pause = None, 0.002
        began = False

        def act(connection: Connection) -> T:
            nonlocal began
            began = True
            try:
                return action(connection)
            except ServerError as error:
                if error.state == _READ_ONLY_SERVER:
                    connection.close()  # after a failover, a new one may reach the new primary
                raise

        while True:
            self._check_open()
            started, began = time.monotonic(), False
            try:
                return self._pool.lend(act)
            except StorageError as error:
                if began or error.code != "connection_failed":
                    raise
                problem: TurnkeepError = error
            except ServerError as error:
                if error.state == _REQUIREMENT_FAILED:
                    raise Conflict from None
                problem, started = self._translated(error), time.monotonic()
                if not retry or error.state not in _WORTH_RETRYING:
                    raise problem from None
            deadline = deadline or started + max(self.settings.timeout, 1)
            if time.monotonic() >= deadline:
                raise problem
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.1)

    def _translated(self, error: ServerError) -> TurnkeepError:
        cause = self._url.scrubbed(str(error))
        if error.state == _PAST_A_LIMIT:
            return LimitExceeded(f"{self.label}: {cause}; use a shorter namespace, id, key or directory")
        return failure(_CODE_OF_STATE.get(error.state, "sql_failed"), self.label, cause)

    def reading(self, read: Callable[[Transaction], T]) -> T:
        # The statements of one message share a transaction, which is what SET LOCAL needs.
        return self._attempt(lambda link: read(Batch(link, self._exchange, self._in_schema)))

    def query(self, sql: str, *params: Any) -> list[Row]:
        return self.reading(lambda source: source.query(sql, *params))

    def query_payloads(self, sql: str, *params: Any) -> list[Row]:
        return self.query(in_binary(sql), *params)

    def snapshot(self, read: Callable[[Transaction], T]) -> T:
        prelude = (
            f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {self._in_schema};"
            " SET LOCAL idle_in_transaction_session_timeout = 0"
        )
        return self._attempt(lambda link: read(Batch(link, self._exchange, prelude)), retry=False)

    def write_repeatable(self, name: str, sql: str, *params: Any) -> list[Row]:
        if faults.active or self.settings.read_only:
            return super().write_repeatable(name, sql, *params)
        return self._attempt(lambda link: self._commit_statement(link, self._exchange, sql, params))

    def _write_urgently(self, patience: float, sql: str, *params: Any) -> list[Row] | None:
        """`write_repeatable`, ahead of all that waits, and tried once. None if it failed."""

        def exchange(connection: Connection, message: bytes) -> list[Row]:
            self.round_trips += 1
            return connection.exchange(message, patience)

        try:
            return self._pool.lend(
                lambda link: self._commit_statement(link, exchange, sql, params), urgent=True
            )
        except (StorageError, ServerError):
            return None

    def _commit_statement(
        self, connection: Connection, exchange: Exchange, sql: str, params: Sequence[Any]
    ) -> list[Row]:
        """One round trip, with no receipt and no sync."""
        batch = Batch(connection, exchange, f"{self._begin}; {self._settings(durable=False)}")
        batch.run(sql, *params)
        return batch.commit()

    def _settings(self, durable: bool) -> str:
        return f"SELECT begin_write({self._lock_wait_ms}, {durable and self.settings.durability == 'full'})"

    def _transact(self, work: Callable[[Transaction], T], durable: bool) -> T:
        receipt = self._take_receipt()
        first = receipt.serial + 1
        in_doubt: dict[int, T] = {}  # the results of the attempts whose commit got no answer

        def transact(connection: Connection) -> T:
            receipt.serial += 1
            claim = f"claim_receipt({receipt.writer}, {first}, {receipt.serial})"
            prelude = f"{self._begin}; {self._settings(durable)}, {claim}"
            batch = Batch(connection, self._exchange, prelude, self._if_left_open)
            try:
                in_doubt[receipt.serial] = result = work(batch)
                batch.commit()
            except ServerError as error:
                if error.state == _ALREADY_COMMITTED:
                    committed = int(str(error).split()[-1])
                    if durable:
                        self._confirm(connection, receipt.writer)
                    return in_doubt[committed]
                if error.state != CONNECTION_LOST:
                    in_doubt.pop(receipt.serial, None)
                raise
            return result

        try:
            return self._attempt(transact)
        except StorageError as error:
            if in_doubt:
                cause = "the connection was lost during a commit"
                raise failure("commit_unknown", self.label, cause) from error
            raise
        finally:
            # After a lost connection the server may still hold this receipt's row, so it is not used again.
            if receipt.serial <= first:
                self._receipts.append(receipt)

    def _confirm(self, connection: Connection, writer: int) -> None:
        """A commit shows before a synchronous standby has it. A later one waits for both to arrive."""
        batch = Batch(connection, self._exchange, f"ROLLBACK; {self._begin}; {self._settings(durable=True)}")
        batch.run("UPDATE receipts SET used_at = now_us() WHERE writer = ?", writer)
        batch.commit()

    def _take_receipt(self) -> _Receipt:
        with suppress(IndexError):
            while (receipt := self._receipts.pop()).pid != os.getpid():
                pass
            return receipt
        return _Receipt()

    def tables(self, source: Source) -> set[str]:
        rows = source.query(
            "SELECT c.relname, has_schema_privilege(n.oid, 'USAGE') FROM pg_class c"
            " JOIN pg_namespace n ON n.oid = c.relnamespace"
            " WHERE n.nspname = ? AND c.relkind IN ('r', 'p', 'v')",
            self.schema,
        )
        if rows and not rows[0][1]:
            raise failure("permission_denied", self.label, f"this user may not use the schema {self.schema}")
        return {name for name, _ in rows}

    def _vacuum(self) -> None:
        """Make the space of deleted rows usable again. It runs outside any transaction."""
        tables = ", ".join(f'"{self.schema}"."{table}"' for table in sorted(self.tables(self)))
        self._attempt(lambda link: self._exchange(link, f"VACUUM (SKIP_LOCKED) {tables}".encode()))

    def prepare(self) -> None:
        """Nothing to set: a pooler may hand each transaction another connection."""

    def migrate(self, work: Callable[[Transaction], T], on_wait: Callable[[], None]) -> T:
        lock = zlib.crc32(f"turnkeep {self.schema}".encode())
        prelude = f"{self._begin}; SET LOCAL lock_timeout = {self._lock_wait_ms}"

        def transact(connection: Connection) -> T:
            batch = Batch(connection, self._exchange, prelude, self._if_left_open)
            if not batch.query("SELECT pg_try_advisory_xact_lock(?)", lock)[0][0]:
                on_wait()
                batch.query("SELECT pg_advisory_xact_lock(?)", lock)
            # IF NOT EXISTS would demand the right to create schemas even when an administrator made this one.
            if not batch.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", self.schema):
                batch.run(f'CREATE SCHEMA "{self.schema}"')
            result = work(batch)
            batch.commit()
            return result

        return self._attempt(transact)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            self.holders.close()
            if writers := [receipt.writer for receipt in self._receipts if receipt.pid == os.getpid()]:
                self._write_urgently(1, _DISCARD_RECEIPTS, writers, _RECEIPT_LIFETIME_US)  # only tidying
        finally:
            self._pool.close()
