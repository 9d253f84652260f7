"""Runs the turns of the sessions that were submitted to it, or to any other worker of its name."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from turnkeep.aio.bridge import off_loop
from turnkeep.aio.serving import queueing
from turnkeep.aio.serving.attempt import Attempt, Policy, Turn
from turnkeep.aio.serving.choosing import Chooser
from turnkeep.aio.serving.queueing import IfBusy
from turnkeep.aio.store import Store
from turnkeep.engine.content import Content
from turnkeep.model.errors import InvalidInput, InvalidState, StorageError
from turnkeep.model.limits import checked_id
from turnkeep.state.at_exit import LastTask
from turnkeep.state.inputs import Input
from turnkeep.storage import catalog, dispatch
from turnkeep.storage.dispatch import Ready

log = logging.getLogger("turnkeep")

_POLL_SECONDS = 0.1
_SWEEP_SECONDS = 0.25
_SECONDS_WITHOUT_A_KEY = 10
_SECONDS_TO_HAND_OVER = 5


class Worker:
    """While its `async with` block lasts, awaits `turn(session)` for each session that has work.

    Workers of one `name` share their sessions through the store. Each runs `concurrency` turns at most. A
    turn that raises, or whose worker dies, gets `max_tries` in all and then fails; after an exception the
    next try waits `retry_delay` seconds, doubled each time. A session holds `max_queued` inputs at most.
    Leaving the block hands the sessions over, after giving running tools `tool_grace` seconds to end. So
    does a SIGTERM that the program does not handle itself, before it ends the process.
    """

    def __init__(
        self,
        store: Store,
        turn: Turn,
        *,
        name: str = "default",
        concurrency: int = 100,
        max_tries: int = 5,
        retry_delay: float = 0.5,
        max_queued: int = 20,
        tool_grace: float = 0.5,
    ) -> None:
        if not isinstance(store, Store):
            raise InvalidInput(f"give a store from `await turnkeep.aio.open()`, not {store!r:.60}")
        if not callable(turn):
            raise InvalidInput(f"turn is an async function that takes a session, not {turn!r:.60}")
        for what, count in (
            ("concurrency", concurrency),
            ("max_tries", max_tries),
            ("max_queued", max_queued),
        ):
            if type(count) is not int or not 1 <= count <= 10**6:
                raise InvalidInput(f"{what} must be a whole number from 1 to a million, not {count!r:.40}")
        for what, seconds in (("retry_delay", retry_delay), ("tool_grace", tool_grace)):
            if not isinstance(seconds, int | float) or not 0 <= seconds <= 10**6:
                raise InvalidInput(f"{what} must be from 0 to a million seconds, not {seconds!r:.40}")
        self._store, self._db = store, store.sync._db
        self._only_namespace = store.sync._only_namespace()
        self._policy = Policy(checked_id(name, "a worker's name"), turn, max_tries, retry_delay)
        self._concurrency, self._max_queued, self._tool_grace = concurrency, max_queued, tool_grace
        self._chooser = Chooser(max_tries)
        self._attempts: dict[asyncio.Task[None], Attempt] = {}
        self._poller: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._next_sweep = self._next_watch = 0.0
        self._passed_over: dict[str, float] = {}  # the tenants whose key it lacks, and until when

    @property
    def store(self) -> Store:
        return self._store

    async def submit(
        self,
        id: str,
        content: Content,
        *,
        namespace: str | None = None,
        key: str | None = None,
        if_busy: IfBusy = "queue",
        metadata: Mapping[str, Any] | None = None,
    ) -> Input:
        """Store a prompt for that session, which is created if need be. A repeated `key` adds nothing.

        While a turn is under way, the prompt waits for its end ("queue"), joins it before the next request
        to the model ("steer"), stops it ("interrupt"), or raises `SessionBusy` ("reject").
        The session gets those keys of `metadata` that it does not have yet.
        It also works outside the block, in a process that runs no turns.
        """
        store, name = self._tenant(namespace).sync, self._policy.name
        input = await off_loop(
            lambda: queueing.submit(store, name, id, content, key, if_busy, self._max_queued, metadata)
        )
        if if_busy == "interrupt":
            self._next_watch = 0
        self._woken.set()
        return input

    async def adopt(self, id: str, *, namespace: str | None = None) -> None:
        """Have the workers of this name look after a session, such as a fork, with no new prompt."""
        store = self._tenant(namespace).sync
        await off_loop(lambda: queueing.adopt(store, self._policy.name, id))
        self._woken.set()

    def _tenant(self, namespace: str | None) -> Store:
        if namespace is None:
            return self._store
        if self._only_namespace not in (None, catalog.stored_namespace(namespace)):
            raise InvalidInput(
                f"this worker's store is confined to one namespace, which is not {namespace!r:.60};"
                " give it a store that was opened with none"
            )
        return self._store.namespace(namespace)

    async def __aenter__(self) -> Self:
        if self._poller:
            raise InvalidState("this worker is already running; make another, or leave its block first")
        if self._db.settings.read_only:
            raise InvalidState("a worker writes, and this store was opened read-only", code="read_only")
        self._woken, loop = asyncio.Event(), asyncio.get_running_loop()
        poller = self._poller = asyncio.create_task(self._poll(), name="turnkeep worker")
        # Uvicorn, too, raises the signal again once it has shut down, and so never returns to this block.
        self._on_sigterm = LastTask(
            lambda: asyncio.run_coroutine_threadsafe(self._hand_over(poller), loop),
            self._tool_grace + _SECONDS_TO_HAND_OVER,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        poller, self._poller = self._poller, None
        assert poller is not None
        await self._hand_over(poller)

    async def _hand_over(self, poller: asyncio.Task[None]) -> None:
        poller.cancel()
        attempts = self._attempts.copy()
        try:
            await asyncio.gather(*(attempt.hand_over(self._tool_grace) for attempt in attempts.values()))
        finally:
            for attempt in attempts.values():
                attempt.call_off()
            try:
                await asyncio.wait([poller, *attempts])
            finally:
                self._on_sigterm.end()

    async def _poll(self) -> None:
        is_failing = False
        while not self._db.closed:
            self._woken.clear()
            try:
                await self._look()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    exc_info = not isinstance(error, StorageError)
                    log.error(
                        "the worker cannot look for work, and keeps trying: %s", error, exc_info=exc_info
                    )
                is_failing = True
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._woken.wait()

    async def _look(self) -> None:
        now, room = time.monotonic(), self._concurrency - len(self._attempts)
        # Taken before the query, so that the stop of a session's last turn cannot hit its next one.
        watched = {one.ready.log: one for one in self._attempts.values() if one.token}
        if now < self._next_watch:
            watched = {}
        elif watched:
            self._next_watch = now + _POLL_SECONDS / 2
        if sweep := room > 0 and now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
        where, starting = (self._db, self._policy.name, self._only_namespace), len(self._attempts)

        tokens = {number: attempt.token for number, attempt in watched.items()}

        def look() -> tuple[list[int], list[Ready]]:
            ready = dispatch.abandoned(*where) if sweep else []
            # Some of the first may be those that this worker is just claiming.
            ready += dispatch.free(*where, room + starting) if room else []
            return dispatch.called_off(self._db, tokens), ready

        called_off, ready = await off_loop(look)
        for number in called_off:
            watched[number].call_off()
        self._passed_over = {tenant: until for tenant, until in self._passed_over.items() if until > now}
        ready = [one for one in ready if one.namespace not in self._passed_over]
        running = [attempt.ready for attempt in self._attempts.values()]
        for one in self._chooser.choose(ready, running, self._concurrency - len(running)):
            attempt = Attempt(self._store.namespace(one.namespace), one, self._policy)
            task = asyncio.create_task(attempt.run())
            self._attempts[task] = attempt
            task.add_done_callback(self._on_end)

    def _on_end(self, task: asyncio.Task[None]) -> None:
        attempt = self._attempts.pop(task)
        if attempt.lacks_key:
            self._passed_over[attempt.ready.namespace] = time.monotonic() + _SECONDS_WITHOUT_A_KEY
        if attempt.was_claimed:
            self._woken.set()

    def __repr__(self) -> str:
        return f"<turnkeep.aio.Worker {self._policy.name!r} on {self._db.label}>"
