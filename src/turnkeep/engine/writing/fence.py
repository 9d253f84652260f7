"""What entitles a writer to write: a lease, or as a guest, that nobody has one."""

import os

from turnkeep.model.errors import InvalidState, LeaseLost
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Conflict, Database


class Leased:
    """The token in the session's row. While it stands, the writer knows the log without asking."""

    seal_every = 0  # it packs its last rows when it closes

    def __init__(self, db: Database, id: str, token: int) -> None:
        self.token, self._db, self._id = token, db, id
        self._pid = os.getpid()
        self._lost = self.has_ended = False

    @property
    def is_held(self) -> bool:
        return not (self.has_ended or self._lost) and self._pid == os.getpid()

    def check(self, state: State) -> None:
        if self.is_held:
            return
        if self._lost:
            raise LeaseLost(f"another writer has taken session {self._id!r} over; resume it to write again")
        if self.has_ended:
            raise InvalidState(f"session {self._id!r} is closed; resume it to write again", code="closed")
        raise InvalidState(
            f"session {self._id!r} belongs to the parent of this forked process; resume one of its own",
            code="forked_process",
        )

    def must_look(self, in_doubt: bool) -> bool:
        return in_doubt or not self.is_held

    def compare(self, state: State | None) -> None:
        """Take note if the row, as just read, is no longer under this lease."""
        if (state is None or state.token != self.token) and not self.has_ended:
            self._lost = True
            self._db.holders.drop(self.token)

    def end(self) -> None:
        self.has_ended = True
        if self._pid == os.getpid():
            self._db.holders.drop(self.token)


class Guest:
    """No lease. The writer never asks where the log stands: a write from a stale state is a `Conflict`."""

    seal_every = 128  # it has no close at which to pack its last rows
    token, is_held, has_ended = 0, False, False

    @staticmethod
    def admits(state: State) -> bool:
        return not (state.token or state.streaming or state.archived_at or state.deleted_at)

    def check(self, state: State) -> None:
        if not self.admits(state):
            raise Conflict

    def must_look(self, in_doubt: bool) -> bool:
        return False

    def compare(self, state: State | None) -> None:
        pass

    def end(self) -> None:
        pass


class Bystander(Guest):
    """A guest that may append beside a live writer, for decisions. The writer then takes them in."""

    seal_every = 0

    @staticmethod
    def admits(state: State) -> bool:
        return not (state.archived_at or state.deleted_at)


Fence = Leased | Guest
