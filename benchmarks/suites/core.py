"""The hot paths on SQLite."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import turnkeep
from benchmarks import report, stores
from benchmarks.bench import Bench, Samples, interleaved, timed
from benchmarks.race import race

OURS, PEER, FLOOR = "turnkeep", "openai-agents SQLiteSession", "floor: write + fdatasync, json.loads"


def run(bench: Bench) -> None:
    contestants = {
        OURS: stores.turnkeep_sync,
        "turnkeep.aio": stores.turnkeep_aio,
        PEER: stores.sqlite_session,
        FLOOR: stores.floor,
    }
    append, resume, size = race(bench, contestants, bench.sessions, passes=bench.scaled(3, 1))
    report.target("append, faster by mean", append[PEER].mean / append[OURS].mean, at_least=1.3, goal=2)
    report.target("append, faster by p50", append[PEER].p50 / append[OURS].p50)
    report.target("append, over the floor by mean", append[OURS].mean / append[FLOOR].mean, goal=1.5)
    report.target("resume, faster by p50", resume[PEER].p50 / resume[OURS].p50, at_least=2, goal=3)
    report.target("file, smaller", size[PEER] / size[OURS], at_least=3, goal=4)
    _steps_of_a_resume(bench)
    _deltas(bench)
    _start_up(bench)


def _steps_of_a_resume(bench: Bench) -> None:
    path, ids = bench.new_path(), [f"s{index}" for index in range(len(bench.sessions))]
    with turnkeep.open(path) as store:
        for id, messages in zip(ids, bench.sessions, strict=True):
            store.create(id).append(messages, format="anthropic")
    steps = {
        "read, decompress, decode and fold": lambda store, id: store.read(id).context(),
        "... and build the provider's dicts": lambda store, id: store.read(id).items("anthropic"),
        "... and repair": lambda store, id: store.read(id).history("anthropic", model=stores.MODEL),
        "... and take the lease": lambda store, id: store.resume(id).history("anthropic", model=stores.MODEL),
    }

    def trial(step: Callable[[turnkeep.Store, str], object]) -> float:
        seconds = 0.0
        for id in ids:
            with turnkeep.open(path) as store:
                seconds += timed(step, store, id)
        return seconds

    trials = {name: partial(trial, step) for name, step in steps.items()}
    report.times("Where a resume's time goes", interleaved(trials, bench.scaled(30, 5)))


def _deltas(bench: Bench) -> None:
    text, replies, deltas = "a few tokens", bench.scaled(20, 2), 500
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": stores.MODEL, "content": []}
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    samples, written = Samples(), 0
    with turnkeep.open(bench.new_path()) as store, store.create() as session:
        for _ in range(replies):
            session.add_user("Go on.")
            with session.reply(session.history("anthropic", model=stores.MODEL)) as reply:
                reply.feed({"type": "message_start", "message": message})
                reply.feed(
                    {**delta, "type": "content_block_start", "content_block": {"type": "text", "text": ""}}
                )
                before = _bytes_written()
                samples += [timed(reply.feed, delta) for _ in range(deltas)]
                written += _bytes_written() - before
            assert reply.text == text * deltas
    report.times("Feed one stream event, safe against a kill", {OURS: samples})
    report.target("deltas a second", 1 / samples.mean, at_least=0, goal=10_000, unit="")
    if written:
        report.target(f"written for each delta of {len(text)} characters", written / len(samples), unit=" B")


def _bytes_written() -> int:
    """What this process has handed to write calls. Only Linux tells."""
    counters = Path("/proc/self/io")
    return int(counters.read_text().split()[3]) if counters.exists() else 0


def _start_up(bench: Bench) -> None:
    path = bench.new_path()
    with turnkeep.open(path) as store:
        for number in range(50):
            store.create().add_user(f"Prompt {number}")
    commands = {
        "python -c pass": ["-c", "pass"],
        "import turnkeep": ["-c", "import turnkeep"],
        "import turnkeep, and open a store": ["-c", f"import turnkeep; turnkeep.open({str(path)!r})"],
        "turnkeep list": ["-m", "turnkeep", "--db", str(path), "list"],
        "import agents": ["-c", "import agents"],
    }
    start = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    trials = {name: partial(timed, start, [sys.executable, *command]) for name, command in commands.items()}
    samples = interleaved(trials, bench.scaled(7, 1))
    report.times("Start a process", samples)
    bare, _, ours, listing, peer = (own.p50 for own in samples.values())
    report.target(
        "import and open, as a share of `import agents`", (ours - bare) / (peer - bare), at_most=0.1
    )
    report.target("`turnkeep list`, over `python -c pass`", listing / bare, at_most=8)
