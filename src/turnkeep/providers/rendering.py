"""The last pass of a request: repaired messages to the provider's own, and their checksums."""

from collections.abc import Callable
from typing import NamedTuple

from turnkeep.history.context import Context
from turnkeep.history.passes import Pass, may_cut
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.entries import number_of
from turnkeep.model.messages import Message, Reasoning
from turnkeep.providers.base import Format
from turnkeep.providers.sent import fingerprinter, joined, sums_of
from turnkeep.providers.shapes import Json

# So many messages are rendered and then summed, while the processor still has them at hand.
_WHILE_IN_CACHE = 48


class Binding(NamedTuple):
    """For a model whose reasoning is valid only after the very request that it answered."""

    opening: bytes  # the checksums of the system prompt and the tools
    # For an appended reply, whose request was never seen, only the session's own acts can tell.
    is_windowed: bool
    last_compaction: int
    last_eviction: int
    first_evicted: int | None

    @classmethod
    def of(cls, context: Context, opening: bytes, *, is_windowed: bool) -> "Binding":
        def last(act: str) -> int:
            return max((at for at, name in context.acts if name == act), default=0)

        first_evicted = min(map(number_of, context.evictions), default=None)
        return cls(opening, is_windowed, last("compaction"), last("eviction"), first_evicted)

    def changed_before(self, number: int) -> bool:
        hides_earlier = self.first_evicted is not None and self.first_evicted < number < self.last_eviction
        return self.is_windowed or number < self.last_compaction or hides_earlier


class Rendering(Pass[Message]):
    """Gives the messages as they were rendered, and keeps the provider's items, which no caller ever gets.

    A conversation's first request is the exception. Many processes make only one, so it takes the items
    themselves, which is cheaper than a copy. If a second request comes, they are rendered once more.
    """

    def __init__(
        self,
        format: Format,
        quirks: Quirks,
        binding: Binding | None,
        known_sums: Callable[[], list[int]],
        sums_at_once: bool,
        report: Report,
    ) -> None:
        self._format, self._quirks, self._binding, self._report = format, quirks, binding, report
        self._renderer = format.renderer(format, quirks, report)
        self._messages: list[Message] = []
        self._items: list[Json] | None = []
        self._count = 0  # of the items
        self._sums = known_sums()  # they may run ahead of the items
        self._sums_at_once = sums_at_once or bool(self._sums)

    def run(self, messages: list[Message]) -> list[Message]:
        self.items()
        if self._binding:
            return self._without_stale_reasoning(messages[:], self._binding)
        self._add(messages)
        return messages

    def _add(self, messages: list[Message]) -> None:
        items, start = self.items(), 0
        while start < len(messages):
            end = start + _WHILE_IN_CACHE
            while end < len(messages) and not may_cut(messages[end - 1], messages[end]):
                end += 1
            items += self._renderer.render(messages[start:end])
            self._count, start = len(items), end
            if self._sums_at_once:
                self.sums()
        self._messages += messages

    def items(self) -> list[Json]:
        if self._items is None:
            renderer = self._format.renderer(self._format, self._quirks, Report())
            items = renderer.render(self._messages)
            self._renderer, self._items = renderer.fork(self._report), items
        return self._items

    def give_away(self) -> list[Json]:
        items, self._items = self.items(), None
        return items

    def finish(self, request: Json, report: Report) -> None:
        self._renderer.fork(report).finish(request)

    def sums(self) -> list[int]:
        """One checksum for each item. A request that is only looked at never needs them."""
        if (known := len(self._sums)) < self._count:
            self._sums[known:] = sums_of(self.items()[known:])
        return self._sums

    def _without_stale_reasoning(self, messages: list[Message], binding: Binding) -> list[Message]:
        """Keep a reply's reasoning only if all before it renders as it did when the reply was made."""
        digest, digested = fingerprinter(binding.opening), 0
        start = 0
        for index, message in enumerate(messages):
            if message.role != "assistant" or Reasoning not in map(type, message.parts):
                continue
            if message.origin and message.origin.fingerprint:
                self._add(messages[start:index])
                digest.update(joined(self.sums()[digested : self._count]))
                start, digested = index, self._count
                is_stale = digest.digest() != message.origin.fingerprint
            else:
                is_stale = binding.changed_before(number_of(message.id))
            if is_stale:
                why = "left out reasoning: what came before it has changed"
                self._report.add("stale_reasoning", why, message)
                messages[index] = self._format.without_reasoning(message)
        self._add(messages[start:])
        return messages
