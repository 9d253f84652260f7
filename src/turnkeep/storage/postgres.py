"""PostgreSQL, through psycopg and its pool.

A transaction's statements travel as one message, bound on the client. That makes a write one round trip,
leaves no prepared statement or session setting for a transaction pooler to trip over, and means that a
worker frozen in mid-append holds no lock.
"""

import os
import random
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg_pool import ConnectionPool, PoolTimeout

from turnkeep.model.errors import StorageError
from turnkeep.storage import disk
from turnkeep.storage.database import Conflict, Database, Row, Settings, Source, Transaction
from turnkeep.storage.failures import failure
from turnkeep.storage.heartbeat import Heartbeat
from turnkeep.storage.postgres_url import PostgresUrl

T = TypeVar("T")
Connection = psycopg.Connection[Row]

POOL_SIZE = 10
_MESSAGE_STATEMENTS = 500
_MESSAGE_BYTES = 16 * 2**20
_REQUIREMENT_FAILED, _ALREADY_COMMITTED = "TK001", "TK002"
_RECEIPT_LIFETIME_US = 7 * 86400 * 10**6
_CODE_OF_STATE = {
    "53100": "storage_full",
    "53200": "out_of_memory",
    "42501": "permission_denied",
    "25006": "permission_denied",
    "55P03": "lock_timeout",
    "57014": "lock_timeout",
    "58030": "io_error",
    "XX001": "corrupt",
    "XX002": "corrupt",
}
# The last is a blob that was pruned just as this write came to share it.
_WORTH_RETRYING = (errors.DeadlockDetected, errors.SerializationFailure, errors.ForeignKeyViolation)


