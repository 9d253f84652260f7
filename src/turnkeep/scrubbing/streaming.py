"""Scrubs a reply's deltas. The end of each part is held back, in case a secret has begun there."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutPart
from turnkeep.model.messages import Text, ToolCall
from turnkeep.scrubbing.entries import scrubbed_message, scrubbed_part
from turnkeep.scrubbing.scrubber import Scrubber

_UNBROKEN = "".join(map(chr, range(0x21, 0x7F)))
_OPEN_KEY = re.compile(r"-----BEGIN (?!(?s:.*)-----END [A-Z ]*-----)")
_LONGEST_KEY = 12_000


class DeltaScrubber:
    """It takes no reasoning: only the finished message shows whether that is signed."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held: dict[int, str] = {}
        self._next_look: dict[int, int] = {}

    def feed(self, deltas: Iterable[Delta]) -> Iterator[Delta]:
        for delta in deltas:
            if isinstance(delta, AddText):
                yield from self._add(delta.index, delta.text)
            elif isinstance(delta, PutPart):
                yield from self._open(delta)
            else:
                if delta.done:
                    yield from (
                        AddText(at, self._scrubber.text(text)) for at, text in self._held.items() if text
                    )
                    self._held.clear()
                yield replace(delta, head=scrubbed_message(self._scrubber, delta.head))

    def _open(self, delta: PutPart) -> Iterator[Delta]:
        part, text = delta.part, ""
        if isinstance(part, Text):
            part, text = replace(part, text=""), part.text
        elif isinstance(part, ToolCall) and not part.complete:
            part, text = replace(part, raw_arguments=""), part.raw_arguments
        self._held[delta.index], self._next_look[delta.index] = "", 0
        yield PutPart(delta.index, scrubbed_part(self._scrubber, part))
        yield from self._add(delta.index, text)

    def _add(self, index: int, text: str) -> Iterator[Delta]:
        self._held[index] = held = self._held.get(index, "") + text
        if len(held) <= max(self._scrubber.reach, self._next_look.get(index, 0)):
            return
        found = self._scrubber.find(held)
        cut = len(held[: -self._scrubber.reach].rstrip(_UNBROKEN))
        if key := _OPEN_KEY.search(held, max(len(held) - _LONGEST_KEY, 0)):
            cut = min(cut, key.start())
        while spanning := [one.lead for one in found if one.lead < cut < one.end]:
            cut = min(spanning)
        self._held[index] = held[cut:]
        # Looking again after every delta would take quadratic time on a long unbroken run.
        self._next_look[index] = (len(held) - cut) * 9 // 8
        if cut:
            yield AddText(
                index, self._scrubber.replaced([held[:cut]], [one for one in found if one.end <= cut])[0]
            )
