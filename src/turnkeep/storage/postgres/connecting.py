"""Opens connections, says why that failed, and asks the server about one that has fallen silent."""

from typing import Any

import psycopg

from turnkeep.model.errors import StorageError
from turnkeep.storage.failures import failure
from turnkeep.storage.postgres.url import PostgresUrl
from turnkeep.storage.postgres.wire import Connection, ServerError

_SERVER_IS_FULL = ("too many", "connection slots", "no more connections")
# One that waits for its client is waiting for bytes that were lost, and its locks must go with it.
_BACKENDS = (
    "SELECT CASE WHEN state LIKE 'idle in%' OR wait_event_type = 'Client' AND state = 'active'"
    " THEN pg_terminate_backend(pid) IS NULL ELSE state <> 'idle' END FROM pg_stat_activity"
    " WHERE starts_with(query, '{tag}') OR state = 'disabled' AND pid = {pid}"
)


class Connector:
    def __init__(self, url: PostgresUrl, timeout: float) -> None:
        self._url, self._timeout = url, max(2, round(timeout))

    def connect(self, **overrides: Any) -> Connection:
        options: dict[str, Any] = {
            "connect_timeout": self._timeout,
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 4,
            "tcp_user_timeout": 30_000,
            "fallback_application_name": "turnkeep",
            **self._url.parameters,
            "client_encoding": "UTF8",
            **overrides,
        }
        try:
            connection = Connection.connect(autocommit=True, **options)
        except (psycopg.Error, UnicodeError) as error:
            code, cause = _code_of_refusal(str(error)), self._url.scrubbed(str(error))
        else:
            return self._checked(connection)
        # Raised out here, since psycopg's own error holds on to the connection's parameters.
        raise failure(code, self._url.label, cause)

    def _checked(self, connection: Connection) -> Connection:
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise StorageError(
                f"{self._url.label}: the encoding {encoding} cannot hold all text;"
                " use a database made with UTF8",
                code="open_failed",
            )
        return connection

    def is_at_work(self, silent: Connection) -> bool:
        """Tells a slow statement from a hung server, or from a connection that leads nowhere any more."""
        info = silent.info
        sql = _BACKENDS.format(tag=silent.tag.decode(), pid=info.backend_pid)
        try:
            probe = self.connect(host=info.host, hostaddr=info.hostaddr, port=info.port)
            try:
                return (True,) in probe.exchange(sql.encode(), self._timeout)
            finally:
                probe.close()
        except (StorageError, ServerError) as error:
            return is_full(error)


def is_full(refusal: Exception) -> bool:
    return any(words in str(refusal) for words in _SERVER_IS_FULL)


def _code_of_refusal(text: str) -> str:
    """libpq gives no SQLSTATE for a failed connection."""
    if any(words in text for words in ("password", "authentication", 'role "', "pg_hba", "no such user")):
        return "connection_failed" if "too many" in text else "authentication_failed"
    return "permission_denied" if "permission denied for" in text else "connection_failed"
