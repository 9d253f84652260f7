"""Joins the pieces of the fields that hosts add to a Chat stream, into what a whole response would hold."""

from typing import Any

from turnkeep.providers.shapes import Json, label

_TEXTS = ("text", "summary", "thinking")
_LABELS = ("type", "format", "role", "id", "name", "phase", "model", "provider")
_LONGEST_WORD = 15  # a longer text that comes twice was repeated, not generated


def merged(old: Any, new: Any) -> Any:
    """Text and lists grow, as in the OpenAI SDK. But a host may repeat a value on every chunk."""
    if type(old) is dict and type(new) is dict:
        return old | {
            key: value or old.get(key, value) if key in _LABELS else merged(old.get(key), value)
            for key, value in new.items()
        }
    if type(old) is type(new) and type(old) in (str, list):
        return old if old == new and (type(old) is list or len(old) > _LONGEST_WORD) else old + new
    return old if new is None else new


class Blocks:
    """A list of reasoning blocks. A signature is valid only beside the whole text that it signs."""

    def __init__(self) -> None:
        self._blocks: list[Any] = []
        self._texts: list[list[str]] = []
        self._latest: dict[tuple[str, str], int] = {}

    def take(self, piece: Any) -> None:
        if type(piece) is not dict:
            return
        key = (label(piece, "type"), str(piece.get("index")))
        text = next((label(piece, name) for name in _TEXTS if label(piece, name)), "")
        at = self._latest.get(key)
        if at is None or not self._continues(at, piece, text):
            self._latest[key] = len(self._blocks)
            self._blocks.append(dict(piece))
            self._texts.append([text])
            return
        block, texts = self._blocks[at], self._texts[at]
        if not (piece.get("signature") and text == "".join(texts)):  # a gateway repeats the text to sign it
            texts.append(text)
        signature = merged(block.get("signature"), piece.get("signature"))
        block |= {name: value for name, value in piece.items() if value or name not in block}
        block |= {"signature": signature} if signature else {}

    def _continues(self, at: int, piece: Json, text: str) -> bool:
        block = self._blocks[at]
        if piece == block and (piece.get("data") or piece.get("encrypted_content")):
            return True
        if any(one.get("data") or one.get("encrypted_content") for one in (block, piece)):
            return False  # these come whole
        if piece.get("id") and block.get("id") and piece["id"] != block["id"]:
            return False
        if block.get("signature") and text:
            return bool(piece.get("signature") == block["signature"])
        # Some hosts number every block 0, so only a signature may reach back past another block.
        return at == len(self._blocks) - 1 or not text or self._blocks[-1].get("index") != piece.get("index")

    def whole(self) -> list[Json]:
        blocks = []
        for block, texts in zip(self._blocks, self._texts, strict=True):
            name = next((name for name in _TEXTS if label(block, name)), None)
            blocks.append({**block, name: "".join(texts)} if name else dict(block))
        return blocks
