"""A chat service as a child process. A prompt names the number of pieces to stream, and the pause between.

Each piece is the process id and the time at which it was written, on the machine's monotonic clock.
"""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

import turnkeep
from tests.support.children import child_environment
from tests.support.postgres import free_port
from tests.support.waiting import wait_until
from turnkeep import aio
from turnkeep.storage import processes


class Service(NamedTuple):
    process: subprocess.Popen[bytes]
    port: int


@contextmanager
def running(target: str, lease_seconds: float = 15) -> Iterator[Service]:
    port = free_port()

    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", __name__, target, str(port), str(lease_seconds)]
    with subprocess.Popen(command, env=child_environment()) as process:
        try:
            wait_until(answers)
            yield Service(process, port)
        finally:
            process.kill()


async def turn(session: aio.Session) -> None:
    history = await session.history("anthropic")
    pieces, pause = next(
        message for message in reversed(await session.context()) if message.is_prompt
    ).text.split()
    async with session.reply(history) as reply:
        for _ in range(int(pieces)):
            await reply.write(f"{os.getpid()}:{time.monotonic()} ")
            await asyncio.sleep(float(pause))


def main(target: str, port: str, lease_seconds: str) -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from turnkeep.integrations.asgi import chat_app

    processes._host = lambda: f"host-{port}"  # so that only a lease's end tells the others of a death
    store = aio.Store(turnkeep.open(target, lease_seconds=float(lease_seconds)))
    worker = aio.Worker(store, turn, concurrency=500, max_tries=1_000)

    async def authorize(request: Any, id: str) -> str:
        return f"tenant-{id[-1]}"

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[None]:
        async with store, worker:
            yield

    app = Starlette(routes=[Mount("", chat_app(worker, authorize))], lifespan=lifespan)
    uvicorn.run(app, port=int(port), log_level="critical", timeout_graceful_shutdown=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
