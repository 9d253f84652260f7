"""Saves what is waiting in memory when the process exits, or is asked to by SIGTERM."""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from functools import cache
from types import FrameType

from turnkeep.model.errors import TurnkeepError

_WAIT_SECONDS = 1.0
_waiting: set[Callable[[], None]] = set()
_last_tasks: set["LastTask"] = set()


class LastTask:
    """Work for which a process that has no SIGTERM handler of its own puts off its death.

    `begin` is called on another thread, and `end()` must follow within `seconds`.
    """

    def __init__(self, begin: Callable[[], object], seconds: float) -> None:
        self.begin, self.seconds, self.ended = begin, seconds, threading.Event()
        _last_tasks.add(self)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            _hook_exit()
            _hook_sigterm()

    def end(self) -> None:
        _last_tasks.discard(self)
        self.ended.set()


def register(save: Callable[[], None]) -> None:
    _waiting.add(save)
    _hook_exit()
    _hook_sigterm()


def _hook_sigterm() -> None:
    # Only the main thread may set a handler. One that was set from C (None) could not be called in turn.
    if threading.current_thread() is threading.main_thread():
        current = signal.getsignal(signal.SIGTERM)
        if current not in (None, signal.SIG_IGN) and not isinstance(current, _Handler):
            signal.signal(signal.SIGTERM, _Handler(current if callable(current) else None))


def unregister(save: Callable[[], None]) -> None:
    _waiting.discard(save)


@cache
def _hook_exit() -> None:
    atexit.register(_save_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_waiting.clear)
        os.register_at_fork(after_in_child=_last_tasks.clear)


def _save_all() -> None:
    for save in _waiting.copy():
        try:
            save()
        except TurnkeepError as error:  # no caller is left to raise it to
            import logging

            logging.getLogger("turnkeep").error("a draft or scroll position was not saved: %s", error)


class _Handler:
    """Saves, then does what the process would have done: the host's handler, or else the default."""

    def __init__(self, previous: Callable[[int, FrameType | None], object] | None) -> None:
        self._previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # If a later handler calls this one, what happens next is for that one to decide.
        terminate = self._previous is None and signal.getsignal(number) is self
        if terminate:
            signal.signal(number, signal.SIG_DFL)
        tasks = _last_tasks.copy() if terminate else set()

        def save() -> None:
            try:
                _save_all()
                for task in tasks:
                    task.begin()
                for task in tasks:
                    task.ended.wait(task.seconds)
            finally:
                if terminate:
                    os.kill(os.getpid(), number)

        if _waiting or tasks:
            # The signal may have come in the middle of a write, which has to end before this one.
            thread = threading.Thread(target=save, name="turnkeep-exit")
            thread.start()
            thread.join(0 if tasks else _WAIT_SECONDS)  # a task may need this thread
        else:
            save()
        if self._previous is not None:
            self._previous(number, frame)
