"""The SDK's `Session` protocol."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypedDict, TypeVar

import agents
from agents import (
    Agent,
    RunHooks,
    RunResult,
    RunResultStreaming,
    RunState,
    SessionSettings,
    TResponseInputItem,
)

from turnkeep import InvalidInput
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder, Run, Sessions
from turnkeep.integrations.kit._stores import AnyStore
from turnkeep.integrations.openai_agents import _items
from turnkeep.integrations.openai_agents._journal import AGENT, name_of_agent
from turnkeep.integrations.openai_agents._resuming import agent_named
from turnkeep.integrations.openai_agents._turn import Turn

T = TypeVar("T")
Input = str | list[TResponseInputItem] | RunState[Any, Any] | None


class RunOptions(TypedDict):
    session: agents.Session
    hooks: RunHooks[Any]


class TurnkeepSession:
    """Give it to the Runner as `session=`, or use `turn()` to have tool calls survive a kill too.

    It holds no lease between calls, so there is nothing to close.
    """

    def __init__(
        self,
        session_id: str,
        store: AnyStore,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = SessionSettings().resolve(session_settings)
        self._sessions = Sessions(store, _items.NAME)
        self._store = self._sessions.store
        self._log = self._sessions.log(session_id)

    async def turn(
        self,
        agent: Agent[Any],
        input: Input = None,
        *,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
        **options: Any,
    ) -> RunResult:
        """`Runner.run` under the lease. `options` are the Runner's own, such as `context` or `hooks`.

        With no input, or a `key` that has been used, it goes on with the stored turn: with the agent that
        it was handed to, and with the calls that have been approved since.
        """
        async with self._run(lambda turn: turn, options, wait, key, metadata, parent) as turn:
            return await turn.run(agent, input)

    @asynccontextmanager
    async def streamed_turn(
        self,
        agent: Agent[Any],
        input: Input = None,
        *,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
        **options: Any,
    ) -> AsyncIterator[RunResultStreaming]:
        """`turn`, with `Runner.run_streamed`. Text is recorded as `stream_events()` is read.

        The block ends when the run does, whether or not its events were read.
        """
        async with self._run(lambda turn: turn, options, wait, key, metadata, parent) as turn:
            result = await turn.start_stream(agent, input)
            try:
                yield result
            except BaseException:
                await turn.end_stream(result, failed=True)
                raise
            await turn.end_stream(result, failed=False)

    def run(
        self,
        *,
        hooks: RunHooks[Any] | None = None,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
    ) -> Run[RunOptions]:
        """Hold the lease for a block, and get the Runner's `session` and `hooks` arguments.

            async with session.run() as durable:
                result = await Runner.run(agent, "Hello", **durable)

        Your own `hooks` are called too. A busy session raises `SessionBusy` after `wait` seconds.
        """

        def arguments(turn: Turn) -> RunOptions:
            return {"session": turn.journal, "hooks": turn.hooks_for_a_runner()}

        return self._run(arguments, {"hooks": hooks}, wait, key, metadata, parent)

    def _run(
        self,
        given: Callable[[Turn], T],
        options: dict[str, Any],
        wait: float,
        key: str | None,
        metadata: Mapping[str, Any] | None,
        parent: str | None,
    ) -> Run[T]:
        if "session" in options:
            raise InvalidInput("the turn is stored in this session; leave `session` out")
        turns: list[Turn] = []

        def begin(recorder: Recorder) -> T:
            turns.append(Turn(recorder, self.session_settings, options))
            return given(turns[-1])

        def end() -> None:
            if turns:
                turns.pop().billing.count_the_rest()

        return self._sessions.run(
            self.session_id, begin, end, wait=wait, key=key, metadata=metadata, parent=parent
        )

    async def last_agent(self, first: Agent[Any]) -> Agent[Any]:
        """The agent that the last run was handed to, among those that `first` reaches; or else `first`."""
        name = await off_loop(lambda: name_of_agent(self._log.get(AGENT).get(AGENT), self._log.context()))
        return agent_named(first, name)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first, exactly as they were given."""
        limit = _items.limit_of(limit, self.session_settings)
        return _items.newest(await off_loop(lambda: self._log.items(_items.FORMAT, last=limit)), limit)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add the items, all or nothing. Raises `SessionBusy` while a run holds the session."""
        if items:
            await off_loop(lambda: _items.add(self._log.write, items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the newest item off the session, and return it."""
        return await off_loop(lambda: _items.pop(self._log))

    async def clear_session(self) -> None:
        """Empty the session for the SDK. Its transcript stays until the session is deleted."""
        await off_loop(self._clear)

    def _clear(self) -> None:
        if self._log.version():
            with self._store.resume(self.session_id) as session:
                session.clear_context()
