"""A writer with no lease. Its fence is that nobody else holds one, and that the log has not moved."""

from collections.abc import Callable
from typing import TypeVar

from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.storage import catalog
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Conflict, Transaction

T = TypeVar("T")

# A guest has no close at which to pack its last rows, so it packs them more often.
_SEAL_EVERY = 128


class Guest(Writer):
    """It never asks the database where the log stands: a write from a stale state raises `Conflict`."""

    @property
    def holds_lease(self) -> bool:
        return False

    @property
    def may_write(self) -> bool:
        state = self.state
        return not (state.token or state.streaming or state.archived_at or state.deleted_at)

    def check_lease(self) -> None:
        if not self.may_write:
            raise Conflict

    def sync(self) -> None:
        pass

    def refresh(self) -> None:
        View.refresh(self)

    def catch_up(self, state: State) -> None:
        self._adopt(state)

    def _should_seal(self, old_head: int, state: State) -> bool:
        return old_head // _SEAL_EVERY < state.head // _SEAL_EVERY or super()._should_seal(old_head, state)

    def _write(self, name: str, work: Callable[[Transaction], T], durable: bool) -> T:
        def noted_for_search(tx: Transaction) -> T:
            result = work(tx)
            catalog.to_be_indexed(tx, self.state.log, self.state.head)  # taking a lease would have done so
            return result

        return self.db.write(name, noted_for_search, durable=durable)
