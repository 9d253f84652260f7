"""The store for asyncio."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self

from turnkeep.aio import following, state
from turnkeep.aio.bridge import Opening, Twin, awaited, off_loop, once_free
from turnkeep.aio.control import Control
from turnkeep.aio.log import SessionLog
from turnkeep.aio.session import Session, SessionReader, opened, opening
from turnkeep.aio.workflows import Workflows
from turnkeep.following.events import FollowEvent
from turnkeep.sessions import session, store
from turnkeep.sessions.hooks import Hook, checked_hook
from turnkeep.sessions.opening import open as open_store
from turnkeep.state.usage import UsageReport

P = ParamSpec("P")


def _waiting(
    method: Callable[Concatenate[store.Store, P], session.Session],
) -> Callable[Concatenate[Any, P], Opening[Session]]:
    """Waits for a busy session in short steps, so that cancelling takes effect at once."""

    async def resume(self: "Store", args: Any, kwargs: Any) -> Session:
        wait = kwargs.get("wait", 0)
        if not isinstance(wait, int | float) or not wait > 0:
            return await opened(lambda: method(self.sync, *args, **kwargs))
        once = {**kwargs, "wait": 0}
        return await once_free(lambda: opened(lambda: method(self.sync, *args, **once)), wait)

    @functools.wraps(method)
    def twin(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> Opening[Session]:
        return Opening(_with_hooks(self, resume(self, args, kwargs)))

    return twin


async def _with_hooks(owner: "Store", resuming: Coroutine[Any, Any, Session]) -> Session:
    resumed = await resuming
    try:
        for hook in owner.sync._open_sessions.resume_hooks.on_loop if resumed.sync._resumed else ():
            if inspect.isawaitable(result := hook(resumed)):
                await result
    except BaseException:
        await resumed.close()
        raise
    return resumed


class Store(Twin[store.Store]):
    """Get one from `turnkeep.aio.open`, or wrap a synchronous store: `Store(store)`."""

    create = opening(store.Store.create)
    resume = _waiting(store.Store.resume)
    resume_latest = _waiting(store.Store.resume_latest)
    fork = opening(store.Store.fork)
    sessions = awaited(store.Store.sessions)
    namespaces = awaited(store.Store.namespaces)
    waiting_calls = awaited(store.Store.waiting_calls)
    find_entries = awaited(store.Store.find_entries)
    relink = awaited(store.Store.relink)
    related_directories = awaited(store.Store.related_directories)
    search = awaited(store.Store.search)
    count_hits = awaited(store.Store.count_hits)
    redact = awaited(store.Store.redact)
    delete = awaited(store.Store.delete)
    restore = awaited(store.Store.restore)
    erase = awaited(store.Store.erase)
    prune = awaited(store.Store.prune)
    backup = awaited(store.Store.backup)
    doctor = awaited(store.Store.doctor)
    salvage = awaited(store.Store.salvage)
    rekey = awaited(store.Store.rekey)
    close = awaited(store.Store.close)

    def namespace(self, name: str) -> "Store":
        """A view for one tenant, on the same connections. It sees nothing of another."""
        return Store(self.sync.namespace(name))

    def read(self, id: str) -> Opening[SessionReader]:
        """The reading half of a session: no lease and no writes, safe beside a live writer."""
        return Opening(off_loop(lambda: SessionReader(self.sync.read(id))))

    async def control(self, id: str) -> Control:
        """Stop, approve, queue an input or rename, with no lease, while another worker is in mid-turn."""
        return Control(await off_loop(lambda: self.sync.control(id)))

    def follow(
        self, id: str, *, after: str | None = None, timeout: float | None = None
    ) -> AsyncGenerator[FollowEvent, None]:
        """The session's events, from the transcript's beginning or from `after` an event's cursor."""
        return following.events(lambda: self.sync._follower(id, after, timeout), timeout)

    def log(self, id: str, name: str) -> SessionLog:
        """For adapters: the messages and the entries called `name`, with writes that take no lease."""
        return SessionLog(self.sync.log(id, name), off_loop)

    def on_resume(self, hook: Hook) -> Hook:
        """Have `hook(session)` called, and awaited, on each resume, once recovery is complete."""
        self.sync._open_sessions.resume_hooks.on_loop.append(checked_hook(hook, may_be_async=True))
        return hook

    @property
    def workflows(self) -> Workflows:
        return Workflows(self.sync.workflows)

    @property
    def usage(self) -> state.UsageReport[UsageReport]:
        return state.UsageReport(self.sync.usage)

    @property
    def settings(self) -> state.Settings:
        return state.Settings(self.sync.settings)

    @property
    def prompts(self) -> state.PromptHistory:
        return state.PromptHistory(self.sync.prompts)

    @property
    def changes(self) -> state.Changes:
        return state.Changes(self.sync.changes)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _opening_store(function: Callable[P, store.Store]) -> Callable[P, Opening[Store]]:
    @functools.wraps(function)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Opening[Store]:
        return Opening(
            off_loop(lambda: Store(function(*args, **kwargs)), undo=lambda made: made.sync.close())
        )

    return twin


open = _opening_store(open_store)
