"""psycopg's pool, made to fail fast, to say why, to keep quiet, and to survive `os.fork`."""

import logging
import os
import weakref
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from turnkeep.model.errors import StorageError
from turnkeep.storage.failures import failure
from turnkeep.storage.postgres.url import PostgresUrl
from turnkeep.storage.postgres.wire import Connection, ServerError

_NAME = "turnkeep-pool"
_WAIT_SECONDS = 0.25
_SERVER_IS_FULL = ("too many", "connection slots", "no more connections")


class _Connector:
    """Stands in for the pool's connection class, which is only ever asked to `connect`."""

    def __init__(self, url: PostgresUrl, timeout: float) -> None:
        self._url = url
        self._options: dict[str, Any] = {
            "connect_timeout": max(2, round(timeout)),
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 4,
            "tcp_user_timeout": 30_000,
            "fallback_application_name": "turnkeep",
            **url.parameters,
            "client_encoding": "UTF8",
        }
        self.refusal: tuple[str, str] | None = None  # the code and cause, if the last attempt failed
        self.spare: Connection | None = None

    def connect(self, *_: object) -> Connection:
        if spare := self.spare:
            self.spare = None
            return spare
        try:
            connection = Connection.connect(autocommit=True, **self._options)
        except (psycopg.Error, UnicodeError) as error:
            code, cause = _code_of_refusal(str(error)), self._url.scrubbed(str(error))
        else:
            self.refusal = None
            return connection
        # Raised out here, since psycopg's own error holds on to the connection's parameters.
        self.refusal = code, cause
        raise psycopg.OperationalError(cause)


def _code_of_refusal(text: str) -> str:
    """libpq gives no SQLSTATE for a failed connection."""
    if any(words in text for words in ("password", "authentication", 'role "', "pg_hba", "no such user")):
        return "connection_failed" if "too many" in text else "authentication_failed"
    return "permission_denied" if "permission denied for" in text else "connection_failed"


class Pool:
    def __init__(self, url: PostgresUrl, timeout: float) -> None:
        self._url, self._timeout = url, timeout
        self._connector = _Connector(url, timeout)
        # The pool connects in the background, and would make a wrong password look like a slow server.
        self._connector.spare = first = self._connect()
        if (encoding := first.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            first.close()
            raise StorageError(
                f"{url.label}: the encoding {encoding} cannot hold all text; use a database made with UTF8",
                code="open_failed",
            )
        self._start()
        self._pool.open(wait=True)
        _pools.add(self)

    def _connect(self) -> Connection:
        try:
            return self._connector.connect()
        except psycopg.Error:
            raise self._refused() from None

    def _start(self) -> None:
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            connection_class=self._connector,  # type: ignore[arg-type]
            min_size=1,
            max_size=self._url.pool_size,
            num_workers=1,
            reconnect_timeout=0.1,  # callers do the waiting; the pool's own back-off grows too long
            name=_NAME,
            open=False,
        )
        self._closer = weakref.finalize(self, self._pool.close, 0)  # also runs at exit

    def take(self) -> Connection:
        """A connection that is not known to be dead. Fails soon, for the caller to try again."""
        if not self._closer.alive and self in _pools:
            return self._connect()  # the interpreter is exiting, and a later exit handler still writes
        try:
            if self._pool.closed:
                self._pool.open()  # a forked child starts the pool's threads only if it uses the store
            while (connection := self._pool.getconn(_WAIT_SECONDS)).is_stale():
                connection.close()
                self._pool.putconn(connection)
        except PoolClosed:
            raise failure("closed", self._url.label, "this store is closed") from None
        except PoolTimeout:
            raise self._refused() from None
        return connection

    def _refused(self) -> StorageError:
        code, cause = self._connector.refusal or (
            "connection_failed",
            f"the server does not answer, or all {self._url.pool_size} connections (pool_size) are busy",
        )
        return failure(code, self._url.label, cause)

    def give_back(self, connection: Connection) -> None:
        try:
            connection.reset()
        finally:
            if self._closer.alive:
                self._pool.putconn(connection)
            else:
                connection.close()

    def server_answers(self) -> bool:
        """Tells a slow statement from a hung server, or from a pooler that has lost its server."""
        try:
            with _Connector(self._url, self._timeout).connect() as connection:
                connection.exchange(b"SELECT 1", max(2, self._timeout), lambda: False)
        except (psycopg.Error, ServerError) as error:
            return any(words in str(error) for words in _SERVER_IS_FULL)
        return True

    def close(self) -> None:
        _pools.discard(self)
        self._closer()
        if spare := self._connector.spare:
            spare.close()

    def leave_parent(self) -> None:
        """Closing the inherited connections would hang up on the parent, so they are set aside."""
        self._closer.detach()
        _inherited.append((self._pool, self._connector))
        self._connector = _Connector(self._url, self._timeout)
        self._start()


_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_inherited: list[object] = []


def _leave_parent() -> None:
    for pool in _pools:
        pool.leave_parent()


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """Each failure here is retried or raised, so the pool's warnings would only be noise on stderr."""
    arguments = record.args if isinstance(record.args, tuple) else ()
    return not any(
        isinstance(value, Connection) or (isinstance(value, str) and value.startswith(_NAME))
        for value in arguments
    )


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)
