"""Durable streams on PostgreSQL, in turnkeep and in DBOS: the same writer and reader for each.

A piece is the time at which it was written. The reader is a child process, which prints each piece's delay.
"""

import asyncio
import subprocess
import sys
import time
import uuid
from collections.abc import Awaitable, Callable

from benchmarks.bench import Samples
from tests.support.children import child_environment
from turnkeep import aio

Write = Callable[[str], Awaitable[object]]
Script = Callable[[Write], Awaitable[None]]
Stream = Callable[[str, Script], Awaitable[None]]


def turnkeep_stream(store: aio.Store) -> Stream:
    async def stream(id: str, script: Script) -> None:
        async with store.create(id) as session, session.reply() as reply:
            await script(reply.write)

    return stream


def dbos_stream(url: str) -> Stream:
    """Written from a step, as a model's reply would be. That is cheaper than from the workflow itself."""
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "enable_otlp": False})
    scripts: dict[str, Script] = {}

    @DBOS.step()
    async def reply(id: str) -> None:
        await scripts.pop(id)(lambda text: DBOS.write_stream_async("reply", text))

    @DBOS.workflow()
    async def turn(id: str) -> None:
        await reply(id)

    async def stream(id: str, script: Script) -> None:
        scripts[id] = script
        with SetWorkflowID(id):
            await turn(id)

    DBOS.launch()
    return stream


async def delivery(stream: Stream, kind: str, url: str, pieces: int) -> Samples:
    """At a model's pace, about 40 pieces a second."""
    id, delays = uuid.uuid4().hex, Samples()

    async def script(write: Write) -> None:
        command = [sys.executable, "-u", "-m", __name__, kind, url, id, str(pieces)]
        await write("0 ")
        with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE, text=True) as reader:
            assert reader.stdout is not None
            await asyncio.to_thread(reader.stdout.readline)
            await asyncio.sleep(1)  # for it to start listening
            for _ in range(pieces):
                await write(f"{time.monotonic()} ")
                await asyncio.sleep(0.023)
            delays.extend(map(float, (await asyncio.to_thread(reader.stdout.read)).split()))

    await stream(id, script)
    assert len(delays) == pieces
    return delays


async def writes_a_second(stream: Stream, streams: int, pieces: int) -> float:
    async def script(write: Write) -> None:
        for _ in range(pieces):
            await write("a few words ")

    start = time.perf_counter()
    await asyncio.gather(*(stream(uuid.uuid4().hex, script) for _ in range(streams)))
    return streams * pieces / (time.perf_counter() - start)


def _read(kind: str, url: str, id: str, pieces: str) -> None:
    if kind == "dbos":
        from dbos import DBOSClient

        texts = DBOSClient(system_database_url=url, use_listen_notify=True).read_stream(id, "reply")
    else:
        import turnkeep

        texts = (event.text for event in turnkeep.open(url).follow(id) if event.type == "text")
    delays = (time.monotonic() - float(piece) for text in texts for piece in text.split())
    for _, delay in zip(range(int(pieces) + 1), delays, strict=False):
        print(delay)


if __name__ == "__main__":
    _read(*sys.argv[1:])
