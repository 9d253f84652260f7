"""Keeps the garbage collector out of the making of a request.

A request is thousands of new dicts with no cycle among them. Collections in their midst find nothing, and
move them to the oldest generation, so that every few turns the program's whole heap is searched.
"""

import gc
import os
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_is_paused = False


def uncollected(work: Callable[[], T]) -> T:
    """Run `work`, which must not wait for anything. Of threads that overlap, the first ends the pause."""
    global _is_paused
    if not gc.isenabled():
        return work()
    try:
        _is_paused = True
        gc.disable()
        return work()
    finally:
        _end_pause()


def _end_pause() -> None:
    global _is_paused
    _is_paused = False
    gc.enable()


if hasattr(os, "register_at_fork"):  # the thread that would end it is not in the child
    os.register_at_fork(after_in_child=lambda: _end_pause() if _is_paused else None)
