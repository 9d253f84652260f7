"""Records a model's reply as it streams in."""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from turnkeep import providers
from turnkeep.engine.interrupts import if_free, watched_exit
from turnkeep.engine.replies.delta_log import DeltaLog
from turnkeep.engine.writer import Writer
from turnkeep.model.deltas import AddText, Delta, NewText, PutHead, PutPart
from turnkeep.model.entries import Entry, Sent, now_ms
from turnkeep.model.errors import InvalidInput, InvalidState, LimitExceeded, TurnkeepError
from turnkeep.model.limits import MAX_MESSAGE_BYTES
from turnkeep.model.messages import Message, Origin, Reasoning, Text, ToolCall, Usage
from turnkeep.providers import History, StreamFolder

T = TypeVar("T")

_WRITTEN_TEXT = 2**20  # the index of the first part that `write` fills: after any that a stream opens
_STOP_POLL_SECONDS = 0.1
_MOST_FRUITLESS = 10


class Reply:
    """A context manager. However the block ends, what came is kept; if it is not all, as interrupted."""

    def __init__(self, writer: Writer, history: History | None) -> None:
        if not isinstance(history, History | None):
            raise InvalidInput(f"reply() takes what history() returned, not a {type(history).__name__}")
        self._writer, self._history = writer, history
        self._stream = providers.stream(history.format) if history else None
        self._deltas, self._new_text = DeltaLog(writer), NewText()
        self._draft = self._deltas.draft
        self._origin = history._origin() if history else Origin()
        self._phase = "new"
        self._began_ms, self._looked_at, self._was_stopped = 0, 0.0, False
        self._fed = self._raised = False
        self._may_wait = True
        self._answered_by = self._error = ""  # for the trace
        self._written: list[Text | Reasoning] = []  # the opening of each part that `write` fills
        self._bytes = 0
        self._message: Message | None = None
        self._exit: weakref.ref[Callable[..., None]] | None = None

    def _exit_looked_up(self, exit: Callable[..., None]) -> None:
        if self._phase == "new":
            pid = os.getpid()
            self._exit = weakref.ref(exit, lambda _: self._block_was_left(pid))

    def _block_was_left(self, pid: int) -> None:
        """A Ctrl-C kept `__exit__` from running, or from finishing."""
        self._exit = None
        if pid == os.getpid():
            with suppress(TurnkeepError):  # the writer's next step recovers the reply from the saved deltas
                self._end(failed=True)

    def __enter__(self) -> Self:
        writer, history = self._writer, self._history
        with writer.lock:
            self._require("new", "this reply has been used; call session.reply() again")
            if not history:  # whose commit would hear of a stop
                writer.look()
            writer.check_may_move_on()
            if history:
                entries: list[Entry] = [*self._continuation(history), Sent(now_ms())]
                begun = writer.meter.request_begins(writer, self._origin)
                # On SQLite, not worth a sync: if power loss takes this, it takes the reply too.
                writer.commit_request(entries, history._sent(), begun, self._deltas.outlives_database)
                if history._context.revision != writer.state.revision:
                    self._renew(history)
            elif writer.logged_status() != "unfinished":
                writer.commit("request", [], durable=False, opens_reply=True)
            self._phase, self._began_ms = "open", now_ms()
            writer.underway.reply_began(lambda: self._end(failed=True))
            self._deltas.open(PutHead(self._stamped(self._draft.head), nonce=writer.nonce))
            if history and writer.trace:
                rules = [repair.rule for repair in history.repairs]
                writer.trace.request_began(self._origin, rules, history._context.messages)
        return self

    def _renew(self, history: History) -> None:
        """A redaction came after the history was rendered, and its request has not been sent yet."""
        history._renew(self._writer.context())
        self._origin = history._origin()
        self._writer.commit_request([], history._sent(), None, durable=False)

    def _continuation(self, history: History) -> list[Message]:
        """The "continue" turn that this request ends in, unless an earlier try of it stored that."""
        turn = history._continuation
        if turn is None:
            return []
        messages = self._writer.conversation().messages
        if messages and messages[-1].synthetic and messages[-1].parts == turn.parts:
            return []
        return [replace(turn, id="")]

    def feed(self, event: Any) -> str:
        """Record a stream event or a whole response, as a dict or an SDK object. Returns the text it adds."""
        with self._writer.lock:
            self._require("open", "feed() works only inside the reply's `with` block")
            if self._stream is None:
                raise InvalidState("feed() needs a format; give reply() the history that was sent")
            self._fed = True
            deltas = self._stream.feed(event)
            if deltas and not self._draft.head.format:  # a stream may lack the opening event that says so
                deltas = [PutHead(replace(self._draft.head, format=self._stream.format.name)), *deltas]
            self._take(deltas)
            self._catch_up()
            return self._new_text.of(deltas)

    def write(self, text: str, *, reasoning: bool = False) -> None:
        """Record plain text. A reply made only of these is complete when its block ends without an error."""
        if not isinstance(text, str):
            raise InvalidInput(f"write() takes text, not a {type(text).__name__}; give events to feed()")
        with self._writer.lock:
            self._require("open", "write() works only inside the reply's `with` block")
            part = Reasoning("") if reasoning else Text("")
            opening: list[Delta] = []
            if self._written[-1:] != [part]:
                opening.append(PutPart(_WRITTEN_TEXT + len(self._written), part))
                self._written.append(part)
            self._take([*opening, AddText(_WRITTEN_TEXT + len(self._written) - 1, str.__str__(text))])
            self._catch_up()

    def _in_memory(self, record: Callable[[], T]) -> tuple[T, bool] | None:
        """For an event loop: `feed` or `write` with no wait, and whether `_catch_up` has to follow.

        None, with nothing done, if a thread will be needed in any case.
        """
        writer = self._writer

        def without_waiting() -> tuple[T, bool] | None:
            if writer.codec.filter:
                return None
            try:
                self._may_wait = False
                return record(), self._deltas.must_save or self._must_look() or bool(writer.state.stopping)
            finally:
                self._may_wait = True

        return if_free(writer.lock, without_waiting) if writer.scope.delta_window else None

    def _must_look(self) -> bool:
        """Saving deltas brings word of a stop. While none are being saved, it has to be asked for."""
        return not self._deltas.is_saving and time.monotonic() > self._looked_at + _STOP_POLL_SECONDS

    def _catch_up(self) -> None:
        """Save what cannot wait, and heed a stop."""
        writer = self._writer
        with writer.lock:
            if not self._may_wait or self._phase != "open":
                return
            if self._deltas.must_save:
                self._deltas.flush()
            if self._must_look():
                self._looked_at = time.monotonic()
                writer.look()
            if writer.state.stopping:
                self._end(failed=True)
                raise writer.stopped()

    def _take(self, deltas: list[Delta]) -> None:
        self._writer.check_lease()
        deltas = [PutHead(self._stamped(d.head), d.done) if isinstance(d, PutHead) else d for d in deltas]
        if not deltas:
            return
        size = sum(len(delta.text) for delta in deltas if isinstance(delta, AddText))
        if self._bytes + size > MAX_MESSAGE_BYTES // 4:
            raise LimitExceeded(f"a reply is past the limit of {MAX_MESSAGE_BYTES // 4:,} characters; end it")
        self._bytes += size
        if not all(isinstance(delta, PutHead) for delta in deltas):
            self._writer.meter.token_came()
        self._deltas.add(deltas)

    def _stamped(self, head: Message) -> Message:
        named = head.origin.model if head.origin else ""
        if named not in ("", self._origin.model):
            self._answered_by = named
        origin = replace(self._origin, model=self._origin.model or named)
        return replace(head, origin=origin, time_ms=self._began_ms)

    @watched_exit
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._raised, self._error = isinstance(error, Exception), kind.__qualname__ if kind else ""
        self._end(failed=error is not None)
        self._exit = None
        if self._was_stopped and error is None:
            raise self._writer.stopped()
        if error is None and self._stream and self._fed and not self._draft.done and not self._written:
            self._check_not_futile(self._stream)

    def _check_not_futile(self, stream: StreamFolder) -> None:
        """An unfinished reply is asked for again. If that cannot help, a loop would never end."""
        stream.check_understood()
        with self._writer.lock:
            count = self._writer.conversation().fruitless if self._writer.holds_lease else 0
        if count >= _MOST_FRUITLESS:
            cause = stream.error or self.stop_reason or "its stream ended with no stop reason and no usage"
            raise InvalidState(
                f"the last {count} requests got no finished reply ({cause}); what came is stored."
                " Check the host, and that every event is fed",
                code="reply_unfinished",
            )

    def _end(self, *, failed: bool) -> None:
        writer = self._writer
        with writer.lock:
            if self._phase == "open":
                self._deltas.close()
                if not failed and self._written and not self._fed:
                    self._draft.done = True
                message, head = self._draft.message(), writer.state.head
                try:
                    self._phase = "ending"
                    if not failed or writer.holds_lease:
                        self._commit(message)
                except BaseException as error:
                    if not isinstance(error, Exception):
                        self._save_what_came(head)
                    writer.distrust_memory()  # its next step recovers the reply from the saved deltas
                    raise
                finally:
                    self._let_go()
            elif self._phase == "ending":
                self._let_go()

    def _let_go(self) -> None:
        self._writer.underway.reply_ended()
        self._phase = "ended"
        if trace := self._writer.trace:
            trace.request_ended(self._message, self._draft.head, self._answered_by, self._error)

    def _save_what_came(self, head: int) -> None:
        """After a Ctrl-C in the commit, unless that went through."""
        with suppress(TurnkeepError):
            self._writer.refresh()
            if self._writer.state.head == head:
                self._deltas.flush()

    def _commit(self, message: Message) -> None:
        writer = self._writer
        entries = [message] if message.parts or not message.interrupted else []
        measured = writer.meter.request_ends(writer, message, raised=self._raised) if self._history else None
        for stored in writer.commit_stream("reply", entries, measured):
            assert isinstance(stored, Message)
            self._message = stored
        self._was_stopped = writer.state.status == "stopped"

    def _require(self, phase: str, complaint: str) -> None:
        if self._was_stopped and phase == "open":
            raise self._writer.stopped()
        if self._phase != phase:
            raise InvalidState(complaint)

    @property
    def message(self) -> Message | None:
        """The stored reply, or None if nothing came."""
        self._require("ended", "the reply is stored when its `with` block ends; read it after that")
        return self._message

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls for the caller to run. Those whose arguments were cut off are not among them."""
        return (
            [call for call in self.message.tool_calls if call.complete]
            if self.message and not self.message.halted
            else []
        )

    @property
    def text(self) -> str:
        """The text so far."""
        return (self._message or self._draft.message()).text

    @property
    def stop_reason(self) -> str | None:
        """Why the model stopped, in the provider's own word."""
        return self._draft.head.stop_reason

    @property
    def usage(self) -> Usage | None:
        return self._draft.head.usage
