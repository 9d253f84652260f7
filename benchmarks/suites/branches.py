"""Cost follows the live context, not the length of the session."""

import tracemalloc
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import turnkeep
from benchmarks import report
from benchmarks.bench import Bench, Messages, bytes_in, interleaved, timed
from benchmarks.stores import MODEL

_CONTEXT = 200


def run(bench: Bench) -> None:
    length = bench.scaled(100_000, 5_000)
    context = bench.sessions[0][:_CONTEXT]
    short = _store_of(bench, context[:100])
    long = _store_of(bench, list(islice(cycle(bench.sessions[0]), length - _CONTEXT)) + context)
    _forks(bench, short, long, length)

    plain = _store_of(bench, context)
    with turnkeep.open(long) as store, store.resume("s") as session:
        turns = sum(message.is_prompt for message in session.transcript(limit=_CONTEXT))
        session.compact("The work so far.", keep_turns=turns)
    rewinds = bench.scaled(1000, 100)
    rewound = _store_of(bench, context)
    with turnkeep.open(rewound) as store, store.resume("s") as session:
        for number in range(rewinds):
            session.rewind(session.add_user(f"Attempt {number}").id)
    paths = {
        f"{_CONTEXT} messages": plain,
        f"{length:,} messages, compacted to the same {_CONTEXT}": long,
        f"{_CONTEXT} messages, after {rewinds:,} rewinds": rewound,
    }
    samples = interleaved({name: partial(_resume, path) for name, path in paths.items()}, bench.scaled(50, 5))
    report.times("Resume to a finished request", samples)
    base, compacted, after_rewinds = (own.p50 for own in samples.values())
    report.target("compacted, time", compacted / base, at_most=2)
    report.target("compacted, peak memory of Python objects", _peak(long) / _peak(plain), at_most=2)
    report.target("after rewinds, time", after_rewinds / base, at_most=2)


def _store_of(bench: Bench, messages: Messages) -> Path:
    path = bench.new_path()
    with turnkeep.open(path, durability="process") as store:
        for start in range(0, len(messages), 1000):
            with store.resume("s", create=True) as session:
                session.append(messages[start : start + 1000], format="anthropic")
    return path


def _forks(bench: Bench, short: Path, long: Path, length: int) -> None:
    def fork(path: Path) -> float:
        with turnkeep.open(path) as store:
            return timed(store.fork, "s")

    before = bytes_in(long.parent)
    trials = {"100 messages": partial(fork, short), f"{length:,} messages": partial(fork, long)}
    rounds = bench.scaled(100, 5)
    samples = interleaved(trials, rounds)
    added = (bytes_in(long.parent) - before) / (rounds + 1)
    report.times("Fork", samples)
    of_short, of_long = (own.p50 for own in samples.values())
    report.target("long over short", of_long / of_short, at_most=2)
    report.target("each fork of the long one adds", added / 1000, at_most=16, unit=" KB")


def _resume(path: Path) -> float:
    with turnkeep.open(path) as store:
        return timed(lambda: store.resume("s").history("anthropic", model=MODEL))


def _peak(path: Path) -> int:
    tracemalloc.start()
    try:
        _resume(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
