"""What a suite is given, and how it takes times."""

import asyncio
import gc
import inspect
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Messages = list[dict[str, Any]]

_LOOP = asyncio.new_event_loop()


@dataclass
class Bench:
    sessions: list[Messages]  # in Anthropic's format
    folder: Path  # temporary
    quick: bool = False
    corpus: Path | None = None
    _files: Iterator[int] = field(default_factory=itertools.count)

    def scaled(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def new_path(self) -> Path:
        """A file name in an empty folder of its own."""
        folder = self.folder / str(next(self._files))
        folder.mkdir()
        return folder / "store.db"


class Samples(list[float]):
    """Times in seconds."""

    def percentile(self, percent: float) -> float:
        return sorted(self)[max(0, math.ceil(len(self) * percent / 100) - 1)]

    @property
    def p50(self) -> float:
        return self.percentile(50)

    @property
    def p99(self) -> float:
        return self.percentile(99)

    @property
    def mean(self) -> float:
        return sum(self) / len(self)


def finish(result: Any) -> Any:
    """`result`, awaited if need be."""
    return _LOOP.run_until_complete(result) if inspect.isawaitable(result) else result


def timed(action: Callable[..., Any], *arguments: Any) -> float:
    """Seconds that `action` takes. For a coroutine, starting and stopping the event loop is left out."""
    start = time.perf_counter()
    result = action(*arguments)
    elapsed = time.perf_counter() - start
    if inspect.isawaitable(result):
        elapsed += finish(_timed_await(result))
    return elapsed


async def _timed_await(awaitable: Awaitable[Any]) -> float:
    start = time.perf_counter()
    result = await awaitable
    elapsed = time.perf_counter() - start
    del result  # freed after the clock stops, as in `timed`
    return elapsed


def rotated(items: Sequence[T], turn: int) -> list[T]:
    """Each gets its turn at going first."""
    turn %= len(items)
    return [*items[turn:], *items[:turn]]


def interleaved(trials: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Samples]:
    """Run the trials in turn, so that noise hits them all. A trial sets itself up and returns `timed(...)`.

    One extra round warms up imports and the page cache.
    """
    samples = {name: Samples() for name in trials}
    quieten_collector()
    for turn in range(rounds + 1):
        for name in rotated(list(trials), turn):
            gc.collect()
            seconds = trials[name]()
            if turn:
                samples[name].append(seconds)
    return samples


def quieten_collector() -> None:
    """The collector stays on, but need not walk the workload and every imported framework."""
    gc.collect()
    gc.freeze()


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
