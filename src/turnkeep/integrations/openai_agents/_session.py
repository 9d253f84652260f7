"""The SDK's `Session` protocol."""

from typing import Any, TypedDict

import agents
from agents import RunHooks, SessionSettings, TResponseInputItem

from turnkeep import Session
from turnkeep.aio import off_loop
from turnkeep.integrations._stores import AnyStore, Run, synchronous
from turnkeep.integrations.openai_agents import _items
from turnkeep.integrations.openai_agents._hooks import JournalHooks
from turnkeep.integrations.openai_agents._journal import Journal


class RunOptions(TypedDict):
    session: agents.Session
    hooks: RunHooks[Any]


class TurnkeepSession:
    """Give it to the Runner as `session=`, or use `run()` to have tool calls survive a kill too.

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
        self._store = synchronous(store)
        self._log = self._store.log(session_id, _items.NAME)

    def run(self, *, hooks: RunHooks[Any] | None = None, wait: float = 0) -> Run[RunOptions]:
        """Hold the lease for a block, and get the Runner's `session` and `hooks` arguments.

            async with session.run() as durable:
                result = await Runner.run(agent, "Hello", **durable)

        Your own `hooks` are called too. A busy session raises `SessionBusy` after `wait` seconds.
        """

        def begin(session: Session) -> RunOptions:
            journal = Journal(session, self.session_settings)
            return {"session": journal, "hooks": JournalHooks(journal, hooks or RunHooks())}

        return Run(self._store, self.session_id, wait, begin)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first, exactly as they were given."""
        limit = _items.limit_of(limit, self.session_settings)
        return _items.newest(await off_loop(lambda: self._log.items(_items.FORMAT, last=limit)), limit)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add the items, all or nothing. Raises `SessionBusy` while a run holds the session."""
        if items:
            await off_loop(lambda: _items.add(self._log, items))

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
