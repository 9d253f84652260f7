"""Thousands of asyncio sessions stream at once in one process, with default options."""

import asyncio
import multiprocessing
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import turnkeep
import turnkeep.aio
from benchmarks import report
from benchmarks.bench import Bench, Samples
from tests.support.postgres import Cluster, find_program

_TICK = 0.01
_EVENTS_A_SECOND = 5  # of each session, if the process keeps up


@dataclass
class _Seen:
    errors: Counter[str] = field(default_factory=Counter)
    stalls: Samples = field(default_factory=Samples)
    threads: int = 0
    events: int = 0
    streamed_for: float = 0
    taken: int = 0


def run(bench: Bench) -> None:
    sessions, seconds = bench.scaled((2000, 20), (500, 3))  # at full size, longer than a lease
    _measure("SQLite", str(bench.new_path()), sessions, seconds)
    if not find_program("initdb"):
        report.note("Left out: PostgreSQL is not installed.")
        return
    with Cluster(fsync=True) as cluster:
        _measure("PostgreSQL", cluster.url, sessions, seconds)


def _measure(name: str, target: str, sessions: int, seconds: float) -> None:
    seen = asyncio.run(_crowd(target, sessions, seconds))
    figures = {
        "events a second": f"{seen.events / seen.streamed_for:,.0f}",
        "stall of the loop, p50": report.duration(seen.stalls.p50),
        "stall of the loop, p99": report.duration(seen.stalls.p99),
    }
    title = f"{name}: {sessions:,} replies open at once for {seconds} s"
    report.table(title, [""], {label: [figure] for label, figure in figures.items()})
    if seen.errors:
        report.note(str(dict(seen.errors)))
    report.target("errors, and replies not stored whole", seen.errors.total(), at_most=0, unit="")
    report.target("leases that another process could take", seen.taken, at_most=0, unit="")
    report.target("most threads", seen.threads, at_most=63, unit="")
    report.target("longest stall of the loop", max(seen.stalls), at_most=0.2, unit=" s")


async def _crowd(target: str, sessions: int, seconds: float) -> _Seen:
    seen, texts = _Seen(), dict[str, str]()
    opened, all_open, enough = Counter[None](), asyncio.Event(), asyncio.Event()
    processes = multiprocessing.get_context("spawn")
    begin, end, taken = processes.Event(), processes.Event(), processes.Value("i", 0)
    rival = processes.Process(target=_rival, args=(target, sessions, begin, end, taken))
    rival.start()

    def has_opened() -> None:
        opened[None] += 1
        if opened[None] == sessions:
            all_open.set()

    async def turn(store: turnkeep.aio.Store, id: str) -> None:
        pieces: list[str] = []
        try:
            async with store.create(id) as session:
                await session.add_user("Tell me a story.")
                async with session.reply(await session.history("openai-chat")) as reply:
                    has_opened()
                    while not enough.is_set():
                        await asyncio.sleep(random.uniform(0, 2 / _EVENTS_A_SECOND))
                        pieces.append(f"word {len(pieces)} ")
                        await reply.feed({"choices": [{"index": 0, "delta": {"content": pieces[-1]}}]})
                        seen.events += all_open.is_set() and not end.is_set()
                    await reply.feed({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
            texts[id] = "".join(pieces)
        except turnkeep.TurnkeepError as error:
            seen.errors[error.code] += 1
            if not pieces:
                has_opened()

    async with turnkeep.aio.open(target) as store:
        watching = asyncio.create_task(_watch(seen))
        turns = asyncio.gather(*(turn(store, str(number)) for number in range(sessions)))
        await all_open.wait()
        began = time.perf_counter()
        begin.set()
        await asyncio.sleep(seconds)
        end.set()
        seen.streamed_for = time.perf_counter() - began
        await asyncio.to_thread(rival.join)
        enough.set()
        await turns
        watching.cancel()
        for id, text in texts.items():
            last = store.sync.read(id).transcript()[-1]
            if last.text != text or last.interrupted:
                seen.errors["not whole"] += 1
    assert rival.exitcode == 0
    seen.taken = taken.value
    return seen


async def _watch(seen: _Seen) -> None:
    while True:
        start = time.perf_counter()
        await asyncio.sleep(_TICK)
        seen.stalls.append(time.perf_counter() - start - _TICK)
        seen.threads = max(seen.threads, threading.active_count())


def _rival(target: str, sessions: int, begin: Any, end: Any, taken: Any) -> None:
    """Another worker, which tries a hundred sessions a second."""
    begin.wait()
    with turnkeep.open(target) as store:
        while not end.wait(0.01):
            try:
                store.resume(str(random.randrange(sessions))).close()
                taken.value += 1
            except turnkeep.SessionBusy:
                pass
