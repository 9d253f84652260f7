"""A store of many sessions beside one a tenth its size, and beside `grep -r` over the same text."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import turnkeep
from benchmarks import report, stores
from benchmarks.bench import Bench, Messages, Samples, bytes_in, finish, interleaved, timed
from benchmarks.race import append_in_turns

OURS, PEER = "turnkeep", "openai-agents SQLiteSession"
MESSAGES_A_SESSION, FOLDERS = 10, 100
RARE_WORD, RARE_HITS, COMMON_WORD = "quokka", 5, "please"


def run(bench: Bench) -> None:
    _size_with_index(bench)
    few = bench.scaled(10_000, 500)
    small, large, texts = bench.new_path(), bench.new_path(), bench.new_path().parent
    _grow(bench, large, texts, range(few))
    shutil.copy(large, small)
    _grow(bench, large, texts, range(few, 10 * few))
    os.sync()  # or writing back what was just made would disturb the times

    acts = {
        "the first page of the list": _list,
        "resume_latest, and its request": _resume_latest,
        "a rare-word search": _search_rare,
        "a search for a word of all sessions": _search_common,
    }
    for name, act in acts.items():
        paths = {f"{few:,} sessions": small, f"{10 * few:,} sessions": large}
        trials = {size: partial(_newly_opened, path, act) for size, path in paths.items()}
        samples = interleaved(trials, bench.scaled(40, 10))
        report.times(f"Newly opened: {name}", samples)
        before, after = samples.values()
        bound = None if act is _search_common else 2
        report.target("slower with ten times the sessions", after.p50 / before.p50, at_most=bound)
    _beside_grep(bench, large, texts)
    _append(bench, large)


def _size_with_index(bench: Bench) -> None:
    paths = {OURS: bench.new_path(), PEER: bench.new_path()}
    for opener, path in zip((stores.turnkeep_sync, stores.sqlite_session), paths.values(), strict=True):
        for index, messages in enumerate(bench.sessions):
            with opener(str(path), f"s{index}", True) as handle:
                for message in messages:
                    finish(handle.append(message))
    without = bytes_in(paths[OURS].parent)
    with turnkeep.open(paths[OURS]) as store:
        store.search(RARE_WORD)
    ours, peer = (bytes_in(path.parent) for path in paths.values())
    report.sizes("Size after closing", {"turnkeep, indexed": ours, "turnkeep, before": without, PEER: peer})
    report.target("file with the index, smaller", peer / ours, at_least=2.5, goal=4)


def _grow(bench: Bench, path: Path, texts: Path, numbers: range) -> None:
    """Each session is a slice of the workload, after a prompt with a word that no other has."""
    pool, rest = [message for messages in bench.sessions for message in messages], MESSAGES_A_SESSION - 1
    slices = [pool[start : start + rest] for start in range(0, len(pool) - rest, rest)]
    plain = ["\n".join(_strings(messages)).encode(errors="replace") for messages in slices]
    with turnkeep.open(path, durability="process") as store:
        for number in numbers:
            is_rare = number % 100 == 50 and number < 100 * RARE_HITS
            prompt = f"Please look at ticket t{number * 2654435761 % 2**32:x}. {RARE_WORD * is_rare}\n"
            messages: Messages = [{"role": "user", "content": prompt}, *slices[number % len(slices)]]
            folder = texts / str(number % FOLDERS)
            with store.create(directory=folder) as session:
                session.append(messages, "anthropic")
            folder.mkdir(exist_ok=True)
            (folder / f"{number}.txt").write_bytes(prompt.encode() + plain[number % len(slices)])
        start = time.perf_counter()
        _search_rare(store)
        seconds, count = time.perf_counter() - start, len(numbers) * MESSAGES_A_SESSION
    print(
        f"\nThe first search indexed {count:,} new messages in {report.duration(seconds)}"
        f" ({count / seconds:,.0f} a second). The store has {bytes_in(path.parent) / 1e6:,.0f} MB.",
        flush=True,
    )


def _strings(value: Any) -> Iterator[str]:
    """What search covers. It leaves grep no JSON, signature or id to read."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict) and "input" in value:
        yield from _strings(list(value["input"].values()))
    elif isinstance(value, dict):
        yield from _strings(value.get("content") or value.get("text"))


def _newly_opened(path: Path, act: Callable[[turnkeep.Store], None]) -> float:
    with turnkeep.open(path) as store:
        return timed(act, store)


def _list(store: turnkeep.Store) -> None:
    assert len(store.sessions()) == 50


def _resume_latest(store: turnkeep.Store) -> None:
    assert store.resume_latest().history("anthropic", model=stores.MODEL).messages


def _search_rare(store: turnkeep.Store) -> None:
    assert len(store.search(RARE_WORD)) == RARE_HITS


def _search_common(store: turnkeep.Store) -> None:
    assert len(store.search(COMMON_WORD)) == 20


def _beside_grep(bench: Bench, path: Path, texts: Path) -> None:
    def lines(*command: str | Path) -> None:
        done = subprocess.run(command, check=True, capture_output=True, env={**os.environ, "LC_ALL": "C"})
        assert sum(RARE_WORD.encode() in line for line in done.stdout.splitlines()) >= RARE_HITS

    def open_and_search() -> None:
        with turnkeep.open(path) as store:
            _search_rare(store)

    command = (sys.executable, "-m", "turnkeep", "--db", path, "search", RARE_WORD)
    trials = {
        "open, store.search, close": partial(timed, open_and_search),
        "`turnkeep search`, with Python's start-up": partial(timed, lines, *command),
        "grep -r, from the page cache": partial(timed, lines, "grep", "-r", RARE_WORD, texts),
    }
    samples = interleaved(trials, bench.scaled(5, 2))
    report.times(f"A rare word in {bytes_in(texts) / 1e6:,.0f} MB of text", samples)
    library, process, grep = (own.p50 for own in samples.values())
    report.target("search, faster than grep", grep / library, at_least=20)
    report.target("the command, faster than grep", grep / process)


def _append(bench: Bench, path: Path) -> None:
    contestants = {OURS: stores.turnkeep_sync, PEER: stores.sqlite_session}
    targets = {OURS: str(path), PEER: str(bench.new_path())}
    samples = {name: Samples() for name in contestants}
    for index, messages in enumerate(bench.sessions):
        append_in_turns(contestants, targets, f"s{index}", messages, samples)
    report.times("Append one message, synced to disk", samples)
    report.note("turnkeep appends to the large, indexed store; the peer to an empty one.")
    report.target("append, faster by mean", samples[PEER].mean / samples[OURS].mean, at_least=1.3, goal=2)
