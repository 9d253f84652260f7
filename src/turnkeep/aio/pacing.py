"""Spreads work that is done on the event loop itself over the loop's rounds."""

import asyncio
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_TASKS_A_ROUND = 64


class _Turnstile:
    """Lets a few tasks through in each round of a loop, so that thousands at once do not stall it."""

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._passed = 0

    def wait(self, loop: asyncio.AbstractEventLoop) -> "asyncio.Future[None] | None":
        """What to wait for, unless the caller may go on at once."""
        if not self._passed:
            loop.call_soon(self._next_round, loop)
        if self._passed < _TASKS_A_ROUND:
            self._passed += 1
            return None
        self._waiting.append(turn := loop.create_future())
        return turn

    def _next_round(self, loop: asyncio.AbstractEventLoop) -> None:
        self._passed = min(len(self._waiting), _TASKS_A_ROUND)
        for _ in range(self._passed):
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
        if self._passed:
            loop.call_soon(self._next_round, loop)


_turnstiles: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Turnstile]" = weakref.WeakKeyDictionary()


async def on_loop(action: Callable[[], Awaitable[T]]) -> T:
    """Run `action` in its turn. As in `off_loop`, cancelling the task does not skip it."""
    loop = asyncio.get_running_loop()
    turnstile = _turnstiles.get(loop) or _turnstiles.setdefault(loop, _Turnstile())
    if turn := turnstile.wait(loop):
        try:
            await turn
        except asyncio.CancelledError:
            with suppress(Exception):
                await action()
            raise
    return await action()
