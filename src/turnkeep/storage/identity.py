"""Keeps a log's number from being trusted alone.

A server that fails over to a lagging replica, or is restored, gives out numbers again: of logs, and of
the entries in a log. A log's `uid` says whose it is. `epoch()` changes when the server may have gone back.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from turnkeep.storage.database import Conflict, Database, Row, Transaction
from turnkeep.storage.failures import failure

T = TypeVar("T")

# Add this, with the namespace, to a search of `sessions` by an id: PostgreSQL's indexes hold only its hash.
SAME_TENANT = "tenant(sessions.namespace) = tenant(?)"
_SAME_EPOCH = "SELECT 1 WHERE epoch() = ?"
_SAME_LOG = "SELECT 1 FROM logs WHERE log = ? AND uid = ? AND epoch() = ?"

Condition = tuple[Any, ...]  # a SELECT that must find a row, and its values


class _Checked:
    """A database whose every read and write first checks a condition, in the same round trip.

    Its last value is an epoch. When it fails, `look` raises, or returns the epoch to try again with.
    """

    def __init__(self, db: Database, condition: Condition, look: Callable[[], int]) -> None:
        self._db, self._condition, self._look = db, condition, look

    def __getattr__(self, name: str) -> Any:
        return getattr(self._db, name)

    def _run(self, through: Callable[[Callable[[Any], T]], T], work: Callable[[Transaction], T]) -> T:
        def checked(tx: Transaction) -> T:
            tx.require(*condition)
            return work(tx)

        while True:
            condition = self._condition
            try:
                return through(checked)
            except Conflict:
                if self._db.query(*condition):
                    raise  # it is the work's own
            self._condition = (*condition[:-1], self._look())

    def reading(self, read: Callable[[Transaction], T]) -> T:
        return self._run(self._db.reading, read)

    def query(self, sql: str, *params: Any) -> list[Row]:
        return self.reading(lambda source: source.query(sql, *params))

    def query_payloads(self, sql: str, *params: Any) -> list[Row]:
        return self.reading(lambda source: source.query_payloads(sql, *params))

    def now(self) -> int:
        return Database.now(cast(Database, self))

    def snapshot(self, read: Callable[[Transaction], T]) -> T:
        return self._run(self._db.snapshot, read)

    def write(self, name: str, work: Callable[[Transaction], T], *, durable: bool = True) -> T:
        return self._run(lambda checked: self._db.write(name, checked, durable=durable), work)

    def write_repeatable(self, name: str, sql: str, *params: Any) -> list[Row]:
        return self.write(name, lambda tx: tx.query(sql, *params), durable=False)


def for_log(db: Database, log: int, uid: bytes, epoch: int, look: Callable[[], int]) -> Database:
    """`db`, for one log. If that is gone or the epoch is over, `look` raises or returns the new epoch."""
    return cast(Database, _Checked(db, (_SAME_LOG, log, uid, epoch), look))


def for_task(db: Database) -> Database:
    """`db`, for a task that carries numbers from one transaction to the next. It ends with the epoch."""
    if not db.is_server:
        return db

    def stop() -> int:
        raise failure("server_restarted", db.label, "the server restarted or failed over during this task")

    return cast(Database, _Checked(db, (_SAME_EPOCH, db.query("SELECT epoch()")[0][0]), stop))


def require_log(tx: Transaction, log: int, uid: bytes, epoch: int) -> None:
    """Fail with `Conflict` unless the log is the one that was read, on a server that has run on since."""
    tx.require(_SAME_LOG, log, uid, epoch)
