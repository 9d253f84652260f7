"""The threads on which the synchronous core runs.

They are not the loop's own, which slow tools may fill. Nor are they a `ThreadPoolExecutor`: its futures and
semaphore double the cost of the hop, which every awaited call pays.
"""

import atexit
import functools
import os
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from turnkeep.model.locks import new_lock
from turnkeep.storage.processes import start_thread

T = TypeVar("T")

# More would only fight over the interpreter, and over the loop's turn at it.
MAX_THREADS = 32


class Job(Generic[T]):
    """Once `done`, it has an `error` or a `result`. `on_done` is called on the worker and must not raise."""

    result: T
    error: BaseException | None = None
    done = False

    def __init__(self, action: Callable[[], T], on_done: Callable[[], None]) -> None:
        self._action, self.on_done = action, on_done

    def run(self) -> None:
        try:
            self.result = self._action()
        except BaseException as error:
            self.error = error
        self.done = True


class _Pool:
    """Threads start only as they are needed."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job[Any]] = SimpleQueue()
        self._lock = new_lock()
        self._threads = 0
        self.unfinished: set[Job[Any]] = set()

    def submit(self, job: Job[Any]) -> None:
        with self._lock:
            if self._threads < min(len(self.unfinished) + 1, MAX_THREADS):
                start_thread(f"turnkeep_{self._threads}", self._serve)
                self._threads += 1
            try:
                self.unfinished.add(job)
                self._jobs.put(job)
            except BaseException:  # Ctrl-C: the exit must not wait for a job that no thread will get
                self.unfinished.discard(job)
                raise

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            job.run()
            self.unfinished.discard(job)  # first, or the caller's next job would start another thread
            job.on_done()
            del job  # an idle thread must not keep a result alive


@functools.cache
def _pool(pid: int) -> _Pool:
    """A forked child has none of its parent's threads."""
    return _Pool()


def submit(job: Job[Any]) -> None:
    _pool(os.getpid()).submit(job)


@atexit.register
def _finish_jobs() -> None:
    """Daemon threads would otherwise stop wherever they are."""
    while _pool(os.getpid()).unfinished:
        time.sleep(0.005)
