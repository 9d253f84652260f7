"""Following for asyncio. A follower waits on the loop, and takes a thread only to read."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from turnkeep.aio.bridge import off_loop
from turnkeep.following.events import FollowEvent
from turnkeep.following.follower import Follower, MustRead


async def events(begin: Callable[[], Follower], timeout: float | None) -> AsyncGenerator[FollowEvent, None]:
    follower, loop, woken = await off_loop(begin), asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(woken.set)

    while True:
        deadline = None if timeout is None else loop.time() + timeout
        while (event := await _poll(follower)) is None:
            woken.clear()
            try:
                with follower.feed.telling(wake, follower.seen):
                    async with asyncio.timeout_at(deadline):
                        await woken.wait()
            except TimeoutError:
                return
        yield event


async def _poll(follower: Follower) -> FollowEvent | None:
    with suppress(MustRead):
        return follower.poll(may_read=False)
    return await off_loop(follower.poll)
