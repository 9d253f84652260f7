"""What a fork or a Ctrl-C would otherwise leave held for ever."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def if_free(lock: "threading.RLock", action: Callable[[], T]) -> T | None:
    """Run `action` under `lock`, unless another thread has that."""
    acquired: list[bool] = []
    try:
        acquired.extend(map(lock.acquire, (False,)))  # one step, which a Ctrl-C cannot part
        return action() if acquired[0] else None
    finally:
        if True in acquired:
            lock.release()


class _Locking(Protocol):
    lock: threading.RLock

    def forget(self) -> None: ...


_owners: "weakref.WeakSet[_Locking]" = weakref.WeakSet()


def unlock_after_fork(owner: _Locking) -> None:
    """A child lacks the thread that held the lock. It gets the lock back, and forgets what was half done."""
    _owners.add(owner)


def _unlock_all() -> None:
    for owner in list(_owners):
        if owner.lock.acquire(blocking=False):
            owner.lock.release()
        else:
            owner.lock._at_fork_reinit()  # type: ignore[attr-defined]
            owner.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)


class _WatchedExit:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, owner: Any, _type: object = None) -> Callable[..., Any]:
        if owner is None:
            return self._method
        exit = functools.partial(self._method, owner)
        owner._exit_looked_up(exit)
        return exit


def watched_exit(method: F) -> F:
    """For `__exit__`: passes each lookup of it to the owner's `_exit_looked_up`.

    A Ctrl-C can land as `__exit__` is entered, before any `try` of its own. But the `with` statement holds
    what it looked up until it is left, whatever happens, so a weak reference to that tells when it was.
    """
    return cast(F, _WatchedExit(method))
