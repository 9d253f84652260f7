"""Sessions and replies for asyncio."""

import asyncio
import concurrent.futures
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from turnkeep.aio import state
from turnkeep.aio.bridge import WAIT_STEP, Deferred, Opening, Twin, awaited, off_loop
from turnkeep.aio.files import FileHistory, Files, SharedContexts
from turnkeep.aio.log import SessionLog
from turnkeep.aio.pacing import on_loop
from turnkeep.engine import calls, content
from turnkeep.engine.calls import key_of
from turnkeep.engine.compaction import Compaction
from turnkeep.engine.replies import reply
from turnkeep.model.errors import Stopped
from turnkeep.model.messages import Message, ToolCall, ToolResult, Usage
from turnkeep.model.turn import Ending, TurnStatus, shown_status
from turnkeep.providers import History
from turnkeep.sessions import reader, session
from turnkeep.sessions.recovery import Recovery

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=reader.SessionReader)
S = TypeVar("S")


class _Reading(Twin[R]):
    """Properties cannot be awaited, so each awaited call brings them up to date on its thread."""

    def __init__(self, sync: R) -> None:
        super().__init__(sync)
        self._look()

    def _look(self) -> None:
        view = self.sync._view
        with view.lock:
            view.sync()
            self._needs_reply, self._open_calls = calls.needs_reply(view), calls.open_calls(view)

    async def _run(self, action: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        def act_and_look() -> T:
            with self.sync._view.lock:
                try:
                    result = action()
                except Stopped:
                    self._look()
                    raise
                self._look()
                return result

        return await off_loop(act_and_look, undo)

    @property
    def id(self) -> str:
        return self.sync.id

    @property
    def namespace(self) -> str:
        return self.sync.namespace

    @property
    def needs_reply(self) -> bool:
        """Whether the conversation ends in a prompt, a tool call or result, or an unfinished reply."""
        return self._needs_reply

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls with no result that the conversation has not moved past."""
        return list(self._open_calls)

    info = awaited(reader.SessionReader.info)
    history = awaited(reader.SessionReader.history)
    context = awaited(reader.SessionReader.context)
    items = awaited(reader.SessionReader.items)
    transcript = awaited(reader.SessionReader.transcript)
    branches = awaited(reader.SessionReader.branches)
    siblings = awaited(reader.SessionReader.siblings)
    call = awaited(reader.SessionReader.call)

    @property
    def entries(self) -> state.Entries:
        return state.Entries(self.sync.entries)

    @property
    def inputs(self) -> state.Inputs:
        return state.Inputs(self.sync.inputs, self._run)

    @property
    def grants(self) -> state.Grants:
        return state.Grants(self.sync.grants)

    @property
    def preferences(self) -> state.SessionPreferences:
        return state.SessionPreferences(self.sync.preferences)

    @property
    def todos(self) -> state.Todos:
        return state.Todos(self.sync.todos)

    @property
    def goal(self) -> state.SessionGoal:
        return state.SessionGoal(self.sync.goal)

    @property
    def usage(self) -> state.SessionUsage:
        return state.SessionUsage(self.sync.usage)

    @property
    def project(self) -> state.Project:
        return state.Project(self.sync.project)

    async def close(self) -> None:
        await off_loop(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class SessionReader(_Reading[reader.SessionReader]):
    """The reading half of a session. `needs_reply` and `open_calls` are as of the last awaited call."""

    def __init__(self, sync: reader.SessionReader) -> None:
        super().__init__(sync)
        self.files = FileHistory(sync.files)

    @property
    def status(self) -> Awaitable[TurnStatus]:
        """Awaited, since another worker moves it."""
        return Deferred(lambda: self._run(lambda: self.sync.status))

    @property
    def ending(self) -> Awaitable[Ending | None]:
        return Deferred(lambda: self._run(lambda: self.sync.ending))


def opening(
    method: Callable[Concatenate[S, P], session.Session],
) -> Callable[Concatenate[Any, P], Opening["Session"]]:
    """Like `awaited`, for a method that returns a session. A cancelled task keeps no lease."""

    @functools.wraps(method)
    def twin(self: Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> Opening["Session"]:
        return Opening(opened(lambda: method(self.sync, *args, **kwargs)))

    return twin


def opened(take: Callable[[], session.Session]) -> Coroutine[Any, Any, "Session"]:
    def take_and_load() -> Session:
        taken = take()
        try:
            return Session(taken)
        except BaseException:
            taken.close()
            raise

    return off_loop(take_and_load, undo=lambda twin: twin.sync.close())


class Session(_Reading[session.Session]):
    """The one writer of a conversation."""

    def __init__(self, sync: session.Session) -> None:
        super().__init__(sync)
        self._recovery = sync.recovery
        self.files = Files(sync.files)
        self.shared_context = SharedContexts(sync.shared_context)

    @property
    def recovery(self) -> Recovery:
        """What this resume found: an interrupted reply, calls with an unknown outcome, damage."""
        return self._recovery

    def _look(self) -> None:
        super()._look()
        view = self.sync._view
        self._status, self._ending = view.status(), view.ending()

    @property
    def status(self) -> TurnStatus:
        """As of the last awaited call, or the last decision made through this store."""
        writer = self.sync._writer
        if writer.holds_lease:
            return (
                shown_status(writer.state.status, is_held=True, has_inputs=False)
                if writer.state.status
                else self._status
            )
        return "unfinished" if self._status == "running" else self._status

    @property
    def ending(self) -> Ending | None:
        """Who stopped the turn or why it failed, and when."""
        return self._ending

    next_call = awaited(session.Session.next_call)
    fail = awaited(session.Session.fail)
    retry = awaited(session.Session.retry)
    regenerate = awaited(session.Session.regenerate)

    @property
    def lent(self) -> bool:
        """Whether this came from a `resume` inside a worker's turn. The worker closes it, and retries."""
        return self.sync.lent

    update = awaited(session.Session.update)
    remind = awaited(session.Session.remind)
    add_user = awaited(session.Session.add_user)
    append = awaited(session.Session.append)
    start_tool = awaited(session.Session.start_tool)
    finish_tool = awaited(session.Session.finish_tool)
    hold_tool = awaited(session.Session.hold_tool)
    deny_tool = awaited(session.Session.deny_tool)
    pop = awaited(session.Session.pop)
    rewind = awaited(session.Session.rewind)
    redo = awaited(session.Session.redo)
    switch = awaited(session.Session.switch)
    clear_context = awaited(session.Session.clear_context)
    evict = awaited(session.Session.evict)
    unevict = awaited(session.Session.unevict)
    fork = opening(session.Session.fork)

    def log(self, name: str) -> SessionLog:
        """For adapters: the messages and the entries called `name`, written under this lease."""
        return SessionLog(self.sync.log(name), self._run)

    def reply(self, history: History | None = None) -> "Reply":
        """An asynchronous context manager that records the model's answer to `history` as it comes."""
        return Reply(self.sync.reply(history), self)

    async def run_tool(
        self, call: ToolCall | str, fn: Callable[..., Any], *, rerun: bool = False
    ) -> ToolResult:
        """Run `fn(**call.arguments)` at most once. A plain function runs on a thread.

        Cancellation leaves the call unknown.
        """
        key, journal = key_of(call), self.sync._journal

        def give_back(claimed: ToolCall | ToolResult | None) -> None:
            if isinstance(claimed, ToolCall):
                journal.abandon(key)

        claimed = None
        while claimed is None:  # in steps, so that waiting for another task's run can be cancelled
            claimed = await self._run(lambda: journal.claim(key, fn, rerun, timeout=WAIT_STEP), give_back)
        if isinstance(claimed, ToolResult):
            return claimed
        try:
            with self.sync._writer.underway.inside_tool(key):
                output, is_error = await _called(fn, claimed.arguments), False
        except Exception as error:
            output, is_error = content.described(error), True
        except BaseException:
            await self._run(lambda: journal.abandon(key))
            raise
        return await self._run(lambda: journal.complete(key, output, is_error))

    async def compact(
        self, summary: str | Callable[[], str | Awaitable[str]], *, keep_turns: int = 0
    ) -> None:
        """Start the model's context from `summary` and the last `keep_turns` turns."""
        pending = await self._run(lambda: Compaction(self.sync._writer, keep_turns))
        if callable(summary):
            await self._run(pending.announce)
            summary = await _called(summary, {})
        await self._run(lambda: pending.finish(summary))


async def _called(fn: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(fn):
        return await fn(**arguments)

    def call() -> Any:
        try:
            return fn(**arguments)
        except (StopIteration, concurrent.futures.CancelledError) as error:
            # asyncio would never deliver the first, and would take the second for the task's own.
            raise RuntimeError(f"the function raised {type(error).__name__}") from error

    output = await asyncio.to_thread(call)
    return await output if inspect.isawaitable(output) else output


def _recording(
    method: Callable[Concatenate[reply.Reply, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Like `awaited`. But an event that is saved later costs less to record than a hop to a thread."""

    @functools.wraps(method)
    async def twin(self: "Reply", /, *args: P.args, **kwargs: P.kwargs) -> T:
        record = functools.partial(method, self.sync, *args, **kwargs)

        async def here() -> T:
            if (recorded := self.sync._in_memory(record)) is None:
                return await off_loop(record)
            result, is_behind = recorded
            await (off_loop(self.sync._catch_up) if is_behind else asyncio.sleep(0))
            return result

        return await (on_loop(here) if self.sync._writer.scope.delta_window else off_loop(record))

    return twin


class Reply(Twin[reply.Reply]):
    """Records a reply. However the block ends, what came is kept; if it is not all, as interrupted."""

    def __init__(self, sync: reply.Reply, owner: Session) -> None:
        super().__init__(sync)
        self._owner = owner

    feed = _recording(reply.Reply.feed)
    write = _recording(reply.Reply.write)

    async def __aenter__(self) -> Self:
        await self._owner._run(self.sync.__enter__, undo=lambda begun: begun.__exit__(None, None, None))
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._owner._run(lambda: self.sync.__exit__(kind, error, traceback))

    @property
    def message(self) -> Message | None:
        return self.sync.message

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.sync.tool_calls

    @property
    def text(self) -> str:
        return self.sync.text

    @property
    def stop_reason(self) -> str | None:
        return self.sync.stop_reason

    @property
    def usage(self) -> Usage | None:
        return self.sync.usage
