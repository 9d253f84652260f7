"""Commits to one session's log, behind a fence, and keeps memory equal to what was committed."""

import os
import time
from collections.abc import Callable, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import TypeVar, cast

from turnkeep.engine.fence import Fence, Leased
from turnkeep.engine.metering import Meter
from turnkeep.engine.overtaking import Moved, check_still_fit, unstamp
from turnkeep.engine.recent import Closed
from turnkeep.engine.view import LAST_REQUEST, Commit, Scope, View, noted
from turnkeep.history.pairing import Pairing
from turnkeep.history.turns import carries_turn_on, opens_round
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Jump, Note, Sent, message_id, now_ms
from turnkeep.model.errors import (
    InvalidState,
    LeaseLost,
    OutcomeUnknown,
    SessionNotFound,
    Stopped,
    StorageError,
)
from turnkeep.model.messages import Message, ToolCall, ToolResult
from turnkeep.model.sizes import in_fragments
from turnkeep.model.turn import TURN_NOTE
from turnkeep.providers import SentRequest
from turnkeep.storage import leases
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import NOTICE, decode_own
from turnkeep.storage.database import Conflict, Source, Transaction
from turnkeep.storage.failures import failure
from turnkeep.storage.log import appending, streams
from turnkeep.storage.log.batch import Batch, is_full

T = TypeVar("T")
Step = Callable[[Transaction], object]

