"""Commits to one session's log, behind a fence, and keeps memory equal to what was committed."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from turnkeep.engine.loaded import Loaded
from turnkeep.engine.metering import Meter
from turnkeep.engine.recent import Closed
from turnkeep.engine.view import LAST_REQUEST, Commit, Scope, View, noted
from turnkeep.engine.writing import held_calls, leftovers
from turnkeep.engine.writing.fence import Fence, Leased
from turnkeep.engine.writing.overtaking import Moved, check_still_fit
from turnkeep.engine.writing.preparing import prepare, stamp, unstamp
from turnkeep.engine.writing.underway import Underway
from turnkeep.history.turns import carries_turn_on
from turnkeep.model.entries import Entry, now_ms
from turnkeep.model.errors import (
    InvalidState,
    LeaseLost,
    OutcomeUnknown,
    SessionNotFound,
    Stopped,
    StorageError,
)
from turnkeep.model.messages import Message
from turnkeep.model.turn import TURN_NOTE
from turnkeep.providers import SentRequest
from turnkeep.storage import leases
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Conflict, Source, Transaction
from turnkeep.storage.log import appending, streams
from turnkeep.storage.log.batch import is_full

T = TypeVar("T")
Step = Callable[[Transaction], object]


class Writer(View):
    def __init__(
        self,
        scope: Scope,
        id: str,
        state: State,
        fence: Fence | None = None,
        *,
        raise_on_unknown: bool = False,
    ) -> None:
        super().__init__(scope, id, state)
        self.raise_on_unknown = raise_on_unknown
        self.nonce = os.urandom(6).hex()
        self.meter = Meter()
        self.underway = Underway(self.meter, self.trace)
        self.loose_bytes = 0  # of the rows that are yet to be packed
        self.was_recalled = False
        self._fence = fence or Leased(scope.db, id, state.token)
        self._in_doubt = False

    # The fence.

    @property
    def holds_lease(self) -> bool:
        return self._fence.is_held

    @property
    def closed(self) -> bool:
        return self._fence.has_ended

    def check_lease(self) -> None:
        try:
            self._fence.check(self.state)
        except LeaseLost:
            if self.trace:
                self.trace.lease_lost()
            raise

    def end(self) -> None:
        self._fence.end()
        if self.trace:
            self.trace.closed()

    def is_held(self) -> bool:
        return self.holds_lease or super().is_held()

    def is_running(self, key: str) -> bool:
        return key in self.underway.calls if self.holds_lease else super().is_running(key)

    def unfinished_reply(self) -> Message | None:
        return None if self.holds_lease else super().unfinished_reply()

    # Memory.

    def recall(self, closed: Closed) -> None:
        self.loose_bytes, self.was_recalled = closed.loose_bytes, True
        self._loaded = closed.caught_up(self.log, self.state) or self._loaded

    def memory(self) -> Loaded | None:
        """What is loaded, if a later writer could check it."""
        loaded = self._loaded
        if self._in_doubt or self.damage or self.log.damage:
            return None
        if not (loaded.conversation and loaded.last_entry) or loaded.wrote_at_revision != self.state.revision:
            return None
        return replace(loaded, notes=loaded.notes.copy())

    def distrust_memory(self) -> None:
        """Have the next step read the session again, and settle what it finds."""
        self._in_doubt = True
        self.forget()

    def last_sent(self, source: Source | None = None) -> SentRequest | None:
        return (self.holds_lease and self._loaded.last_sent) or super().last_sent(source)

    def sync(self) -> None:
        if self._fence.must_look(self._in_doubt):
            self.refresh()

    def look(self) -> None:
        if self._fence.must_look(self._in_doubt) or self.state.status not in ("idle", "stopped"):
            self.refresh()

    def refresh(self) -> None:
        state = self.stored_state()
        self._fence.compare(state)  # first: if `adopt` fails, it must not write on under a rival's token
        self.adopt(state)
        in_doubt = self._in_doubt
        try:
            self._in_doubt = False
            if in_doubt and self.holds_lease:
                self.confirm()
            is_unsettled = in_doubt or self.state.streaming or self.state.stopping
            if is_unsettled and self.holds_lease and not self.underway.has_reply:
                self.settle()
        except BaseException:
            self._in_doubt = self._in_doubt or in_doubt
            raise

    def stored_state(self) -> State:
        """It also raises if the database has undone what this writer was told it had stored."""
        with self.lock:
            try:
                state = super().stored_state()
            except SessionNotFound:
                self._fence.compare(None)
                raise
            if self.holds_lease and state.epoch != self.state.epoch:
                self._fence.compare(state)
                self.check_lease()
            if self.holds_lease and state.token == self._fence.token and state.head < self.state.head:
                self.distrust_memory()
                self.adopt(state)
                raise StorageError(
                    f"the database has lost the last writes to session {self.id!r}; try the step again",
                    code="rolled_back",
                )
            return state

    def adopt(self, state: State) -> None:
        if state.revision != self.state.revision:
            from turnkeep.engine.write_filter import with_notices

            self.codec.filter = with_notices(self.codec, self.db, state.log)
        super().adopt(state)

    # What may be written now.

    def _stop_note(self) -> list[Entry]:
        return [noted(TURN_NOTE, self.ending(), now_ms())] if self.state.stopping else []

    def heed_stop(self) -> None:
        """Put a stop that has been asked for in the log, and end the reply in progress."""
        while self.state.stopping:
            if self.underway.has_reply:
                self.underway.interrupt_reply()
            else:
                with suppress(Moved):
                    self._append("stop", self._stop_note(), None)

    def stopped(self) -> Stopped:
        return Stopped(f"the turn of session {self.id!r} has been stopped; add a prompt, or call retry()")

    def check_idle(self) -> None:
        """Refuse a step that would land before the reply in progress."""
        self.sync()
        self.check_lease()
        if self.underway.has_reply:
            raise InvalidState(
                "a reply is being recorded; let its `with` block end, or queue input with session.inputs",
                code="reply_in_progress",
            )
        self.heed_stop()

    def check_may_move_on(self, answered: Sequence[str] = ()) -> None:
        """`check_idle`, and with on_unknown="raise" refuse to pass an unknown call by."""
        self.check_idle()
        if self.raise_on_unknown:
            for call in self.conversation().open_calls.values():
                if call.status == "unknown" and call.key not in answered:
                    raise OutcomeUnknown(
                        f"call {call.key} to {call.name!r} may or may not have taken effect;"
                        " settle it with finish_tool, or with run_tool(rerun=True)"
                    )

    # Commits.

    def commit(
        self,
        name: str,
        entries: Sequence[Entry],
        also: Step | None = None,
        *,
        durable: bool = True,
        opens_reply: bool = False,
        ends_reply: bool = False,
    ) -> list[Entry]:
        """Append `entries` and run `also`, in one fenced transaction. Returns the entries as stored.

        A stop or a decision may get in first. If the entries depend on that, this raises `Overtaken`.
        With `ends_reply` they take the place of the saved deltas.
        """
        with self.lock:
            self.sync()
            self.check_lease()
            head = self.state.head
            while True:
                self.heed_stop()
                if (opens_reply or carries_turn_on(entries)) and self.logged_status() == "stopped":
                    raise self.stopped()
                if self.state.head != head:
                    check_still_fit(self, entries)
                held = held_calls.in_the_way(self, entries)
                is_replying = opens_reply or (self.underway.has_reply and not ends_reply)
                try:
                    stored = self._append(
                        name, entries, also, durable=durable, is_replying=is_replying, ends_reply=ends_reply
                    )
                except Moved:
                    continue
                if held:
                    held_calls.warn_of_skipped(self.id, held)
                return stored

    def commit_request(
        self, entries: Sequence[Entry], sent: SentRequest, also: Step | None, durable: bool
    ) -> None:
        """`commit`, with `sent` as the request that the next one is compared with."""
        self._loaded.last_sent, revision = None, self.state.revision
        record = self.records(LAST_REQUEST, SentRequest)
        also = steps(lambda tx: record.put(tx, "", sent), also)
        self.commit("request", entries, also, durable=durable, opens_reply=True)
        if revision == self.state.revision and not self.codec.filter:
            self._loaded.last_sent = sent

    def commit_stream(
        self, name: str, entries: Sequence[Entry], also: Step | None, nonce: str = ""
    ) -> list[Entry]:
        """Have `entries` replace the saved deltas. If a stop came first, the reply ends as stopped."""
        with self.lock:
            self.sync()
            self.check_lease()
            while True:
                stop = self._stop_note()
                for entry in entries if stop else ():
                    if isinstance(entry, Message):
                        entry.stopped, entry.interrupted = True, False
                with suppress(Moved):
                    return self._append(name, [*entries, *stop], also, ends_reply=True, nonce=nonce)[
                        : len(entries)
                    ]

    def settle(self) -> None:
        """Write down what an earlier writer, or a failed write, left unfinished."""
        self._loaded.conversation = conversation = self.load(self.state)
        if left := leftovers.find(self, conversation, self.meter):
            self.commit_stream("recover", left.entries, steps(*left.measured), left.nonce)

    def confirm(self) -> None:
        """Before a write is acknowledged because it was found: a synchronous standby may still lack it."""
        if self.db.is_server:
            self.write("confirm", lambda tx: None)

    def _append(
        self,
        name: str,
        entries: Sequence[Entry],
        also: Step | None,
        *,
        durable: bool = True,
        is_replying: bool = False,
        ends_reply: bool = False,
        nonce: str = "",
    ) -> list[Entry]:
        stamped = stamp(self, entries, nonce or self.nonce)
        new, old, began = prepare(self, entries), self.state, time.perf_counter()

        def work(tx: Transaction) -> State:
            nonlocal new
            if new.filter is not self.codec.filter:  # a redaction failed the first attempt
                new = prepare(self, entries)
            batch = new.batch
            batch.status = "unfinished" if is_replying else batch.status_after(self._loaded.conversation)
            state = appending.append(tx, self.codec, self.state, batch, live=True)
            if ends_reply:
                streams.clear(tx, state.log)
                state.streaming = 0
            if also is not None:
                also(tx)
            if self._should_seal(old.head, state):
                state.sealed = appending.seal(tx, self.codec, state.log, state.sealed)
            return state

        try:
            state = self._write(name, work, durable)
        except Moved:
            unstamp(stamped)
            raise
        self._in_doubt = True  # until memory has caught up, in case Ctrl-C lands here
        self.state = state
        self.loose_bytes = 0 if state.sealed > old.sealed else self.loose_bytes + new.row_bytes
        self._loaded.take_in(old.head + 1, new.stored, new.row_bytes + new.blob_bytes, state.revision)
        self._in_doubt = False
        self.announce(name, new.stored, began)
        return new.stored

    def announce(self, name: str, stored: Sequence[Entry], began: float) -> None:
        for observer in self.scope.observers:
            observer(Commit(self, name, stored, time.perf_counter() - began))

    def _should_seal(self, old_head: int, state: State) -> bool:
        if (every := self._fence.seal_every) and old_head // every < state.head // every:
            return True
        return is_full(state.head - state.sealed, self.loose_bytes)

    def write(self, name: str, work: Callable[[Transaction], T], *, durable: bool = True) -> T:
        """A fenced transaction that adds nothing to the log."""

        def fenced(tx: Transaction) -> T:
            leases.fence(tx, self.state)
            return work(tx)

        with self.lock:
            self.sync()
            self.check_lease()
            began = time.perf_counter()
            while True:
                with suppress(Moved):
                    result = self._write(name, fenced, durable)
                    self.announce(name, (), began)
                    return result

    def _write(self, name: str, work: Callable[[Transaction], T], durable: bool) -> T:
        while True:
            try:
                return self.scope.db.write(name, work, durable=durable)
            except Conflict:
                if not (self.holds_lease and self._caught_up_with_redaction()):
                    raise
            except BaseException as error:
                # An interrupt or a lost connection can come after the commit.
                if not isinstance(error, Exception) or getattr(error, "code", "") == "commit_unknown":
                    self.distrust_memory()
                raise

    def _caught_up_with_redaction(self) -> bool:
        """After a failed requirement: whether it was the fence, and the write may be tried again."""
        state = None
        with suppress(SessionNotFound):
            state = self.stored_state()
        self._fence.compare(state)
        self.check_lease()
        assert state is not None
        changed = state.revision != self.state.revision
        has_moved = (state.head, state.stopping) != (self.state.head, self.state.stopping)
        self.adopt(state)
        if has_moved:
            raise Moved
        return changed


def steps(*each: Step | None) -> Step:
    def run(tx: Transaction) -> None:
        for step in filter(None, each):
            step(tx)

    return run
