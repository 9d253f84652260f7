"""The whole turn on SQLite: a prompt, a request and a recorded reply, all synced to disk."""

from functools import partial

from benchmarks import report, stores, turns
from benchmarks.bench import Bench

PEER, NEW_PEER = "openai-agents SQLiteSession, kept open", "openai-agents SQLiteSession, newly opened"
# For each way: its peer, and how much faster it must be in the longest session, and is hoped to be.
WAYS = {
    "session kept open": (turns.kept_open, PEER, 4, None),
    "resumed and closed": (turns.resumed, PEER, 3, None),
    "resumed and closed, in a newly opened store": (turns.from_a_new_store, NEW_PEER, 1.2, 2),
}


def run(bench: Bench) -> None:
    stores.check_sqlite_syncs()
    ways: dict[str, turns.Way] = {PEER: turns.sqlite_session, NEW_PEER: turns.new_sqlite_session}
    for name, (way, *_) in WAYS.items():
        ways |= {name: way, f"{name}, asyncio": partial(way, awaited=True)}
    joined = [message for messages in bench.sessions for message in messages]
    for length, sessions in ((20, 16), (200, 8), (len(joined), 8)):
        messages = turns.beginning(joined, length)
        samples = turns.race(ways, messages, lambda: str(bench.new_path()), bench.scaled(sessions, 2))
        report.times(f"A turn after {len(messages):,} messages", samples)
        is_longest = length == len(joined)
        for name, (_, peer, at_least, goal) in WAYS.items():
            for own in (name, f"{name}, asyncio"):
                report.target(
                    f"{own}, faster by p50",
                    samples[peer].p50 / samples[own].p50,
                    at_least=at_least if is_longest else 1,
                    goal=goal if is_longest else None,
                )
    samples = turns.race(ways, joined, lambda: str(bench.new_path()), bench.scaled(4, 1), mixed=True)
    report.times("The same, with all the others between two turns", samples)
    for name, (_, peer, *_) in WAYS.items():
        report.target(f"{name}, faster by p50", samples[peer].p50 / samples[name].p50)
