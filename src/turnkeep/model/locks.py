"""Locks that a Ctrl-C cannot leave held.

Python 3.14 may raise it between a lock's `__enter__` and the block, and then never calls `__exit__`
(CPython's gh-148874). It does not do so after an `__enter__` that is written in Python.
"""

import sys
import threading
from typing import Any, cast


class _Guarded:
    # `__exit__` stays the lock's own: a Ctrl-C could land as a Python function is entered.
    __slots__ = ("__exit__", "_lock", "acquire")

    def __init__(self, lock: Any) -> None:
        self._lock, self.acquire, self.__exit__ = lock, lock.acquire, lock.__exit__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)

    def __enter__(self) -> bool:
        acquired: list[bool] = []
        try:
            acquired.extend(map(self.acquire, (True,)))  # one step, which a Ctrl-C cannot part
        except BaseException:
            if acquired:
                self._lock.release()
            raise
        return True


_NEEDS_A_GUARD = sys.version_info >= (3, 14)


def new_lock() -> "threading.Lock":
    return cast("threading.Lock", _Guarded(threading.Lock())) if _NEEDS_A_GUARD else threading.Lock()


def new_rlock() -> "threading.RLock":
    return cast("threading.RLock", _Guarded(threading.RLock())) if _NEEDS_A_GUARD else threading.RLock()
