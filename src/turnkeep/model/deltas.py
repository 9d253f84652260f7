"""A reply in progress. Every provider's stream is turned into these three kinds of delta.

The live reply and the one recovered after a kill are folded by the same `Draft`, so they cannot differ.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.model.messages import Message, Part, Reasoning, Text, ToolCall
from turnkeep.model.values import from_json, plain


class PutPart(Struct, tag=0, array_like=True, gc=False):
    """Open or replace the part at `index`. Parts are ordered by index; gaps are allowed."""

    index: int
    part: Part


class AddText(Struct, tag=1, array_like=True, gc=False):
    """Extend the text, reasoning or raw arguments of the part at `index`."""

    index: int
    text: str


class PutHead(Struct, tag=2, array_like=True, gc=False):
    """Replace all of the message but its parts. `done` says that the stream's final event came."""

    head: Message
    done: bool = False
    nonce: str = ""  # of the id that the reply will have; only the first head need give it


Delta = PutPart | AddText | PutHead
# In place of the nonce, for a reply that a format 1 writer began.
UNNAMED = "draft"


def is_json_object(text: str) -> bool:
    """Whether `text` can serve as the arguments of a call."""
    try:
        value = from_json(text)
        if len(text) > 400:  # shorter text cannot nest past the limit
            plain(value)
    except ValueError:
        return False
    return isinstance(value, dict)


class Draft:
    """Folds deltas into one assistant message."""

    def __init__(self) -> None:
        self.head = Message("assistant", [])
        self.done, self.nonce = False, ""
        self._parts: dict[int, Part] = {}
        self._additions: dict[int, list[str]] = {}

    def apply(self, deltas: Iterable[Delta]) -> None:
        for delta in deltas:
            if isinstance(delta, AddText):
                if delta.index in self._parts:
                    self._additions.setdefault(delta.index, []).append(delta.text)
            elif isinstance(delta, PutPart):
                self._parts[delta.index] = delta.part
                self._additions.pop(delta.index, None)
            else:
                self.head, self.done, self.nonce = delta.head, delta.done, delta.nonce or self.nonce

    def message(self) -> Message:
        """What has come so far, marked interrupted unless the stream ended."""
        parts = [self._finished(index) for index in sorted(self._parts)]
        return replace(self.head, parts=parts, interrupted=self.head.interrupted or not self.done)

    def deltas(self) -> list[Delta]:
        """The fewest deltas that fold into this draft."""
        parts = [PutPart(index, self._finished(index)) for index in sorted(self._parts)]
        return [*parts, PutHead(self.head, self.done, self.nonce)]

    def _finished(self, index: int) -> Part:
        part = self._parts[index]
        added = "".join(self._additions.get(index, ()))
        if isinstance(part, Text | Reasoning):
            return replace(part, text=part.text + added)
        if isinstance(part, ToolCall):
            # A call opened with complete=False earns the flag once its text is a whole object.
            raw = part.raw_arguments + added
            return replace(
                part, raw_arguments=raw, complete=(part.complete and not added) or is_json_object(raw)
            )
        return part


class NewText:
    """Picks from deltas the text that a reader has not seen, though a stream may repeat a whole part."""

    def __init__(self) -> None:
        self._seen: dict[int, int] = {}

    def of(self, deltas: Iterable[Delta]) -> str:
        new = ""
        for delta in deltas:
            if isinstance(delta, PutPart) and isinstance(delta.part, Text):
                added = delta.part.text[self._seen.setdefault(delta.index, 0) :]
            elif isinstance(delta, AddText) and delta.index in self._seen:
                added = delta.text
            else:
                continue
            self._seen[delta.index] += len(added)
            new += added
        return new