# A session that is resumed turn after turn would pack its last segment again at each close.
_SEAL_RECALLED_BYTES = 32 * 1024
_UNTRACED = nullcontext()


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
        self.meter = Meter()
        self._fence = fence or Leased(scope.db, id, state.token)
        self._running: set[str] = set()
        self._interrupt_reply: Callable[[], None] | None = None
        self._for_later: dict[str, Callable[[Transaction], None]] = {}
        self._at_close: dict[str, Callable[[], None]] = {}
        self.nonce = os.urandom(6).hex()
        self._in_doubt = False
        self._loose_bytes = 0
        self._seal_at_close = appending.WORTH_SEALING_BYTES
        self._sent: SentRequest | None = None
        # An entry written at this revision shows that a database which holds it has had those redactions.
        self._wrote_at_revision = 0

    def recall(self) -> None:
        """Start from what the store remembers of the session, as far as the database bears it out."""
        recent = self.scope.recent
        if not (closed := recent and recent.take(self.scope.namespace, self.state.log)):
            return
        self._loose_bytes, self._seal_at_close = closed.loose_bytes, _SEAL_RECALLED_BYTES
        before = self.log.bytes_read
        if (news := closed.news(self.log, self.state)) is None:
            return
        closed.conversation.apply(closed.state.head + 1, news)
        self._conversation, self._wrote_at_revision = closed.conversation, self.state.revision
        self._last_entry, self._stored_bytes = closed.last_entry, closed.stored_bytes
        if news:
            self._last_entry = news[-1]
            self._stored_bytes += self.log.bytes_read - before
        else:
            self._notes, self._sent = closed.notes, closed.last_sent

    def _memory(self) -> Closed | None:
        """What is loaded, if a later writer could check it."""
        is_sound = not (self._in_doubt or self.damage or self.log.damage)
        if not (is_sound and self._conversation and self._last_entry):
            return None
        if self._wrote_at_revision != self.state.revision:
            return None
        return Closed(
            codec=self.codec,
            state=self.state,
            conversation=self._conversation,
            last_entry=self._last_entry,
            stored_bytes=self._stored_bytes,
            notes=self._notes.copy(),
            last_sent=self._sent,
            loose_bytes=self._loose_bytes,
        )

    def forget(self) -> None:
        super().forget()
        self._sent = None

    def last_sent(self, source: Source | None = None) -> SentRequest | None:
        return (self.holds_lease and self._sent) or super().last_sent(source)

    def commit_request(
        self, entries: Sequence[Entry], sent: SentRequest, also: Step | None, durable: bool
    ) -> None:
        """`commit`, with `sent` as the request that the next one is compared with."""
        self._sent, revision = None, self.state.revision
        record = self.records(LAST_REQUEST, SentRequest)
        self.commit(
            "request",
            entries,
            steps(lambda tx: record.put(tx, "", sent), also),
            durable=durable,
            opens_reply=True,
        )
        if revision == self.state.revision and not self.codec.filter:
            self._sent = sent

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

    def sync(self) -> None:
        if self._fence.must_look(self._in_doubt):
            self.refresh()

    def look(self) -> None:
        if self._fence.must_look(self._in_doubt) or self.state.status not in ("idle", "stopped"):
            self.refresh()

    def refresh(self) -> None:
        state = self.stored_state()
        self.adopt(state)
        self._fence.compare(state)
        in_doubt = self._in_doubt
        try:
            self._in_doubt = False
            if in_doubt and self.holds_lease:
                self.confirm()
            is_unsettled = in_doubt or self.state.streaming or self.state.stopping
            if is_unsettled and self.holds_lease and not self._interrupt_reply:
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

    def confirm(self) -> None:
        """Before a write is acknowledged because it was found: a synchronous standby may still lack it."""
        if self.db.is_server:
            self.write("confirm", lambda tx: None)

    def adopt(self, state: State) -> None:
        if state.revision != self.state.revision:
            from turnkeep.engine.write_filter import with_notices

            self.codec.filter = with_notices(self.codec, self.db, state.log)
        super().adopt(state)

    @property
    def running(self) -> Set[str]:
        """The keys of the calls that this writer started and has not finished."""
        return self._running

    def call_began(self, key: str) -> None:
        self.meter.tool_begins(key)
        self._running.add(key)

    def call_ended(self, key: str) -> None:
        self._running.discard(key)
        if self.trace:
            self.trace.tool_ended(key)

    def inside_tool(self, key: str) -> AbstractContextManager[object]:
        return self.trace.inside_tool(key) if self.trace else _UNTRACED

    def reply_began(self, interrupt: Callable[[], None]) -> None:
        """Until `reply_ended`, nothing else may be said, and closing calls `interrupt`."""
        self._interrupt_reply = interrupt

    def reply_ended(self) -> None:
        self._interrupt_reply = None

    def keep_for_later(self, name: str, save: Callable[[Transaction], None]) -> None:
        self._for_later[name] = save

    def before_close(self, name: str, save: Callable[[], None] | None) -> None:
        """Have closing save what is still waiting in memory. None withdraws it."""
        if save is None:
            self._at_close.pop(name, None)
        else:
            self._at_close[name] = save

    def is_held(self) -> bool:
        return self.holds_lease or super().is_held()

    def is_running(self, key: str) -> bool:
        return key in self._running if self.holds_lease else super().is_running(key)

    def unfinished_reply(self) -> Message | None:
        return None if self.holds_lease else super().unfinished_reply()

    def settle(self) -> None:
        """Write down what an earlier writer, or a failed write, left unfinished."""
        self._conversation = self.load(self.state)
        abandoned = self.mark_abandoned(self._conversation)
        entries: list[Entry] = [CallUpdate(call.key, "unknown", now_ms()) for call in abandoned]
        reply, nonce = None, ""
        if self.state.streaming:
            draft, damaged_rows = streams.load(self.db, self.codec, self.state.log)
            nonce = draft.nonce
            if (reply := draft.message()).parts:
                if damaged_rows:
                    reply.metadata = {"damaged_deltas": damaged_rows}
                entries += in_fragments(reply)
                reply = cast(Message, entries[-1])
        request = self.meter.request_recovered(self, reply)
        is_stale = self.state.status != self._conversation.status
        if entries or self.state.streaming or request or self.state.stopping or is_stale:
            tools = self.meter.tools_end(self, abandoned, "interrupted")
            self.commit_stream("recover", entries, steps(request, tools), nonce)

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
                clear = steps(lambda tx: streams.clear(tx, self.state.log), also)
                with suppress(Moved):
                    stored = self._append(name, [*entries, *stop], clear, nonce=nonce)
                    self.state.streaming = 0
                    return stored[: len(entries)]

    def _stop_note(self) -> list[Entry]:
        return [noted(TURN_NOTE, self.ending(), now_ms())] if self.state.stopping else []

    def heed_stop(self) -> None:
        """Put a stop that has been asked for in the log, and end the reply in progress."""
        while self.state.stopping:
            if self._interrupt_reply:
                self._interrupt_reply()
            else:
                with suppress(Moved):
                    self._append("stop", self._stop_note(), None)

    def stopped(self) -> Stopped:
        return Stopped(f"the turn of session {self.id!r} has been stopped; add a prompt, or call retry()")

    def check_idle(self) -> None:
        """Refuse a step that would land before the reply in progress."""
        self.sync()
        self.check_lease()
        if self._interrupt_reply:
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

    def stamp(self, entries: Sequence[Entry], nonce: str = "") -> list[Message]:
        """Give each message that has no id one, and a time, and tie its results to calls. Returns those."""
        pairing, stamped = None, []
        for number, entry in enumerate(entries, self.state.head + 1):
            message = entry.summary if isinstance(entry, Boundary) else entry
            if not isinstance(message, Message) or message.id:
                continue
            message.time_ms = message.time_ms or now_ms()
            if pairing is None:
                pairing = self.conversation().pairing() if _has_loose_results(entries) else Pairing()
            pairing.link(message, message_id(number, nonce or self.nonce))
            stamped.append(message)
            for part in message.parts:
                if isinstance(part, ToolResult) and self._conversation is not None:
                    part.late = part.late or self._conversation.is_late(part.call_key)
        return stamped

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
            if ends_reply:
                also = steps(lambda tx: streams.clear(tx, self.state.log), also)
            while True:
                self.heed_stop()
                if (opens_reply or carries_turn_on(entries)) and self.logged_status() == "stopped":
                    raise self.stopped()
                if self.state.head != head:
                    check_still_fit(self, entries)
                voided = self._held_calls(entries)
                is_replying = opens_reply or (self._interrupt_reply is not None and not ends_reply)
                try:
                    stored = self._append(name, entries, also, durable=durable, is_replying=is_replying)
                except Moved:
                    continue
                if ends_reply:
                    self.state.streaming = 0
                if voided:
                    _warn_of(self.id, [call for call in voided if call.status == "skipped"])
                return stored

    def _held_calls(self, entries: Sequence[Entry]) -> list[ToolCall]:
        """Those that `entries` may move on past."""
        may_hold = self._conversation.open_calls if self._conversation else self.state.status == "waiting"
        if not (may_hold and any(type(entry) is Sent or opens_round(entry) for entry in entries)):
            return []
        return [call for call in self.conversation().open_calls.values() if call.status == "waiting"]

    def _append(
        self,
        name: str,
        entries: Sequence[Entry],
        also: Step | None,
        *,
        durable: bool = True,
        is_replying: bool = False,
        nonce: str = "",
    ) -> list[Entry]:
        stamped = self.stamp(entries, nonce)
        filter, (batch, stored, size) = self.codec.filter, self._prepared(entries)
        old, began = self.state, time.perf_counter()

        def work(tx: Transaction) -> State:
            nonlocal filter, batch, stored, size
            if filter is not self.codec.filter:  # a redaction failed the first attempt
                filter, (batch, stored, size) = self.codec.filter, self._prepared(entries)
            batch.status = "unfinished" if is_replying else batch.status_after(self._conversation)
            state = appending.append(tx, self.codec, self.state, batch, live=True)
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
        self._loose_bytes = 0 if state.sealed > old.sealed else self._loose_bytes + size
        self._stored_bytes += size
        self._remember(old.head + 1, stored)
        self._in_doubt = False
        self.announce(name, stored, began)
        return stored

    def announce(self, name: str, stored: Sequence[Entry], began: float) -> None:
        for observer in self.scope.observers:
            observer(Commit(self, name, stored, time.perf_counter() - began))

    def _should_seal(self, old_head: int, state: State) -> bool:
        if (every := self._fence.seal_every) and old_head // every < state.head // every:
            return True
        return is_full(state.head - state.sealed, self._loose_bytes)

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

    def distrust_memory(self) -> None:
        """Have the next step read the session again, and settle what it finds."""
        self._in_doubt = True
        self.forget()

    def _prepared(self, entries: Sequence[Entry]) -> tuple[Batch, list[Entry], int]:
        """The rows, what they decode to, and their size. Memory never holds the caller's objects."""
        batch = Batch(self.state.head)
        try:
            stored, size = [], 0
            for entry in entries:
                encoded = batch.add(self.scope.storable(entry, self.codec.filter))
                stored.append(decode_own(encoded))
                size += len(encoded.payload)
                if encoded.blobs:
                    self._stored_bytes += sum(map(len, encoded.blobs.values()))
            batch.pack()
            return batch, stored, size
        except MemoryError as error:
            raise failure("out_of_memory", self.db.label, "this is too large to store now") from error

    def _remember(self, first: int, entries: Sequence[Entry]) -> None:
        if entries:
            self._last_entry, self._wrote_at_revision = entries[-1], self.state.revision
        for entry in entries:
            if isinstance(entry, Jump | Boundary):
                self.forget()
                return
            if isinstance(entry, Note):
                self._notes.pop(entry.name, None)
        if self._conversation is not None:
            self._conversation.apply(first, entries)

    def close(self) -> None:
        with self.lock:
            try:
                with suppress(LeaseLost, SessionNotFound, Conflict):  # there is nothing left to give up
                    if self.holds_lease:
                        with ExitStack() as stack:  # the lease is released even if a last save fails
                            for action in (self._release, *self._at_close.values()):
                                stack.callback(action)
            finally:
                self._fence.end()
                if self.trace:
                    self.trace.closed()

    def _release(self) -> None:
        self.sync()  # the next holder must not find a commit that is still in doubt
        if self._interrupt_reply:
            self._interrupt_reply()
        self.heed_stop()
        if keys := sorted(self._running):
            calls = filter(None, map(self.conversation().calls.get, keys))
            measured = self.meter.tools_end(self, calls, "interrupted")
            self.commit("tool", [CallUpdate(key, "unknown", now_ms()) for key in keys], measured)

        recent = self.scope.recent
        memory = self._memory() if recent and recent.limit else None
        seals = self._loose_bytes >= (self._seal_at_close if memory else appending.WORTH_SEALING_BYTES)

        def release(tx: Transaction) -> int:
            leases.release(tx, self.state.log, self._fence.token)
            self.records(NOTICE, object).clear(tx)
            for save in self._for_later.values():
                save(tx)
            if seals:
                return appending.seal(tx, self.codec, self.state.log, self.state.sealed)
            return self.state.sealed

        try:
            self.state.sealed = self.scope.db.write("release", release, durable=False)
        except StorageError as error:
            if error.code != "store_moved":  # there the lease ends with its lock, and nothing is lost
                raise
            return
        if recent and memory:
            self.forget()  # it is the next writer's to change
            memory.loose_bytes = 0 if seals else memory.loose_bytes
            recent.keep(memory)


def _warn_of(id: str, voided: Sequence[ToolCall]) -> None:
    for call in voided:
        import logging

        logging.getLogger("turnkeep").warning(
            "session %r moved on past the held call %s to %r, which can no longer be approved;"
            " loop on `session.status` to wait for the decision",
            *(id, call.key, call.name),
        )


def steps(*each: Step | None) -> Step:
    def run(tx: Transaction) -> None:
        for step in filter(None, each):
            step(tx)

    return run


def _has_loose_results(entries: Sequence[Entry]) -> bool:
    return any(
        isinstance(part, ToolResult) and not part.call_key
        for entry in entries
        if isinstance(entry, Message)
        for part in entry.parts
    )
