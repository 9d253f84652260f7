"""Runs the synchronous core off the event loop."""

import asyncio
import contextvars
import functools
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from turnkeep.aio import workers
from turnkeep.model.errors import SessionBusy

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")

WAIT_STEP = 0.1


async def off_loop(action: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """Run `action` to its end, even if the task is cancelled. Then nobody gets its result: `undo` does."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def on_done() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(wake)

    job = workers.Job(functools.partial(contextvars.copy_context().run, action), on_done)
    workers.submit(job)
    try:
        await woken
    except asyncio.CancelledError:
        while not job.done:
            woken = loop.create_future()
            with suppress(asyncio.CancelledError):
                await woken
        if job.error is None and undo is not None:
            await off_loop(lambda: undo(job.result))
        raise
    if job.error is not None:
        raise job.error
    return job.result


async def once_free(attempt: Callable[[], Awaitable[T]], wait: float) -> T:
    """Wait for a lease on the loop, where that can be cancelled and takes no thread."""
    deadline = time.monotonic() + wait
    while True:
        try:
            return await attempt()
        except SessionBusy:
            if (left := deadline - time.monotonic()) <= 0:
                raise
        await asyncio.sleep(min(WAIT_STEP, left))


class Twin(Generic[S]):
    """Wraps an object of the synchronous API, which `sync` gives back."""

    def __init__(self, sync: S) -> None:
        self.sync = sync

    async def _run(self, action: Callable[[], T]) -> T:
        return await off_loop(action)

    def __repr__(self) -> str:
        return f"<asynchronous {self.sync!r}>"


def awaited(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """A `Twin`'s version of a synchronous method, with the same signature and documentation."""

    @functools.wraps(method)
    async def twin(self: Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(lambda: method(self.sync, *args, **kwargs))

    return twin


class Deferred(Awaitable[T]):
    """For a property. It starts when it is awaited, so a debugger may look at it and leave it."""

    def __init__(self, start: Callable[[], Awaitable[T]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, T]:
        return self._start().__await__()


class _Closable(Protocol):
    def close(self) -> Awaitable[None]: ...


C = TypeVar("C", bound=_Closable)


class Opening(Coroutine[Any, Any, C]):
    """What `open`, `resume` and the like return: await it, or use it with `async with`."""

    def __init__(self, coroutine: Coroutine[Any, Any, C]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, C]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> C:
        self._opened = await self
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()
