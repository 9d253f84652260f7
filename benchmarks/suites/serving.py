"""Worker processes behind uvicorn, asked over HTTP as the AI SDK asks. Nothing waits for a model."""

import asyncio
import json
import resource
import signal
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing
from typing import Any, NamedTuple

import psycopg

from benchmarks import chat_service, report, stream_peers
from benchmarks.bench import Bench, Samples
from benchmarks.chat_service import Service
from tests.support.postgres import Cluster, find_program
from turnkeep import aio

LEASE_SECONDS = 3


def run(bench: Bench) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with ExitStack() as stack:
        targets = {"SQLite": str(bench.new_path())}
        if find_program("initdb"):
            targets["PostgreSQL"] = stack.enter_context(Cluster(fsync=True)).url
        for name, target in targets.items():
            print(f"\n{name}")
            with chat_service.running(target) as one, chat_service.running(target) as other:
                asyncio.run(_first_text(bench, one))
                asyncio.run(_crowd(bench, [one, other]))
            _hand_overs(bench, target, name)
        if url := targets.get("PostgreSQL"):
            asyncio.run(_beside_dbos(bench, url))


class Piece(NamedTuple):
    pid: int
    written: float
    received: float


async def _chunks(service: Service, path: str, body: object = None) -> AsyncIterator[dict[str, Any]]:
    """HTTP/1.0 by hand, since a client library would take more of the processor than the service does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
    data = json.dumps(body) if body else ""
    head = f"content-type: application/json\r\ncontent-length: {len(data)}"
    writer.write(f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\n{head}\r\n\r\n{data}".encode())
    try:
        if b" 200 " not in (status := await reader.readline()):
            raise RuntimeError(f"{status!r} {await reader.read()!r}")
        async for line in reader:
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])
    finally:
        writer.close()


async def _pieces(chunks: AsyncIterator[dict[str, Any]]) -> AsyncIterator[Piece]:
    last = None
    async for last in chunks:
        for piece in last.get("delta", "").split():
            pid, written = piece.split(":")
            yield Piece(int(pid), float(written), time.monotonic())
    if last is None or last["type"] != "finish":
        raise RuntimeError(f"a stream ended in {last}")


def _ask(service: Service, id: str, pieces: int, pause: float) -> AsyncIterator[Piece]:
    prompt = {
        "id": uuid.uuid4().hex,
        "role": "user",
        "parts": [{"type": "text", "text": f"{pieces} {pause}"}],
    }
    return _pieces(_chunks(service, "/chat", {"id": id, "messages": [prompt]}))


async def _first_text(bench: Bench, service: Service) -> None:
    """The reply stays open for a while, so that its end does not bring the text."""
    samples = {"in a new chat": Samples(), "in a chat that grows to 50 turns": Samples()}
    for number in range(bench.scaled(51, 11)):
        for own, id in zip(samples.values(), (uuid.uuid4().hex, "growing"), strict=True):
            start = time.monotonic()
            [first] = [piece async for piece in _ask(service, id, 1, 0.1)]
            own += [first.received - start] if number else []
    report.times("From the POST to the first text", samples)
    slower = max(own.p50 for own in samples.values())
    report.target("submit to the first text, p50", slower * 1000, at_most=50, unit=" ms")


async def _crowd(bench: Bench, services: list[Service]) -> None:
    chats, pieces, pause = bench.scaled(500, 50), bench.scaled(40, 10), 0.5

    async def chat(number: int) -> list[Piece]:
        await asyncio.sleep(number * 0.01)
        return [piece async for piece in _ask(services[number % 2], f"crowd-{number}", pieces, pause)]

    streams = await asyncio.gather(*map(chat, range(chats)), return_exceptions=True)
    whole = [one for one in streams if isinstance(one, list) and len(one) == pieces]
    for failure in [one for one in streams if one not in whole][:3]:
        report.note(f"A stream failed: {failure!r:.200}")
    first_end = min(stream[-1].received for stream in whole)
    delays = Samples(piece.received - piece.written for stream in whole for piece in stream)
    report.times(f"{chats} chats on two workers, two pieces a second each", {"write to browser": delays})
    at_once = sum(stream[0].received < first_end for stream in whole)
    report.target("chats streaming at once, all whole", at_once, at_least=chats, unit="")


def _hand_overs(bench: Bench, target: str, name: str) -> None:
    samples = {how: Samples() for how in (signal.SIGTERM, signal.SIGKILL)}
    for _ in range(bench.scaled(3, 1)):
        for how, own in samples.items():
            with chat_service.running(target, LEASE_SECONDS) as one:
                id = uuid.uuid4().hex
                asyncio.run(anext(_ask(one, id, 100, 0.1)))
                with chat_service.running(target, LEASE_SECONDS) as other:
                    own.append(asyncio.run(_hand_over(one, other, id, how)))
    report.times(
        "From the signal to the other worker's first text", {how.name: samples[how] for how in samples}
    )
    report.target("after SIGTERM, slowest", max(samples[signal.SIGTERM]), at_most=1, unit=" s")
    where = f"on another host, with lease_seconds={LEASE_SECONDS}" if name == "PostgreSQL" else "on this host"
    report.target(
        f"after a kill {where}, slowest", max(samples[signal.SIGKILL]), at_most=LEASE_SECONDS + 1, unit=" s"
    )


async def _hand_over(one: Service, other: Service, id: str, how: signal.Signals) -> float:
    async with aclosing(_pieces(_chunks(other, f"/chat/{id}/stream"))) as pieces:
        await anext(pieces)
        start = time.monotonic()
        one.process.send_signal(how)
        first = await anext(piece async for piece in pieces if piece.pid == other.process.pid)
    await anext(_chunks(other, f"/chat/{id}/stop", {"messageId": None}), None)
    return first.received - start


async def _beside_dbos(bench: Bench, url: str) -> None:
    from dbos import DBOS

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE dbos")
    dbos_url = f"{url.rpartition('/')[0]}/dbos"
    async with aio.open(url) as usual, aio.open(url, delta_window=0) as eager:
        contestants = {
            "turnkeep": (stream_peers.turnkeep_stream(usual), "turnkeep", url),
            "turnkeep, delta_window=0": (stream_peers.turnkeep_stream(eager), "turnkeep", url),
            "DBOS streams": (stream_peers.dbos_stream(dbos_url), "dbos", dbos_url),
        }
        pieces = bench.scaled(200, 40)
        delays = {name: await stream_peers.delivery(*own, pieces) for name, own in contestants.items()}
        report.times("From a write to a reader in another process", delays)
        rates = {
            name: [
                f"{await stream_peers.writes_a_second(stream, streams, pieces * 10 // streams):,.0f}"
                for streams in (1, 20)
            ]
            for name, (stream, *_) in contestants.items()
        }
        report.table("Writes a second, from one process", ["1 stream", "20 streams"], rates)
        report.note(
            "DBOS syncs each write. turnkeep syncs at the reply's end, and by default commits every 50 ms."
        )
    DBOS.destroy()
