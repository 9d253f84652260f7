"""The holder of a session's lease. Every change to the conversation goes through `Writer.commit`."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar

from msgspec.structs import replace

from turnkeep.engine.metering import Meter
from turnkeep.engine.view import Scope, View
from turnkeep.history.pairing import Pairing
from turnkeep.history.transcript import title_from
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Jump, Note, message_id, now_ms
from turnkeep.model.errors import InvalidState, LeaseLost, OutcomeUnknown, StorageError
from turnkeep.model.messages import Message, ToolResult
from turnkeep.storage import catalog, codec, filtering, leases
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Conflict, Transaction
from turnkeep.storage.log import appending, streams
from turnkeep.storage.log.reading import SEGMENT_ENTRIES

T = TypeVar("T")
Step = Callable[[Transaction], object]

# Below this, packing at close would save less than it costs.
_SEAL_AT_CLOSE_BYTES = 1024


class Writer(View):
    def __init__(self, scope: Scope, id: str, state: State, *, raise_on_unknown: bool = False) -> None:
        super().__init__(scope, id, state)
        self.raise_on_unknown = raise_on_unknown
        self.running: set[str] = set()  # keys of the calls that this writer started and has not finished
        self.interrupt_reply: Callable[[], None] | None = None  # set while a reply is being recorded
        self.closed = False
        self.filter = self.db.filter  # a redaction adds to it
        self.meter = Meter()
        self.at_close: dict[str, Callable[[], None]] = {}  # saves what is still waiting in memory
        self.found_file_rewind = False
        self._token = state.token
        self._pid = os.getpid()
        self._nonce = os.urandom(6).hex()
        self._lost = False
        self._in_doubt = False
        self._loose_bytes = 0

    @property
    def holds_lease(self) -> bool:
        return not (self.closed or self._lost) and self._pid == os.getpid()

    def check_lease(self) -> None:
        if self.holds_lease:
            return
        if self._lost:
            raise LeaseLost(f"another writer has taken session {self.id!r} over; resume it to write again")
        if self.closed:
            raise InvalidState(f"session {self.id!r} is closed; resume it to write again", code="closed")
        raise InvalidState(
            f"session {self.id!r} belongs to the parent of this forked process; resume one of its own",
            code="forked_process",
        )

    def sync(self) -> None:
        if self._in_doubt or not self.holds_lease:
            self.refresh()

    def refresh(self) -> None:
        super().refresh()
        in_doubt, self._in_doubt = self._in_doubt, False
        if self.state.token != self._token and not self.closed:
            self._lose()
        elif (in_doubt or self.state.streaming) and self.holds_lease and not self.interrupt_reply:
            self.settle()

    def _adopt(self, state: State) -> None:
        if state.revision != self.state.revision:
            from turnkeep.engine.write_filter import with_notices

            self.filter = with_notices(self.filter, self.db, self.scope.namespace, state.log)
        super()._adopt(state)

    def _lose(self) -> None:
        self._lost = True
        self.db.holders.drop(self._token)

    def is_running(self, key: str) -> bool:
        return key in self.running if self.holds_lease else super().is_running(key)

    def unfinished_reply(self) -> Message | None:
        return None if self.holds_lease else super().unfinished_reply()

    def settle(self) -> None:
        """Write down what an earlier writer, or a failed write, left unfinished."""
        self._conversation = self.load(self.state)
        abandoned = self.mark_abandoned(self._conversation)
        entries: list[Entry] = [CallUpdate(call.key, "unknown", now_ms()) for call in abandoned]
        reply = None
        if self.state.streaming:
            draft, damaged_rows = streams.load(self.db, self.state.log)
            if (reply := draft.message()).parts:
                entries.append(reply)
                if damaged_rows:
                    reply.metadata = {"damaged_deltas": damaged_rows}
        request = self.meter.request_recovered(self, reply)
        if entries or self.state.streaming or request:
            tools = self.meter.tools_end(self, abandoned, "interrupted")
            self.commit(
                "recover", entries, steps(lambda tx: streams.clear(tx, self.state.log), request, tools)
            )
            self.state.streaming = 0

    def check_idle(self) -> None:
        """Refuse a step that would land before the reply in progress."""
        self.sync()
        self.check_lease()
        if self.interrupt_reply:
            raise InvalidState(
                "a reply is being recorded; let its `with` block end, or queue input with session.inputs",
                code="reply_in_progress",
            )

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

    def stamp(self, entries: Sequence[Entry]) -> None:
        """Give each message that has no id one, and a time, and tie its results to calls."""
        pairing = None
        for number, entry in enumerate(entries, self.state.head + 1):
            message = entry.summary if isinstance(entry, Boundary) else entry
            if not isinstance(message, Message) or message.id:
                continue
            message.time_ms = message.time_ms or now_ms()
            if pairing is None:
                pairing = self.conversation().pairing() if _has_loose_results(entries) else Pairing()
            pairing.link(message, message_id(number, self._nonce))
            for part in message.parts:
                if isinstance(part, ToolResult) and self._conversation is not None:
                    part.late = part.late or self._conversation.is_late(part.call_key)

    def commit(
        self, name: str, entries: Sequence[Entry], also: Step | None = None, *, durable: bool = True
    ) -> list[Entry]:
        """Append `entries` and run `also`, in one fenced transaction. Returns the entries as stored."""
        with self.lock:
            self.sync()
            self.check_lease()
            self.stamp(entries)
            filter, (encoded, stored) = self.filter, self._encoded(entries)
            size = sum(len(item.payload) for item in encoded)
            old = self.state

            def work(tx: Transaction) -> State:
                nonlocal filter, encoded, stored
                if filter is not self.filter:  # a redaction failed the first attempt
                    filter, (encoded, stored) = self.filter, self._encoded(entries)
                state = replace(self.state, head=old.head + len(stored))
                touch = any(isinstance(entry, Message | Jump | Boundary) for entry in stored)
                leases.advance(tx, self.state, state.head, touch=touch)
                appending.append(tx, self.scope.namespace, state.log, old.head + 1, stored, encoded)
                if touch:
                    self._describe(tx, state, stored)
                if also is not None:
                    also(tx)
                if self._should_seal(old.head, state):
                    state.sealed = appending.seal(tx, state.log, state.sealed)
                return state

            state = self._write(name, work, durable)
            self._in_doubt = True  # until memory has caught up, in case Ctrl-C lands here
            self.state = state
            self._loose_bytes = 0 if state.sealed > old.sealed else self._loose_bytes + size
            self._remember(old.head + 1, stored)
            self._in_doubt = False
            return stored

    def _should_seal(self, old_head: int, state: State) -> bool:
        return state.head - state.sealed >= SEGMENT_ENTRIES or self._loose_bytes >= appending.SEGMENT_BYTES

    def write(self, name: str, work: Callable[[Transaction], T], *, durable: bool = True) -> T:
        """A fenced transaction that adds nothing to the log."""

        def fenced(tx: Transaction) -> T:
            leases.fence(tx, self.state)
            return work(tx)

        with self.lock:
            self.sync()
            self.check_lease()
            return self._write(name, fenced, durable)

    def _write(self, name: str, work: Callable[[Transaction], T], durable: bool) -> T:
        while True:
            try:
                return self.db.write(name, filtering.with_filter(work, self.filter), durable=durable)
            except Conflict:
                if not self._caught_up_with_redaction():
                    raise
            except BaseException as error:
                # An interrupt or a lost connection can come after the commit.
                if not isinstance(error, Exception) or getattr(error, "code", "") == "commit_unknown":
                    self.distrust_memory()
                raise

    def _caught_up_with_redaction(self) -> bool:
        """After a failed requirement: whether it was the fence, and the write may be tried again."""
        state = catalog.state_of(self.db, self.state.log)
        if state is None or state.token != self._token:
            self._lose()
            self.check_lease()
            return False
        if state.head != self.state.head:
            # Only a crash of the server can do this, by dropping writes that were not durable.
            self.distrust_memory()
            raise StorageError(
                f"the database has lost the last writes to session {self.id!r}; try the step again",
                code="rolled_back",
            )
        changed = state.revision != self.state.revision
        self._adopt(state)
        return changed

    def distrust_memory(self) -> None:
        """Have the next step read the session again, and settle what it finds."""
        self._in_doubt = True
        self.forget()

    def _encoded(self, entries: Sequence[Entry]) -> tuple[list[codec.Encoded], list[Entry]]:
        encoded = [codec.encode_entry(self.scope.storable(entry, self.filter)) for entry in entries]
        # Memory holds what the bytes decode to, never the caller's objects.
        return encoded, [codec.decode_own(item) for item in encoded]

    def _describe(self, tx: Transaction, state: State, entries: Sequence[Entry]) -> None:
        """Keep the columns that summarise the log in step with it."""
        if not state.listed or state.untitled:
            prompt = next(
                (entry for entry in entries if isinstance(entry, Message) and entry.is_prompt), None
            )
            title = title_from(prompt) if prompt and state.untitled else ""
            if title or (not state.listed and any(isinstance(entry, Message) for entry in entries)):
                leases.set_listed(tx, state.log, title)
                state.listed, state.untitled = 1, state.untitled and not title
        moved = False
        for number, entry in enumerate(entries, state.head - len(entries) + 1):
            if isinstance(entry, Jump | Boundary):
                moved = True
                state.last_jump = number if isinstance(entry, Jump) else state.last_jump
        if moved:
            state.context_start = self.log_in(tx).context_start(state.head)
            leases.set_branch(tx, state.log, state.context_start, state.last_jump)

    def _remember(self, first: int, entries: Sequence[Entry]) -> None:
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
                with suppress(LeaseLost, Conflict):  # there is nothing left to give up
                    if self.holds_lease:
                        with ExitStack() as stack:  # the lease is released even if a last save fails
                            for action in (self._release, *self.at_close.values()):
                                stack.callback(action)
            finally:
                self.closed = True
                if self._pid == os.getpid():
                    self.db.holders.drop(self._token)

    def _release(self) -> None:
        if self.interrupt_reply:
            self.interrupt_reply()
        if keys := sorted(self.running):
            calls = filter(None, map(self.conversation().calls.get, keys))
            measured = self.meter.tools_end(self, calls, "interrupted")
            self.commit("tool", [CallUpdate(key, "unknown", now_ms()) for key in keys], measured)

        def release(tx: Transaction) -> None:
            leases.release(tx, self.state.log, self._token)
            self.records(filtering.NOTICE, object).clear(tx)
            if self._loose_bytes >= _SEAL_AT_CLOSE_BYTES:
                appending.seal(tx, self.state.log, self.state.sealed)

        self.db.write("release", release, durable=False)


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
