"""Sends statements to PostgreSQL, many in one message.

Values are bound on the client. That makes a write one round trip, leaves no prepared statement or session
setting for a transaction pooler to trip over, and means that a worker frozen in mid-append holds no lock.
"""

import os
import selectors
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import psycopg
from psycopg import abc
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from turnkeep.storage.database import Row

CONNECTION_LOST = "08006"
_MESSAGE_STATEMENTS = 500
_MESSAGE_BYTES = 16 * 2**20
_LAST_LOOK_SECONDS = 0.2
Check = Callable[["Connection"], bool]
Exchange = Callable[["Connection", bytes], list[Row]]
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class ServerError(Exception):
    """A statement failed, or the connection did. `state` is the SQLSTATE."""

    def __init__(self, state: str, message: str) -> None:
        super().__init__(message)
        self.state = state


class Connection(psycopg.Connection[Row]):
    fell_silent = False

    @cached_property
    def tag(self) -> bytes:
        """Begins each message, so that its backend can be found, even behind a pooler."""
        return b"/*%s*/" % os.urandom(6).hex().encode()

    @cached_property
    def _warnings(self) -> list[str | None]:
        """The server's functions that have warned during this exchange."""
        functions: list[str | None] = []
        self.add_notice_handler(lambda notice: functions.append(notice.source_function))
        return functions

    @cached_property
    def transformer(self) -> abc.Transformer:
        return Transformer(self)

    def is_stale(self) -> bool:
        """A server that speaks to an idle connection is saying goodbye."""
        return self.closed or self._ready(selectors.EVENT_READ, 0)

    def exchange(self, message: bytes, patience: float, worth_waiting: Check | None = None) -> list[Row]:
        """Run a message and return the last rows in its answer.

        psycopg's own `execute` would wait for a hung server for ever. This asks `worth_waiting` after
        each `patience` seconds of silence.
        """
        try:
            self._warnings.clear()
            self.pgconn.send_query(self.tag + message)
            results = self._answer(patience, worth_waiting)
            if "SyncRepWaitForLSN" in self._warnings:  # COMMIT reports success all the same
                raise ServerError(CONNECTION_LOST, "the wait for the synchronous standby was cancelled")
        except psycopg.Error as error:
            self.close()
            raise ServerError(CONNECTION_LOST, str(error)) from None
        except BaseException as error:
            if not isinstance(error, ServerError):
                # After Ctrl-C, a commit on its way should land before the caller looks at the session again.
                with suppress(psycopg.Error, ServerError):
                    self._answer(1)
            self.close()
            raise
        for result in reversed(results):
            if result.status == ExecStatus.FATAL_ERROR:
                raise self._error(next(one for one in results if one.status == ExecStatus.FATAL_ERROR))
            if result.status == ExecStatus.TUPLES_OK:
                self.transformer.set_pgresult(result)
                rows = self.transformer.load_rows(0, result.ntuples, tuple)
                self.transformer.set_pgresult(None)
                return rows
        return []

    def _answer(self, patience: float, worth_waiting: Check | None = None) -> list[PGresult]:
        pgconn, results = self.pgconn, list[PGresult]()

        def wait(events: int) -> None:
            while not self._ready(events, patience):
                # The second look is for a statement that ended just as the server was asked about it.
                if not (worth_waiting and (worth_waiting(self) or self._ready(events, _LAST_LOOK_SECONDS))):
                    self.fell_silent = True
                    raise ServerError(CONNECTION_LOST, "the server does not answer")
            pgconn.consume_input()

        while pgconn.flush():
            wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        while True:
            while pgconn.is_busy():
                wait(selectors.EVENT_READ)
            if (result := pgconn.get_result()) is None:
                return results
            results.append(result)

    def _ready(self, events: int, seconds: float) -> bool:
        selector = _Selector()
        selector.register(self.pgconn.socket, events)
        return bool(selector.select(seconds))

    def _error(self, result: PGresult) -> ServerError:
        state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        is_fatal = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) in (b"FATAL", b"PANIC")
        if self.closed or is_fatal or state.startswith("08"):
            self.close()
            state = CONNECTION_LOST
        return ServerError(state, message.decode(errors="replace"))

    def reset(self) -> None:
        """End a transaction that was left open, or else hang up, which also ends it."""
        if not self.closed and self.pgconn.transaction_status != TransactionStatus.IDLE:
            try:
                self.exchange(b"ROLLBACK", 1)
            except ServerError:
                self.close()


@lru_cache(maxsize=512)
def _pieces(sql: str) -> list[bytes]:
    return sql.encode().split(b"?")


def in_binary(sql: str) -> str:
    """The one way to get raw bytes from a message of many statements. Hex would take three times as long."""
    return f"DECLARE payloads BINARY CURSOR FOR {sql}; FETCH ALL payloads; CLOSE payloads"


class Batch:
    """A transaction whose statements are sent together, as late as possible.

    `if_left_open` goes with the first message, unless that is also the last.
    """

    def __init__(
        self,
        connection: Connection,
        exchange: Exchange,
        prelude: str,
        if_left_open: str = "",
    ) -> None:
        self._connection, self._exchange, self._if_left_open = connection, exchange, if_left_open
        self._statements = [prelude.encode()]
        self._bytes = 0

    def run(self, sql: str, *params: Any) -> None:
        if len(self._statements) >= _MESSAGE_STATEMENTS or self._bytes >= _MESSAGE_BYTES:
            self._send_early()
        self._statements.append(self._bound(sql, params) if params else sql.encode())
        self._bytes += len(self._statements[-1])

    def _bound(self, sql: str, params: Sequence[Any]) -> bytes:
        first, *others = _pieces(sql)
        literal, parts = self._connection.transformer.as_literal, [first]
        try:
            for param, piece in zip(params, others, strict=True):
                parts += (b"NULL" if param is None else literal(param), piece)
        except psycopg.Error as error:
            raise ServerError("22000", str(error)) from None
        return b"".join(parts)

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.run(sql, *row)

    def require(self, sql: str, *params: Any) -> None:
        returning = "" if sql.startswith("SELECT") else " RETURNING 1"
        self.run(f"WITH touched AS ({sql}{returning}) SELECT require(count(*)) FROM touched", *params)

    def query(self, sql: str, *params: Any) -> list[Row]:
        self.run(sql, *params)
        return self._send_early()

    def query_payloads(self, sql: str, *params: Any) -> list[Row]:
        return self.query(in_binary(sql), *params)

    def flush(self) -> None:
        if self._statements:
            self._send_early()

    def commit(self) -> list[Row]:
        """Returns the rows of the last statement that has any."""
        self._statements.append(b"COMMIT")
        return self._send()

    def _send_early(self) -> list[Row]:
        if self._if_left_open:
            self._statements.insert(1, self._if_left_open.encode())
            self._if_left_open = ""
        return self._send()

    def _send(self) -> list[Row]:
        message, self._statements, self._bytes = b"\n;".join(self._statements), [], 0
        return self._exchange(self._connection, message)
