"""A store's memory of the sessions that it closed last, for a worker that resumes them turn after turn."""

import os
import threading
from contextlib import suppress

from msgspec import Struct

from turnkeep.engine.loaded import Loaded
from turnkeep.model.entries import Entry
from turnkeep.model.errors import StorageError
from turnkeep.model.locks import new_lock
from turnkeep.model.messages import Message
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Conflict, Database
from turnkeep.storage.log import appending
from turnkeep.storage.log.reading import Log

DEFAULT_BYTES = 64 * 2**20
# Python's objects for a session and for each message, and the copies of a stored byte that a request makes.
_SESSION_BYTES, _MESSAGE_BYTES, _COPIES = 14_000, 1500, 2


class Closed(Struct):
    """What a writer had loaded when it gave up its lease."""

    codec: Codec
    state: State
    loaded: Loaded
    loose_bytes: int  # of the rows that are yet to be packed

    @property
    def size(self) -> int:
        messages = self.loaded.conversation.messages if self.loaded.conversation else ()
        return _SESSION_BYTES + _MESSAGE_BYTES * len(messages) + _COPIES * self.loaded.stored_bytes

    def caught_up(self, log: Log, now: State) -> Loaded | None:
        """With what has been added since, if the database bears it out."""
        before = log.bytes_read
        if (news := self.news(log, now)) is None:
            return None
        loaded = self.loaded
        if news:
            loaded.take_in(self.state.head + 1, news, log.bytes_read - before, now.revision)
            loaded.last_sent, loaded.notes = None, {}  # a large note is read as a blank, with no name
        return loaded

    def news(self, log: Log, now: State) -> list[Entry] | None:
        """The entries added since. None unless the database still holds all that is remembered.

        Equal numbers prove nothing: after a failover or a restore, others write the lost ones anew. But a
        database that has one write has all before it. So either the row shows this very close, or the last
        remembered entry is read too, whose random id or time is that of one write.
        """
        then = self.state
        if _lineage(then) != _lineage(now) or now.head < then.head:
            return None
        if (now.closed_by, now.head) == (then.token, then.head):
            return []
        [(_, [found, *news])] = log.read([(then.head, now.head)])
        last = self.loaded.last_entry
        if isinstance(last, Message) and isinstance(found, Message):  # a call's status changes in memory
            is_same = (found.id, found.time_ms) == (last.id, last.time_ms)
        else:
            is_same = found == last and found.time_ms > 0
        return news if is_same and not log.damage else None


def _lineage(state: State) -> tuple[bytes | int, ...]:
    return state.uid, state.epoch, state.revision, state.last_jump, state.context_start


class Recent:
    """At most `limit` bytes of sessions, of all namespaces. The one closed longest ago goes first."""

    def __init__(self, db: Database, limit: int) -> None:
        self.limit = limit
        self._db = db
        self._begin()

    def _begin(self) -> None:
        self._sessions: dict[tuple[str, int], tuple[Closed, int]] = {}
        self._bytes = 0
        self._lock = new_lock()
        self._pid = os.getpid()

    def _locked(self) -> "threading.Lock":
        if self._pid != os.getpid():  # another thread may have been in the midst of a change
            self._begin()
        return self._lock

    def take(self, namespace: str, log: int) -> Closed | None:
        """It is the taker's alone from now on."""
        with self._locked():
            return self._remove((namespace, log))

    def keep(self, closed: Closed) -> None:
        key, size, leaving = (closed.codec.namespace, closed.state.log), closed.size, []
        with self._locked():
            self._remove(key)
            if size > self.limit:
                leaving.append(closed)
            else:
                self._bytes += size
                self._sessions[key] = closed, size
            while self._bytes > self.limit and self._sessions:
                leaving += filter(None, [self._remove(next(iter(self._sessions)))])
        self._pack(leaving)

    def _remove(self, key: tuple[str, int]) -> Closed | None:
        closed, size = self._sessions.pop(key, (None, 0))
        self._bytes = self._bytes - size if self._sessions else 0
        return closed

    def forget(self, namespace: str) -> None:
        with self._locked():
            leaving = [self._remove(key) for key in list(self._sessions) if key[0] == namespace]
        self._pack(list(filter(None, leaving)))

    def close(self) -> None:
        with self._locked():
            leaving = [closed for closed, _ in self._sessions.values()]
            self._sessions, self._bytes, self.limit = {}, 0, 0
        self._pack(leaving)

    def _pack(self, leaving: list[Closed]) -> None:
        """Do the packing that their writers put off. It only saves space, so it may fail."""
        with suppress(StorageError):
            for closed in leaving:
                if closed.loose_bytes >= appending.WORTH_SEALING_BYTES:
                    with suppress(Conflict):
                        appending.seal_if_idle(self._db, closed.codec, closed.state)
