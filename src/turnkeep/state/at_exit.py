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


def register(save: Callable[[], None]) -> None:
    _waiting.add(save)
    _hook_exit()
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

        def save() -> None:
            try:
                _save_all()
            finally:
                if terminate:
                    os.kill(os.getpid(), number)

        if _waiting:
            # The signal may have come in the middle of a write, which has to end before this one.
            thread = threading.Thread(target=save, name="turnkeep-exit")
            thread.start()
            thread.join(_WAIT_SECONDS)
        else:
            save()
        if self._previous is not None:
            self._previous(number, frame)
