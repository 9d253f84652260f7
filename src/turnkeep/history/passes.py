"""Runs each pass of a request over the new messages only.

A request nearly always extends the last one. So each pass is kept as it stood when that request was made,
with what it was given and what it gave. If the next request gives it the same messages and then more, a
fork of it goes on from there; otherwise it starts afresh. Since the messages themselves are compared,
nothing has to tell a pass of a rewind, an eviction or a window, and a step that is not kept at all can
stand between two that are.
"""

from collections.abc import Callable
from operator import is_
from typing import Any, Generic, NamedTuple, Self, TypeVar

from turnkeep.history.repairs import Repair, Report
from turnkeep.model.messages import Message, Part, ToolCall

T = TypeVar("T")
P = TypeVar("P", bound="Forkable")

_CONTAINERS = frozenset({set, dict, list})


class ReachesBack(Exception):
    """A message changes what a pass made of an earlier piece. The pass is then run on the whole."""


class Forkable:
    """What it remembers is in sets, dicts, lists and other `Forkable`s, and their items never change."""

    def fork(self, report: Report) -> Self:
        """A copy that can go on by itself, and tells `report` of its repairs."""
        twin = object.__new__(type(self))
        twin.__dict__ = fields = vars(self).copy()
        for name, value in fields.items():
            kind = type(value)
            if kind in _CONTAINERS:
                fields[name] = value.copy()
            elif kind is Report:
                fields[name] = report
            elif isinstance(value, Forkable):
                fields[name] = value.fork(report)
        return twin


class Pass(Forkable, Generic[T]):
    """Gives the same, and the same repairs, for a list as for its pieces, if `may_cut` allowed each cut."""

    def run(self, messages: list[Message]) -> list[T]:
        raise NotImplementedError


def may_cut(before: Message, after: Message) -> bool:
    """Between tool rounds: where a reply starts, or after one that called nothing."""
    if before.fragment and after.fragment:
        return False
    if before.role != "assistant":
        return after.role == "assistant"
    return after.role != "assistant" and ToolCall not in map(type, before.parts)


class Kept(NamedTuple):
    """A pass after a request. None of it changes again, so requests and threads can share it."""

    key: object
    given: list[Message]
    out: list[Any]
    repairs: list[Repair]
    state: Any

    def leads_to(self, key: object, messages: list[Message], known_start: object) -> bool:
        """`known_start` is a list that `messages` are known to begin with, if there is one."""
        count = len(self.given)
        if self.key != key or not 0 < count <= len(messages):
            return False
        if count == len(messages):
            return self.given is known_start or self.given == messages
        # Lists compare their items by identity first, so the slice is most of the cost.
        is_whole = may_cut(self.given[-1], messages[count])
        return is_whole and (self.given is known_start or self.given == messages[:count])

    def extended(self, messages: list[Message]) -> "Kept | None":
        """After a longer list that it leads to. None if the pass has to start afresh."""
        report, new = Report(), messages[len(self.given) :]
        report.repairs += self.repairs
        state = self.state.fork(report)
        try:
            added = state.run(new)
        except ReachesBack:
            return None
        out = messages if self.out is self.given and _is_same(added, new) else self.out + added
        return Kept(self.key, messages, out, report.repairs, state)


class Prefix:
    """The passes of a conversation's latest requests to one model."""

    def __init__(self) -> None:
        self._latest: tuple[object, dict[object, list[Kept]]] = (None, {})
        self.sizes: Any = None  # the `tokens.Sizes` of the last window

    def passes(self, target: object, report: Report) -> "Passes":
        """For a request to `target`, which stands for all that every pass depends on."""
        latest = self._latest
        if latest[0] != target:
            latest = self._latest = (target, {})
        return Passes(latest[1], report)


class Passes:
    """Runs the passes of one request. The lists that it takes and gives must never be changed."""

    def __init__(self, kept: dict[object, list[Kept]], report: Report) -> None:
        self.is_first = not kept
        self._kept = kept
        self._report = report
        # What the last pass gave, and what it had given before, which that begins with.
        self._grown: tuple[object, object] = (None, None)

    def run(
        self, kind: Callable[..., P], messages: list[Message], *arguments: Any, key: object = None
    ) -> tuple[list[Any], P]:
        """What `kind(*arguments, report).run(messages)` gives, and the pass after it.

        `key` is whatever the pass depends on, besides the messages and the target.
        """
        now = self._extended(kind, lambda report: kind(*arguments, report), messages, key)
        return now.out, now.state

    def each(
        self, step: Callable[..., list[Message]], messages: list[Message], *arguments: Any, key: object = None
    ) -> list[Message]:
        """`step(messages, *arguments, report)`, for a step that remembers nothing from round to round."""
        return self._extended(step, lambda report: _Each(step, arguments, report), messages, key).out

    def holding(self, kind: type[Part], messages: list[Message]) -> list[int]:
        """The positions of the messages with such a part, for a rule that looks at all of those each time."""
        return self._extended(kind, lambda _: _Holding(kind), messages, None).out

    def _extended(
        self, name: object, start: Callable[[Report], Any], messages: list[Message], key: object
    ) -> Kept:
        # Two are kept, since a request that ends within a round, or on a reply under way, leads nowhere.
        known = self._kept.get(name, [])
        known_start = self._grown[1] if messages is self._grown[0] else None
        now, others = None, known[:1]
        for base in known:
            if base.leads_to(key, messages, known_start):
                if len(base.given) == len(messages):
                    out = messages if base.out is base.given else base.out
                    now = base._replace(given=messages, out=out)
                    others = [one for one in known if one is not base]
                else:
                    now, others = base.extended(messages), [base]
                if now is not None:
                    self._grown = now.out, base.out
                break
        if now is None:
            state = start(report := Report())
            out = state.run(messages)
            now = Kept(key, messages, messages if _is_same(out, messages) else out, report.repairs, state)
        self._kept[name] = [now, *others]
        self._report.repairs += now.repairs
        return now


def _is_same(out: list[Any], given: list[Message]) -> bool:
    """Most passes change nothing. They then hand their list on, since each copy touches every message."""
    return out is given or (len(out) == len(given) and all(map(is_, out, given)))


class _Holding(Pass[int]):
    def __init__(self, kind: type[Part]) -> None:
        self._kind, self._count = kind, 0

    def run(self, messages: list[Message]) -> list[int]:
        kind, first = self._kind, self._count
        self._count += len(messages)
        return [at for at, message in enumerate(messages, first) if kind in map(type, message.parts)]


class _Each(Pass[Message]):
    def __init__(
        self, step: Callable[..., list[Message]], arguments: tuple[Any, ...], report: Report
    ) -> None:
        self._step, self._arguments, self._report = step, arguments, report

    def fork(self, report: Report) -> Self:
        return type(self)(self._step, self._arguments, report)

    def run(self, messages: list[Message]) -> list[Message]:
        return self._step(messages, *self._arguments, self._report)
