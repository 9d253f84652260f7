"""The last pass of a request: repaired messages to the provider's own, and their checksums."""

from typing import NamedTuple

from turnkeep.history.context import Context
from turnkeep.history.passes import Pass
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.entries import number_of
from turnkeep.model.messages import Message, Reasoning
from turnkeep.providers.base import Format
from turnkeep.providers.sent import SUM_BYTES, checksums, fingerprinter
from turnkeep.providers.shapes import Json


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


class Rendering(Pass[Json]):
    """Its items are never handed out: a request is a copy of them."""

    def __init__(self, format: Format, quirks: Quirks, binding: Binding | None, report: Report) -> None:
        self.renderer = format.renderer(format, quirks, report)
        self.items: list[Json] = []
        self.stale: dict[int, Message] = {}  # by position, the replies that lost their reasoning
        self._format = format
        self._binding = binding
        self._report = report
        self._count = 0
        self._sums = b""

    def run(self, messages: list[Message]) -> list[Json]:
        known = len(self.items)
        if self._binding:
            self._render_checking_fingerprints(messages[:], self._binding)
        else:
            self.items += self.renderer.render(messages)
        self._count += len(messages)
        return self.items[known:]

    def sums(self) -> bytes:
        """One checksum for each item. A request that is only looked at never needs them."""
        known = self._sums
        self._sums = known = known + checksums(self.items[len(known) // SUM_BYTES :])
        return known

    def _render_checking_fingerprints(self, messages: list[Message], binding: Binding) -> None:
        """Keep a reply's reasoning only if all before it renders as it did when the reply was made."""
        sums = [self.sums()]
        digest = fingerprinter(binding.opening + sums[0])
        start = 0
        for index, message in enumerate(messages):
            if message.role != "assistant" or Reasoning not in map(type, message.parts):
                continue
            if message.origin and message.origin.fingerprint:
                piece = self.renderer.render(messages[start:index])
                self.items += piece
                sums.append(checksums(piece))
                digest.update(sums[-1])
                start = index
                is_stale = digest.digest() != message.origin.fingerprint
            else:
                is_stale = binding.changed_before(number_of(message.id))
            if is_stale:
                why = "left out reasoning: what came before it has changed"
                self._report.add("stale_reasoning", why, message)
                messages[index] = self.stale[self._count + index] = self._format.without_reasoning(message)
        self._sums = b"".join(sums)
        self.items += self.renderer.render(messages[start:])
