"""A stop or a decision needs no lease, so it can reach the log between a writer's look and its commit."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ParamSpec, TypeVar

from turnkeep.engine.view import View
from turnkeep.history.turns import calls_named
from turnkeep.model.entries import Boundary, Entry, Jump
from turnkeep.model.errors import InvalidState
from turnkeep.model.messages import Message

P = ParamSpec("P")
T = TypeVar("T")


class Moved(Exception):
    """The write was rolled back, and the writer has taken in what came first."""


class Overtaken(InvalidState):
    code = "log_changed"


def check_still_fit(view: View, entries: Sequence[Entry]) -> None:
    """Most entries can follow a decision as well. Those that name a place, or that call, cannot."""
    names_a_place = any(type(one) in (Jump, Boundary) or (type(one) is Message and one.id) for one in entries)
    keys = calls_named(entries)
    if names_a_place or (keys and not keys.isdisjoint(view.conversation().results)):
        raise Overtaken(f"session {view.id!r} was stopped, or a call was decided, meanwhile; read it again")


def again_if_overtaken(step: Callable[P, T]) -> Callable[P, T]:
    """For a step that works its entries out afresh each time."""

    @functools.wraps(step)
    def repeated(*args: P.args, **kwargs: P.kwargs) -> T:
        while True:
            with suppress(Overtaken):
                return step(*args, **kwargs)

    return repeated
