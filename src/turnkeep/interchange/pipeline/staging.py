"""Gathers imported sessions into transactions large enough to be fast, and too short to hold anyone up."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from turnkeep.engine.view import Scope
from turnkeep.interchange.pipeline.details import listed_form
from turnkeep.interchange.pipeline.session_state import Accounts
from turnkeep.model.entries import Entry
from turnkeep.storage import catalog, changes, leases
from turnkeep.storage.catalog import NewSession, State
from turnkeep.storage.database import Conflict, Transaction
from turnkeep.storage.log import appending
from turnkeep.storage.log.batch import Batch

_TRANSACTION_BYTES = 2 * 2**20
_TRANSACTION_SESSIONS = 200


class Staged:
    """Entries on their way into one session. `state` is None until the session exists."""

    def __init__(
        self, staging: "Staging", id: str, state: State | None, on_refusal: Callable[[str], None]
    ) -> None:
        self.scope, self.id, self.state, self.on_refusal = staging.scope, id, state, on_refusal
        self._compressor = staging.compressor
        self.new: Callable[[], NewSession] | None = None  # describes a session that is yet to be made
        # Whatever else belongs in the same transaction. It is given the session's log.
        self.also: Callable[[Transaction, int], None] | None = None
        self.batch = Batch(state.head if state else 0, compressor=self._compressor)
        self.size = 0  # of what was added since it was last offered
        self.is_complete = False
        self.is_refused = False

    def add(self, entry: Entry) -> None:
        payload, blobs = self.batch.add(self.scope.storable(entry))
        self.size += len(payload) + (sum(map(len, blobs.values())) if blobs else 0)

    def write(self, tx: Transaction) -> State | None:
        state = self.state
        if not state and self.new:
            state = catalog.state_of(tx, catalog.insert(tx, self.scope.codec, self.new()))
        assert state
        appending.append(tx, self.scope.codec, state, self.batch, live=False)
        if self.also:
            self.also(tx, state.log)
        return None if self.is_complete else catalog.state_of(tx, state.log)

    def clear(self, state: State | None) -> None:
        self.state, self.size, self.new, self.also = state, 0, None, None
        self.batch = Batch(self.batch.head, compressor=self._compressor)

    def refuse(self, reason: str) -> None:
        self.is_refused = True
        self.on_refusal(reason)


class Staging:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._sessions: dict[str, Staged] = {}
        self._size = 0
        self._durable = self._is_unsynced = False
        self.compressor = ThreadPoolExecutor(1, "turnkeep-import")
        self.listed_form = cache(listed_form)
        self.accounts = Accounts(scope)
        self._steps: list[Callable[[Transaction], None]] = []

    def find(self, id: str) -> State | None:
        """The stored state of a session, once whatever is staged for it has been written."""
        if id in self._sessions:
            self.flush()
        return catalog.find(self.scope.db, self.scope.namespace, id)

    def offer(self, staged: Staged) -> None:
        """Have `staged` written, now or with those that follow."""
        self._sessions[staged.id] = staged
        self._size, staged.size = self._size + staged.size, 0
        if staged.is_complete:
            staged.batch.pack()
        # An existing session goes at once, before a writer can resume it.
        is_urgent = staged.state and staged.is_complete
        if is_urgent or self._size >= _TRANSACTION_BYTES or len(self._sessions) >= _TRANSACTION_SESSIONS:
            self.flush()

    def afterwards(self, step: Callable[[Transaction], None]) -> None:
        """Run `step` with the sessions staged so far, and never before them."""
        self._steps.append(step)

    def finish(self) -> None:
        """Write what is left, and sync it to disk along with all that went before."""
        if self._is_unsynced:
            self.afterwards(lambda tx: changes.announce(tx, self.scope.namespace))
        self._durable = True
        self.flush()

    def flush(self) -> None:
        sessions, steps = list(self._sessions.values()), self._steps
        self._sessions, self._steps, self._size = {}, [], 0
        for staged in sessions:
            staged.batch.pack()
            if not staged.state or staged.is_refused:
                continue
            if staged.state.deleted_at:
                staged.refuse(f"session {staged.id!r} is in the trash; restore it, then import again")
            elif leases.is_held(self.scope.db, staged.state):
                staged.refuse(
                    f"{leases.busy(staged.id, staged.state)}".partition(";")[0] + "; import again later"
                )
        try:
            self._write(sessions, steps)
        except Conflict:
            for staged in sessions:
                try:
                    self._write([staged], [])
                except Conflict:
                    staged.refuse(f"session {staged.id!r} was changed during the import; import again")
            self._write([], steps)

    def _write(self, sessions: list[Staged], steps: list[Callable[[Transaction], None]]) -> None:
        def work(tx: Transaction) -> list[State | None]:
            states = [None if staged.is_refused else staged.write(tx) for staged in sessions]
            for step in steps:
                step(tx)
            return states

        if sessions or steps:
            states = self.scope.db.write("import", work, durable=self._durable)
            self._is_unsynced = not self._durable
            for staged, state in zip(sessions, states, strict=True):
                staged.clear(state)
