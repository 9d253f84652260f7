"""What one run of a framework tells its session: requests, streamed text, messages and tool calls."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from turnkeep import (
    InvalidState,
    LeaseLost,
    Message,
    Session,
    SessionLog,
    Stopped,
    StorageError,
    Store,
    ToolCall,
    ToolResult,
    Usage,
    UsageFact,
)
from turnkeep.integrations.kit._stores import digest

_LONGEST_READABLE_ID = 400


class Recorder:
    """Get one from `Sessions.run`. Its methods block, so call them through `aio.off_loop` in async code.

    Calls are named by the provider's id, as frameworks name them. `is_retry` says that the run's key has
    a prompt already: the adapter must keep the framework's prompt out, and go on with the stored turn.
    """

    def __init__(
        self,
        store: Store,
        session: Session,
        name: str,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: "Recorder | None" = None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        self.session, self.log = session, session.log(name)
        self._store, self._name, self._parent, self._on_close = store, name, parent, on_close
        self._lock = threading.RLock()
        self._key = None if key is None else f"key/{digest(key)}"
        self._unbilled: list[UsageFact] = []
        self._began: float | None = None
        self._first_token: float | None = None
        self._children: dict[str, Recorder] = {}
        self._has_worked = self._has_ended = self._is_closed = False
        self.is_retry = key is not None and self._has_prompt(key)
        self._describe(metadata or {})
        if session.status == "failed":
            session.retry()

    def _has_prompt(self, key: str) -> bool:
        assert self._key is not None
        if (id := self.log.get(self._key).get(self._key)) is None:
            return False
        if not any(message.id == id for message in turn_in(self.log)[:1]):
            raise InvalidState(
                f"session {self.session.id!r} has had the request {key!r:.80}, and has moved on since;"
                " read its answer in the transcript, or use a new key",
                code="key_conflict",
            )
        return True

    def _describe(self, metadata: Mapping[str, Any]) -> None:
        info = self.session.info()
        if changes := {name: value for name, value in metadata.items() if info.metadata.get(name) != value}:
            self.session.update(metadata=changes)
        if info.source is None:
            self.session.update(source=self._name)

    def check(self) -> None:
        """Raise `Stopped` if someone has stopped the turn, or that of the agent above."""
        if self._parent:
            self._parent.check()
        if self.session.status == "stopped":
            raise Stopped(f"the turn of session {self.session.id!r} was stopped; give it a new prompt")

    def write(
        self, messages: Sequence[Any] = (), format: str | None = None, **options: Any
    ) -> tuple[list[Message], str]:
        """`SessionLog.write`, together with the run's key and the requests that have ended."""
        given = options.pop("entries", None)

        def entries(new: list[Message]) -> dict[str, Any]:
            changes = dict((given(new) if callable(given) else given) or {})
            if self._key and not self.is_retry and (prompts := [one for one in new if one.is_prompt]):
                changes[self._key] = prompts[-1].id
            return changes

        with self._lock:
            usage = [*self._unbilled, *options.pop("usage", ())]
            stored, version = self.log.write(messages, format, entries=entries, usage=usage, **options)
            self._unbilled.clear()
            self._has_worked = self._has_worked or bool(stored)
            self._has_ended = self._has_ended and not any(message.is_prompt for message in stored)
            return stored, version

    def request_begins(self) -> None:
        """Call it before each request to a model. It raises `Stopped` if the turn was stopped."""
        with self._lock:
            self.check()
            self.log.end_stream()  # of an attempt that broke off
            if self._unbilled:
                self.write()
            self._began, self._first_token = time.perf_counter(), None
            self._has_worked, self._has_ended = True, False

    def stream(self, text: str, *, reasoning: bool = False) -> None:
        """Record streamed text, until the reply is written."""
        if self._first_token is None and self._began is not None:
            self._first_token = time.perf_counter() - self._began
        if text:
            if self._parent:
                self._parent.check()
            self.log.stream(text, reasoning=reasoning)

    def request_ends(
        self, tokens: Usage, *, model: str = "", provider: str = "", key: str = "", failed: bool = False
    ) -> None:
        """Count a request, with the next write. One with a `key` counts once, however often it is given."""
        with self._lock:
            duration = None if self._began is None else time.perf_counter() - self._began
            fact = UsageFact(
                key=key,
                kind="request",
                name=model,
                provider=provider,
                status="failed" if failed else "completed",
                tokens=tokens,
                started_at=datetime.now(UTC) - timedelta(seconds=duration or 0),
                duration=duration,
                time_to_first_token=self._first_token,
            )
            self._unbilled.append(fact)
            self._began = self._first_token = None

    def call(self, id: str) -> ToolCall | None:
        """Ids may repeat, so an open call comes first, then the newest, and earlier turns do not count."""
        in_turn = (call for message in reversed(turn_in(self.log)) for call in message.tool_calls)
        return next((call for call in (*self.session.open_calls, *in_turn) if call.id == id), None)

    def result(self, id: str) -> ToolResult | None:
        """What the call has been answered with: by its tool, by a denial, or from outside."""
        if (call := self.call(id)) is None or call.status != "finished":
            return None
        parts = (part for message in reversed(turn_in(self.log)) for part in message.parts)
        return next((p for p in parts if isinstance(p, ToolResult) and p.call_key == call.key), None)

    def start(self, id: str, *, rerun: bool = False) -> bool:
        """Record that a tool is about to run. False if the conversation has no such call.

        A finished call raises `InvalidState`, and an unknown one `OutcomeUnknown` unless `rerun`.
        """
        with self._lock:
            self.check()
            if (call := self.call(id)) is None or not call.complete:
                return False
            if call.status == "finished":
                raise InvalidState(
                    f"the call {id!r} to {call.name!r} has finished already, so the state that this run"
                    " was given is out of date; run again with no new input instead",
                    code="call_finished",
                )
            if call.status == "skipped":  # an agent that works beside this one has spoken since
                self.write(calls={id: "running"})
            elif call.status != "running":
                self.session.start_tool(call, rerun=rerun)
            self._has_worked = True
            return True

    def hold(self, ids: Iterable[str], **options: Any) -> None:
        """Mark those of the calls that are open as waiting for a decision. `options` go to `write`."""
        with self._lock:
            wanted = set(ids)
            calls = [
                call for call in self.session.open_calls if call.id in wanted and call.status != "waiting"
            ]
            if calls or options:
                self.write(calls={call.id: "waiting" for call in calls}, **options)

    def decision(self, id: str) -> Any:
        """Of a held call: None while it waits, True if approved, False if denied, or its outside result."""
        call = self.call(id)
        if call and call.approved:
            return True
        if result := self.result(id):
            return False if result.is_error or result.output is None else result.output
        return None

    def child(self, name: str) -> "Recorder":
        """The recorder of a subagent's run, in a session under this one. It closes with this one."""
        with self._lock:
            if (child := self._children.get(name)) is None:
                id = f"{self.session.id}/{name}"
                id = id if len(id) <= _LONGEST_READABLE_ID else f"{id[:_LONGEST_READABLE_ID]}~{digest(id)}"
                above = self.session.info()
                session = self._store.resume(
                    id,
                    create=True,
                    parent=above.id,
                    kind="subagent",
                    source=self._name,
                    directory=above.directory,
                    metadata=above.metadata,
                    workspace=above.workspace,
                    trace=above.trace,
                )
                forget = partial(self._children.pop, name)
                child = Recorder(self._store, session, self._name, parent=self, on_close=forget)
                self._children[name] = child
            return child

    def end_turn(self) -> None:
        """The framework has its final output. No reply is needed, even if a tool's result came last."""
        self._has_ended = True

    def close(self, error: BaseException | None = None) -> None:
        """Write what is left, and give up the lease. `Run` does this; call it early only for a `child`."""
        with self._lock, ExitStack() as stack:
            if self._is_closed:
                return
            self._is_closed = True
            if self._on_close:
                self._on_close()
            stack.callback(self.session.close)
            for child in [*self._children.values()]:
                stack.callback(child.close, error)
            with suppress(*((LeaseLost,) if error else ())):
                self._write_the_rest(error)

    def _write_the_rest(self, error: BaseException | None) -> None:
        session = self.session
        self.log.end_stream(keep=not self._has_ended)
        lost = {call.id: "unknown" for call in session.open_calls if call.status == "running"}
        ends_turn = self._has_ended and error is None and session.needs_reply and not session.open_calls
        if lost or ends_turn or self._unbilled:
            self.write(calls=lost, ends_turn=ends_turn)
        has_failed = isinstance(error, Exception) and not isinstance(error, Stopped | StorageError)
        if has_failed and self._has_worked and not session.lent and session.status == "running":
            session.fail(f"{type(error).__name__}: {error}"[:2000])


def turn_in(log: SessionLog) -> list[Message]:
    """The context from its last prompt on."""
    context = log.context()
    start = next((index for index in reversed(range(len(context))) if context[index].is_prompt), 0)
    return context[start:]


def count_the_rest(recorder: Recorder, total: Sequence[int], counted: Iterable[Sequence[int]]) -> None:
    """Count what the framework's own total holds beyond the requests that its hooks told of.

    Each row is a number of requests, and then the token counts in the order of `Usage`.
    """
    requests, *tokens = (max(whole - sum(parts), 0) for whole, *parts in zip(total, *counted, strict=True))
    for index in range(max(requests, any(tokens))):
        recorder.request_ends(Usage() if index else Usage(*tokens))  # type: ignore[arg-type]
