"""Followers and the status index, on both databases. The writer is always another process."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import turnkeep
import turnkeep.aio
from benchmarks import report
from benchmarks.bench import Bench, Samples, interleaved, timed
from tests.support.postgres import Cluster, find_program

_PAUSE = 0.05  # between two deltas of one session


def run(bench: Bench) -> None:
    _on(bench, "SQLite", lambda: str(bench.new_path()))
    if not find_program("initdb"):
        report.note("Left out: PostgreSQL is not installed.")
        return
    with Cluster(fsync=True) as cluster:
        joint = "&" if "?" in cluster.url else "?"
        _on(bench, "PostgreSQL", lambda: f"{cluster.url}{joint}schema=s{time.time_ns()}")


def _on(bench: Bench, name: str, new_target: Callable[[], str]) -> None:
    print(f"\n{name}")
    seconds = bench.scaled(8, 2)
    delays, _ = asyncio.run(_follow(new_target(), 1, 1, 0.011, seconds))
    report.times("From before a delta's commit to its follower", {"one follower": delays})
    report.target("p99", delays.p99 * 1000, at_most=50, unit=" ms")
    few, many = (
        asyncio.run(_follow(new_target(), sessions, followers, _PAUSE * 10, seconds))
        for sessions, followers in [(2, 10), (200, 1000)]
    )
    report.times("Every session streaming", {"10 followers of 2": few[0], "1,000 of 200": many[0]})
    report.note(f"Queries a second: {few[1]:.0f} for 10 followers, {many[1]:.0f} for 1,000.")
    report.target("queries of 1,000 followers, over those of 10", many[1] / few[1], at_most=1.5)
    _finding(new_target, bench.scaled(100_000, 10_000))


def _stream(target: str, sessions: int, pause: float, ready: "multiprocessing.synchronize.Event") -> None:
    """Each delta is the time just before it is written. Both processes read the same monotonic clock."""
    store, replies = turnkeep.open(target, delta_window=0), []
    for number in range(sessions):
        session = store.create(str(number))
        session.add_user("go")
        replies.append(session.reply(session.history("anthropic")).__enter__())
    ready.set()
    while True:
        for reply in replies:
            reply.write(f"{time.monotonic()} ")
            time.sleep(pause / sessions)


@contextmanager
def _streaming(target: str, sessions: int, pause: float) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    writer = context.Process(target=_stream, args=(target, sessions, pause, ready))
    writer.start()
    try:
        ready.wait()
        yield
    finally:
        writer.kill()
        writer.join()


async def _follow(
    target: str, sessions: int, followers: int, pause: float, seconds: float
) -> tuple[Samples, float]:
    """The delays, and the queries a second."""
    delays, queries, began = Samples(), [0], float("inf")
    with _streaming(target, sessions, pause):
        async with turnkeep.aio.open(target) as store:
            db = store.sync._db

            def counted(*arguments: object, query: Callable = db.query) -> object:
                queries[0] += 1
                return query(*arguments)

            async def listen(id: str, connected: asyncio.Event) -> None:
                async for event in store.follow(id):
                    connected.set()
                    if event.type == "text":
                        now = time.monotonic()
                        delays.extend(now - sent for sent in map(float, event.text.split()) if sent > began)

            connected = [asyncio.Event() for _ in range(followers)]
            tasks = [asyncio.create_task(listen(str(at % sessions), one)) for at, one in enumerate(connected)]
            await asyncio.gather(*(one.wait() for one in connected))
            await asyncio.sleep(1)
            db.query, began = counted, time.monotonic()
            await asyncio.sleep(seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    return delays, queries[0] / seconds


def _finding(new_target: Callable[[], str], most: int) -> None:
    stores = {f"among {size:,}": _filled(new_target(), size) for size in (1000, most)}
    trials = {
        name: partial(timed, partial(store.sessions, status="unfinished")) for name, store in stores.items()
    }
    small, large = (samples := interleaved(trials, 100)).values()
    report.times("Finding 10 unfinished sessions", samples)
    report.target("the large store, over the small, by p50", large.p50 / small.p50, at_most=2)
    for store in stores.values():
        assert len(store.sessions(status="unfinished")) == 10
        store.close()


def _filled(target: str, size: int) -> turnkeep.Store:
    """The unfinished ones are the oldest. The idle ones are bare rows, since no list reads a log."""
    store = turnkeep.open(target)
    for _ in range(10):
        with store.create() as session:
            session.add_user("go")
    sql = (
        "WITH RECURSIVE numbers(n) AS (SELECT 11 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
        " INSERT INTO sessions (log, namespace, id, base, head, sealed, last_jump, listed, created_at,"
        " updated_at, kind, title, title_source, directory, parent_id, forked_from, status)"
        " SELECT n, '', 'idle ' || n, 0, 0, 0, 0, 1, now_us(), now_us() + n,"
        " 'chat', '', '', '', '', '', 'idle' FROM numbers"
    )
    store._db.write("fill", lambda tx: tx.run(sql, size))
    return store
