"""What a key adds to a turn and to the file, on SQLite."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import turnkeep
from benchmarks import report, turns
from benchmarks.bench import Bench, Messages, bytes_in, timed
from benchmarks.stores import MODEL, warm_up

KEYS = {"plain": None, "encrypted": os.urandom(32)}


@contextmanager
def _way(key: bytes | None, how: str, target: str, id: str, messages: Messages) -> Iterator[Any]:
    with turnkeep.open(target, key=key) as store, store.create(id) as session:
        session.append(messages, format="anthropic")
    with turnkeep.open(target, key=key, **({"cache_bytes": 0} if "disk" in how else {})) as store:
        warm_up(store, target)
        yield (
            partial(timed, turns.turn, store.resume(id))
            if "open" in how
            else partial(timed, turns.resumed_turn, store, id)
        )


def run(bench: Bench) -> None:
    joined = [message for messages in bench.sessions for message in messages]
    for length, sessions in ((20, 40), (len(joined), 12)):
        messages = turns.beginning(joined, length)
        for how in ("kept open", "resumed from memory", "resumed from the disk"):
            ways = {name: partial(_way, key, how) for name, key in KEYS.items()}
            samples = turns.race(ways, messages, lambda: str(bench.new_path()), bench.scaled(sessions, 2))
            report.times(f"A turn after {len(messages):,} messages, {how}", samples)
            report.target(
                "encrypted, of plain by p50", samples["encrypted"].p50 / samples["plain"].p50, at_most=1.1
            )

    short = [turns.beginning(joined[start:], 20) for start in range(0, len(joined), 20)]
    for title, sessions_ in (("the long sessions", bench.sessions), ("sessions of 20 messages", short)):
        sizes = {name: _sizes(bench, key, sessions_) for name, key in KEYS.items()}
        for index, what in enumerate(("The file", "With the search index")):
            report.sizes(f"{what}, {title}", {name: both[index] for name, both in sizes.items()})
            report.target(
                "encrypted, of plain", sizes["encrypted"][index] / sizes["plain"][index], at_most=1.1
            )


def _sizes(bench: Bench, key: bytes | None, sessions: list[Messages]) -> tuple[int, int]:
    """Written a message at a time, with a usage fact for each reply."""
    path = bench.new_path()
    with turnkeep.open(path, key=key, durability="process") as store:
        for number, messages in enumerate(sessions):
            with store.create(metadata={"user": f"user-{number}"}) as session:
                for message in messages:
                    session.append([message], format="anthropic")
                    if message["role"] == "assistant":
                        session.usage.record(turnkeep.Usage(20_000, 300), model=MODEL, provider="anthropic")
    alone = bytes_in(path.parent)
    with turnkeep.open(path, key=key, durability="process") as store:
        store.search("test")
    return alone, bytes_in(path.parent)
