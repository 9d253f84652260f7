"""The reply under way, as a list of pieces that only ever grows."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from turnkeep.following.cursors import Shown
from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart
from turnkeep.model.messages import Reasoning, Text

Kind = Literal["text", "reasoning"]


class Piece(NamedTuple):
    kind: Kind
    part: int
    text: str


class Partial:
    def __init__(self, nonce: str = "") -> None:
        self.nonce = nonce
        self.pieces: list[Piece] = []
        self._parts: dict[int, tuple[Kind, list[str]]] = {}
        self._last: dict[Kind, int] = {}

    def with_deltas(self, deltas: Iterable[Delta]) -> "Partial":
        """This one, extended; or a new one, if the deltas change text that is not at the end."""
        is_extended = True
        for delta in deltas:
            if isinstance(delta, PutHead):
                self.nonce = delta.nonce or self.nonce
            else:
                is_extended &= self._add(delta) if isinstance(delta, AddText) else self._put(delta)
        if is_extended:
            return self
        new = Partial(self.nonce)
        for index, (kind, texts) in sorted(self._parts.items()):
            new._parts[index] = (kind, [])
            new._add(AddText(index, "".join(texts)))
        return new

    def _add(self, delta: AddText) -> bool:
        if delta.index not in self._parts or not delta.text:
            return True
        kind, texts = self._parts[delta.index]
        texts.append(delta.text)
        if delta.index < self._last.get(kind, delta.index):
            return False
        self._last[kind] = delta.index
        self.pieces.append(Piece(kind, delta.index, delta.text))
        return True

    def _put(self, delta: PutPart) -> bool:
        was, texts = self._parts.pop(delta.index, (None, list[str]()))
        before = "".join(texts)
        if not isinstance(delta.part, Text | Reasoning):
            return not before
        kind: Kind = "text" if isinstance(delta.part, Text) else "reasoning"
        goes_on = not before or (kind == was and delta.part.text.startswith(before))
        self._parts[delta.index] = (kind, [before if goes_on else delta.part.text])
        return goes_on and self._add(AddText(delta.index, delta.part.text[len(before) :]))


def with_piece(shown: Shown, piece: Piece) -> Shown:
    length, checksum = getattr(shown, piece.kind)
    checksum = zlib.crc32(piece.text.encode("utf-8", "surrogatepass"), checksum)
    return replace(shown, **{piece.kind: (length + len(piece.text), checksum)})


def beyond(shown: Shown, nonce: str, pieces: Sequence[Piece]) -> list[Piece] | None:
    """What follows the text that was shown. None if the reply does not begin with that."""
    seen, rest = Shown(nonce), []
    for piece in pieces:
        known = getattr(shown, piece.kind)[0] - getattr(seen, piece.kind)[0]
        if known:
            seen = with_piece(seen, piece._replace(text=piece.text[:known]))
        if len(piece.text) > known:
            rest.append(piece._replace(text=piece.text[known:]))
    return rest if shown in (seen, Shown()) else None