@lru_cache(maxsize=512)
def _adapted(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s").rstrip(";")


class _Batch:
    """A transaction whose statements are sent together, as late as possible."""

    def __init__(self, db: "PostgresDatabase", connection: Connection, prelude: str) -> None:
        self._db, self._connection = db, connection
        self._statements = [prelude]
        self._params: list[Any] = []
        self._bytes = 0

    def run(self, sql: str, *params: Any) -> None:
        if len(self._statements) >= _MESSAGE_STATEMENTS or self._bytes >= _MESSAGE_BYTES:
            self.send()
        self._statements.append(_adapted(sql))
        self._params += params
        self._bytes += sum(len(param) for param in params if type(param) is bytes)

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.run(sql, *row)

    def require(self, sql: str, *params: Any) -> None:
        returning = "" if sql.startswith("SELECT") else " RETURNING 1"
        self.run(f"WITH touched AS ({sql}{returning}) SELECT require(count(*)) FROM touched", *params)

    def query(self, sql: str, *params: Any) -> list[Row]:
        self.run(sql, *params)
        cursor = self.send()
        while cursor.nextset():
            pass
        return cursor.fetchall()

    def send(self) -> psycopg.Cursor[Row]:
        statements, params = self._statements, self._params
        self._statements, self._params, self._bytes = [], [], 0
        self._db.round_trips += 1
        return psycopg.ClientCursor(self._connection).execute(";".join(statements), params)


class _Receipt:
    """Names one write to the server. Sent again after a lost connection, the write cannot apply twice."""

    def __init__(self) -> None:
        self.writer = int.from_bytes(os.urandom(7))
        self.serial = 0


class PostgresDatabase(Database):
    dialect = "postgresql"

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = PostgresUrl(url)
        super().__init__(self._url.label, settings)
        self.schema = self._url.schema
        self.holders: Heartbeat = Heartbeat(self)
        self.round_trips = 0
        self._connect_options = {
            "connect_timeout": max(2, round(settings.timeout)),
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "tcp_user_timeout": 30_000,
            "application_name": "turnkeep",
            **self._url.parameters,
            "client_encoding": "UTF8",
            "autocommit": True,
            "prepare_threshold": None,
        }
        self._read_prelude = f'SET LOCAL search_path = "{self.schema}"'
        self._write_prelude = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._read_prelude};"
            f" SET LOCAL lock_timeout = {max(1, int(settings.timeout * 1000))};"
            # A worker frozen inside a transaction loses its locks along with its lease.
            f" SET LOCAL idle_in_transaction_session_timeout = {int(max(1, settings.lease_seconds) * 1000)}"
        )
        self._inherited_pools: list[ConnectionPool[Connection]] = []
        with disk.operation("open", self.label):
            self._check_reachable()
        self._start_pool()

    def _check_reachable(self) -> None:
        """The pool connects in the background, where the reason for a refusal would be lost."""
        try:
            psycopg.connect(**self._connect_options).close()
        except psycopg.Error as error:
            text = self._url.scrubbed(str(error))
        else:
            return
        if "password" in text or "authentication" in text or 'role "' in text:
            raise failure("authentication_failed", self.label, text)
        raise failure(
            "permission_denied" if "permission denied" in text else "connection_failed", self.label, text
        )

    def _start_pool(self) -> None:
        self._pid = os.getpid()
        self._receipts: list[_Receipt] = []
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            kwargs=self._connect_options,
            min_size=1,
            max_size=POOL_SIZE,
            num_workers=1,
            reconnect_timeout=0.2,  # `_attempt` does the waiting; the pool's own back-off grows too long
            name="turnkeep",
            open=True,
        )

    def _leave_parent(self) -> None:
        if self._pid != os.getpid():
            self._inherited_pools.append(self._pool)  # closing it would hang up on the parent
            self._start_pool()

    def _attempt(self, action: Callable[[Connection], T]) -> T:
        """Run `action`, again and again if the connection is lost, until the timeout."""
        self._leave_parent()
        deadline, pause = None, 0.002
        while True:
            self._check_open()
            try:
                connection = self._pool.getconn(timeout=0.5)
            except PoolTimeout:
                code, cause = "connection_failed", "no connection to the server could be had"
            else:
                try:
                    return action(connection)
                except psycopg.Error as error:
                    if error.sqlstate == _REQUIREMENT_FAILED:
                        raise Conflict from None
                    code = _CODE_OF_STATE.get(error.sqlstate or "", "sql_failed")
                    cause = self._url.scrubbed(error.diag.message_primary or str(error))
                    if connection.closed:
                        code = "connection_failed"
                    elif not isinstance(error, _WORTH_RETRYING):
                        raise failure(code, self.label, cause) from error
                finally:
                    self._give_back(connection)
            deadline = deadline or time.monotonic() + max(self.settings.timeout, 1)
            if time.monotonic() >= deadline:
                raise failure(code, self.label, cause)
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.1)

    def _give_back(self, connection: Connection) -> None:
        if (
            not connection.closed
            and connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE
        ):
            try:
                connection.rollback()
            except psycopg.Error:
                connection.close()
        self._pool.putconn(connection)

    def query(self, sql: str, *params: Any) -> list[Row]:
        return self._attempt(
            lambda connection: _Batch(self, connection, self._read_prelude).query(sql, *params)
        )

    def _transact(self, work: Callable[[Transaction], T], durable: bool) -> T:
        self._leave_parent()
        try:
            receipt = self._receipts.pop()
        except IndexError:
            receipt = _Receipt()
        receipt.serial += 1
        prelude = self._write_prelude + ("" if durable else "; SET LOCAL synchronous_commit = off")
        prelude += f"; SELECT claim_receipt({receipt.writer}, {receipt.serial})"
        in_doubt: list[T] = []

        def transact(connection: Connection) -> T:
            batch, earlier_results = _Batch(self, connection, prelude), in_doubt.copy()
            try:
                result = work(batch)
                batch.run("COMMIT")
                in_doubt.append(result)
                batch.send()
            except psycopg.Error as error:
                if error.sqlstate == _ALREADY_COMMITTED:
                    return earlier_results[-1]
                raise
            return result

        try:
            return self._attempt(transact)
        except StorageError as error:
            if in_doubt and error.code == "connection_failed":
                raise failure(
                    "commit_unknown", self.label, "the connection was lost during a commit"
                ) from error
            raise
        finally:
            self._receipts.append(receipt)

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

    def prepare(self) -> None:
        """Nothing to set: a pooler may hand each transaction another connection."""

    def migrate(self, work: Callable[[Transaction], T], on_wait: Callable[[], None]) -> T:
        lock = zlib.crc32(f"turnkeep {self.schema}".encode())

        def transact(connection: Connection) -> T:
            batch = _Batch(self, connection, self._write_prelude)
            if not batch.query("SELECT pg_try_advisory_xact_lock(?)", lock)[0][0]:
                on_wait()
                batch.query("SELECT pg_advisory_xact_lock(?)", lock)
            # IF NOT EXISTS would demand the right to create schemas even when an administrator made this one.
            if not batch.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", self.schema):
                batch.run(f'CREATE SCHEMA "{self.schema}"')
            result = work(batch)
            batch.run("COMMIT")
            batch.send()
            return result

        return self._attempt(transact)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.holders.close()
        if self._pid != os.getpid():
            return
        if self._receipts:
            with suppress(psycopg.Error), self._pool.connection(timeout=0.2) as connection:  # only tidying
                batch = _Batch(self, connection, self._read_prelude + "; SET LOCAL synchronous_commit = off")
                batch.run(
                    "DELETE FROM receipts WHERE writer IN (SELECT writer FROM receipts"
                    " WHERE writer = ANY(?) OR used_at < now_us() - ? FOR UPDATE SKIP LOCKED)",
                    [receipt.writer for receipt in self._receipts],
                    _RECEIPT_LIFETIME_US,
                )
                batch.send()
        self._pool.close(timeout=1)
