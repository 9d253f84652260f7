"""Keeps a streamed reply within the size of one message, so that it can always be settled."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from turnkeep.model.deltas import AddText, Delta, PutPart
from turnkeep.model.errors import LimitExceeded
from turnkeep.model.limits import MAX_MESSAGE_BYTES
from turnkeep.model.messages import Message, Part, Reasoning, Text

# The rest is for the message's own fields.
ROOM = MAX_MESSAGE_BYTES - 2**20
_FRAMING = 16
_SEQUENCES = (list, tuple)


def size_of(value: Any) -> int:
    """No less than the bytes that `value` is stored in. It makes no copy of a large text."""
    return _FRAMING + _content_size(value)


def _content_size(value: Any) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else text_size(value)
    if isinstance(value, int):
        return value.bit_length() // 8
    if isinstance(value, Struct):
        value = astuple(value)
    elif isinstance(value, dict):
        value = [*value, *value.values()]
    elif not isinstance(value, _SEQUENCES):
        return len(value) if isinstance(value, bytes) else 0
    return _FRAMING * len(value) + sum(map(_content_size, filter(None, value)))


def text_size(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        len(text[at : at + 2**20].encode("utf-8", "surrogatepass")) for at in range(0, len(text), 2**20)
    )


class ReplySize:
    """What a reply's deltas add up to. After one refusal it takes no more, or the reply would have a hole."""

    def __init__(self) -> None:
        self._total = 0
        self._of_part: dict[int | None, int] = {}

    def admit(self, deltas: Iterable[Delta]) -> None:
        sizes = self._of_part
        for delta in deltas:
            if self._total > ROOM:
                break
            if type(delta) is AddText:
                added = text_size(delta.text)
                sizes[delta.index] = sizes.get(delta.index, 0) + added
            else:
                index, size = delta.index if type(delta) is PutPart else None, size_of(delta)
                added, sizes[index] = size - sizes.get(index, 0), size
            self._total += added
        if self._total > ROOM:
            raise LimitExceeded(f"a reply is past the limit of {ROOM:,} bytes; end it, and what came is kept")


def in_fragments(reply: Message) -> list[Message]:
    """A reply that is too large for one message, as several. Format 1 saved the deltas of such replies."""
    if size_of(reply) <= ROOM:
        return [reply]
    groups: list[list[Part]] = [[]]
    room = ROOM // 2
    for part in (piece for whole in reply.parts for piece in _pieces(whole)):
        if (size := size_of(part)) > room and groups[-1]:
            groups.append([])
            room = ROOM // 2
        groups[-1].append(part)
        room -= size
    *earlier, last = groups
    bare = Message("assistant", [], format=reply.format, origin=reply.origin, interrupted=reply.interrupted)
    messages = [*(replace(bare, parts=parts) for parts in earlier), replace(reply, parts=last)]
    return [replace(message, fragment=True) for message in messages]


def _pieces(part: Part) -> Iterator[Part]:
    if (size := size_of(part)) <= ROOM:
        yield part
    elif isinstance(part, Text | Reasoning):
        step = ROOM // 8
        yield from (type(part)(part.text[at : at + step]) for at in range(0, len(part.text), step))
    else:
        yield Text(f"[Left out: a part of {size:,} bytes, which is past the store's limit.]")
