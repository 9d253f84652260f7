"""The tool journal: "started" is committed before a tool runs, and its result as soon as it ends."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from turnkeep.engine import branching, content
from turnkeep.engine.calls import Located, locate
from turnkeep.engine.writer import Step, Writer
from turnkeep.engine.writing.overtaking import again_if_overtaken
from turnkeep.model.entries import CallUpdate, Entry, now_ms
from turnkeep.model.errors import InvalidInput, InvalidState, OutcomeUnknown, TurnkeepError
from turnkeep.model.messages import CallStatus, Decision, Message, ToolCall, ToolResult

_SYNC_ONLY = "this tool is asynchronous; run it with the run_tool of turnkeep.aio"


class Journal:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        # Made for the first who waits. Never entered: it is Python code, where a Ctrl-C could leave it held.
        self._changed: threading.Condition | None = None
        # Calls inside run_tool, which others can wait for, and the thread that runs each, if one does.
        self._claimed: dict[str, int | None] = {}
        self._unsaved: dict[str, tuple[object, bool]] = {}

    def run(self, key: str, fn: Callable[..., Any], rerun: bool) -> ToolResult:
        import inspect

        if callable(fn) and any(map(inspect.iscoroutinefunction, (fn, type(fn).__call__))):
            raise InvalidInput(_SYNC_ONLY)
        thread = threading.get_ident()
        if self._claimed.get(key) == thread:
            raise InvalidState(f"call {key} would wait for itself; call run_tool once, outside the tool")
        try:
            claimed = self.claim(key, fn, rerun, thread=thread)
            if isinstance(claimed, ToolResult):
                return claimed
            assert claimed is not None
            try:
                with self._writer.underway.inside_tool(key):
                    output = fn(**claimed.arguments)
            except Exception as error:
                return self.complete(key, content.described(error), True)
            if inspect.iscoroutine(output):
                output.close()
                raise InvalidInput(_SYNC_ONLY)
            return self.complete(key, output, False)
        except BaseException:
            if self._claimed.get(key) == thread:
                self.abandon(key)
            raise

    @again_if_overtaken
    def claim(
        self, key: str, fn: object, rerun: bool, *, thread: int | None = None, timeout: float | None = None
    ) -> ToolCall | ToolResult | None:
        """Start the call for `run_tool`, or return the result that it already has.

        None means that someone else was still running it after `timeout` seconds.
        """
        if not callable(fn):
            raise InvalidInput(f"run_tool needs a function to call, not a {type(fn).__name__}")
        with self._writer.lock:
            if key in self._claimed:
                self._changed = self._changed or threading.Condition(self._writer.lock)
                if not self._changed.wait_for(lambda: key not in self._claimed, timeout):
                    return None
            if key in self._unsaved:
                return self.complete(key, *self._unsaved[key])
            found = locate(self._writer, key)
            if found.result is not None:
                return found.result
            self._start(found, rerun)
            self._claimed[key] = thread
            return found.call

    @again_if_overtaken
    def complete(self, key: str, output: object, is_error: bool) -> ToolResult:
        """Store what a claimed call gave. If that fails, the next `run_tool` stores it, running nothing."""
        with self._writer.lock:
            self._unsaved[key] = (output, is_error)
            try:
                found = locate(self._writer, key)
                result = found.result or self._store(found, content.result_of(found.call, output, is_error))
                del self._unsaved[key]
                return result
            finally:
                self._let_go(key)

    def abandon(self, key: str) -> None:
        with self._writer.lock:
            self._let_go(key)
            # The interrupt matters more than this write: a start with no result reads as unknown anyway.
            with suppress(TurnkeepError):
                found = locate(self._writer, key)
                if found.result is None and key not in self._unsaved:
                    measured = self._writer.meter.tools_end(self._writer, [found.call], "interrupted")
                    self._update(key, "unknown", measured)

    def _let_go(self, key: str) -> None:
        self._writer.underway.call_ended(key)
        if self._changed:
            self._changed.notify_all()
        self._claimed.pop(key, None)  # last, so that `run` does it all again after a Ctrl-C

    @again_if_overtaken
    def start(self, key: str, rerun: bool) -> None:
        with self._writer.lock:
            self._start(locate(self._writer, key), rerun)

    def _start(self, found: Located, rerun: bool) -> None:
        call = found.call
        self._check_not_stopped()
        if call.status == "unknown" and not rerun:
            raise OutcomeUnknown(
                f"call {call.key} to {call.name!r} started and never finished, so it may have taken effect;"
                " check, then record it with finish_tool or pass rerun=True"
            )
        self._require(found, "run", "pending", "waiting", "unknown")
        self._update(call.key, "running")
        try:
            self._writer.underway.call_began(call.key)
            if trace := self._writer.trace:
                trace.tool_began(call.key, call)
        except BaseException:
            self._writer.underway.call_ended(call.key)
            raise

    @again_if_overtaken
    def finish(self, key: str, output: object, is_error: bool, *, ran: bool = True) -> ToolResult:
        with self._writer.lock:
            found = locate(self._writer, key)
            result = content.result_of(found.call, output, is_error)
            if found.result is None:
                stored = self._store(found, result, ran)
                self._unsaved.pop(key, None)
                self._writer.underway.call_ended(key)
                return stored
            if not is_stored_as(self._writer, result, found.result):
                raise InvalidState(
                    f"call {key} already has another result, which stands", code="call_finished"
                )
            return found.result

    @again_if_overtaken
    def hold(self, key: str) -> None:
        with self._writer.lock:
            found = locate(self._writer, key)
            self._check_not_stopped()
            self._require(found, "held", "pending", "waiting")
            if found.call.status != "waiting":
                self._update(key, "waiting")

    @again_if_overtaken
    def deny(self, key: str, reason: str) -> ToolResult:
        with self._writer.lock:
            found = locate(self._writer, key)
            if found.result is None:
                self._require(found, "denied", "pending", "waiting", "unknown")
            if found.call.status == "unknown":
                reason = f"{reason} (An earlier attempt was interrupted and may have taken effect.)"
            return self.finish(key, reason, True, ran=False)

    def _check_not_stopped(self) -> None:
        self._writer.check_lease()
        if self._writer.logged_status() == "stopped":
            raise self._writer.stopped()

    @staticmethod
    def _require(found: Located, verb: str, *allowed: CallStatus) -> None:
        call = found.call
        if call.status == "finished":
            raise InvalidState(f"call {call.key} has finished and cannot be {verb}", code="call_finished")
        if not found.is_open:
            why = "the conversation has moved on" if call.complete else "its arguments were cut off"
            raise InvalidState(
                f"call {call.key} cannot be {verb}: {why}; let the model ask again", code="call_settled"
            )
        if call.status not in allowed:
            raise InvalidState(
                f"call {call.key} is {call.status} and cannot be {verb}; finish it with finish_tool"
            )

    def _update(self, key: str, status: CallStatus, also: Step | None = None) -> None:
        self._writer.commit("tool", [CallUpdate(key, status, now_ms())], also)

    def _store(self, found: Located, result: ToolResult, ran: bool = True) -> ToolResult:
        result.late = found.is_late
        message = Message("tool", [result])
        entries: list[Entry] = [message]
        if not ran and found.is_open:
            status: CallStatus = "unknown" if found.call.status == "unknown" else "pending"
            entries.insert(
                0, CallUpdate(found.call.key, status, now_ms(), Decision("denied", None, now_ms()))
            )
        if found.other_tip is not None:
            entries = branching.on_other_branch(self._writer, found.other_tip, message)
        elif not found.in_context:
            message.audience = "display"  # its call was cleared or compacted away
        meter, calls = self._writer.meter, [found.call] if ran else []
        measured = meter.tools_end(self._writer, calls, "failed" if result.is_error else "completed")
        stored = self._writer.commit("tool", entries, measured)
        meter.forget_tool(found.call.key)
        return next(
            part
            for entry in stored
            if isinstance(entry, Message)
            for part in entry.parts
            if isinstance(part, ToolResult)
        )


def is_stored_as(writer: Writer, result: ToolResult, stored: ToolResult) -> bool:
    if filter := writer.codec.filter:
        result = cast(ToolResult, cast(Message, filter.entry(Message("tool", [result]))).parts[0])
    return (stored.content, stored.is_error) == (result.content, result.is_error)
