"""Appends the same messages to several stores, then loads them back, with the stores taking turns."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import report
from benchmarks.bench import (
    Bench,
    Messages,
    Samples,
    bytes_in,
    finish,
    interleaved,
    quieten_collector,
    rotated,
    timed,
)
from benchmarks.stores import Opener

# Short enough for noise to hit every store, long enough that none always starts on cold CPU caches.
_MESSAGES_A_TURN = 20


class Results(NamedTuple):
    append: dict[str, Samples]
    resume: dict[str, Samples]
    size: dict[str, int]


def race(
    bench: Bench,
    stores: Mapping[str, Opener],
    sessions: list[Messages],
    *,
    passes: int = 1,
    new_target: Callable[[], str] | None = None,
    size_of: Callable[[str], int] = lambda path: bytes_in(Path(path).parent),
) -> Results:
    """Measure and print. Each of the `passes` writes the sessions into new stores."""
    append = {name: Samples() for name in stores}
    for _ in range(passes):
        targets = {name: new_target() if new_target else str(bench.new_path()) for name in stores}
        for index, messages in enumerate(sessions):
            append_in_turns(stores, targets, f"s{index}", messages, append)
    size = {name: size_of(target) for name, target in targets.items()}
    trials = {name: partial(_load_all, stores[name], targets[name], len(sessions)) for name in stores}
    resume = interleaved(trials, bench.scaled(30, 5))
    for name, opener in stores.items():
        _check_kept(name, opener, targets[name], sessions[0])
    report.times("Append one message, synced to disk", append)
    report.times("Resume every session, from a newly opened store", resume)
    report.note("turnkeep takes the lease and renders a repaired request; the others only load.")
    report.sizes("Size after closing", size)
    return Results(append, resume, size)


def append_in_turns(
    stores: Mapping[str, Opener],
    targets: dict[str, str],
    id: str,
    messages: Messages,
    into: dict[str, Samples],
) -> None:
    with ExitStack() as stack:
        handles = {name: stack.enter_context(stores[name](targets[name], id, True)) for name in stores}
        quieten_collector()
        for turn, start in enumerate(range(0, len(messages), _MESSAGES_A_TURN)):
            for name in rotated(list(stores), turn):
                handle = handles[name]
                for message in messages[start : start + _MESSAGES_A_TURN]:
                    into[name].append(timed(handle.append, handle.prepare(message)))


def _load_all(opener: Opener, target: str, count: int) -> float:
    seconds = 0.0
    for index in range(count):
        with opener(target, f"s{index}", False) as handle:
            seconds += timed(handle.load)
    return seconds


def _check_kept(name: str, opener: Opener, target: str, messages: Messages) -> None:
    """A store that loads less would look faster. Rendering may merge messages, so count the calls."""
    with opener(target, "s0", False) as handle:
        loaded = repr(finish(handle.load()))
    blocks = (block for message in messages for block in message["content"] if isinstance(block, dict))
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    if missing := [id for id in ids if id not in loaded and id.replace("|", "_") not in loaded]:
        raise SystemExit(f"{name} did not give back {len(missing)} of {len(ids)} tool calls")
