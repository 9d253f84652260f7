"""LangGraph saves from several threads at once. Changes that wait for their turn share one commit."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

from turnkeep import StorageError

T = TypeVar("T")


class Grouping(Generic[T]):
    """`commit` is given a change and all that wait, under `lock`, and returns those that it has stored."""

    def __init__(self, lock: AbstractContextManager[Any], commit: Callable[[T, list[T]], list[T]]) -> None:
        self._lock, self._commit = lock, commit
        self._waiting: dict[int, T] = {}

    def submit(self, change: T) -> None:
        """Returns once `change` is stored, by this thread or by another."""
        self._waiting[id(change)] = change
        try:
            with self._lock:
                if self._waiting.pop(id(change), None) is not None:
                    for stored in self._with_others(change):
                        self._waiting.pop(id(stored), None)
        finally:
            self._waiting.pop(id(change), None)

    def _with_others(self, change: T) -> list[T]:
        if others := [*self._waiting.copy().values()]:
            try:
                return self._commit(change, others)
            except StorageError:
                raise
            except Exception:  # perhaps another's value cannot be stored, which its own thread will hear
                pass
        return self._commit(change, [])
