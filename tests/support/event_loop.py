"""For tests that run on an event loop."""

import asyncio
import functools
import time


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def eventually(condition, seconds=20):
    """Like `wait_until`, with the loop running meanwhile."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"this did not happen within {seconds} seconds"
        await asyncio.sleep(0.01)
    return value
