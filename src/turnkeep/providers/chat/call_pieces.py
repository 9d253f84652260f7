"""Tool calls from the pieces of a Chat stream.

OpenAI sends each piece once, under the call's index. Compatible hosts also repeat what they sent, open with
a placeholder, and give calls the same index or none.
"""

from msgspec import Struct, field
from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutPart, is_json_object
from turnkeep.model.values import plain
from turnkeep.providers.chat.parsing import parse_call
from turnkeep.providers.shapes import Json, json_text, label

_PLACEHOLDERS = ("{}", "null", '""')
_OWN_FIELDS = ("index", "id", "type", "function", "custom")


class _Call(Struct):
    place: int
    id: str = ""
    name: str = ""
    is_custom: bool = False  # its input is free text, not JSON
    extras: Json = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    is_settled: bool = False  # what is stored is not the pieces, joined

    def is_whole(self) -> bool:
        last = next((piece for piece in reversed(self.pieces) if piece.strip()), "")
        return last.rstrip().endswith("}") and is_json_object("".join(self.pieces))


class CallPieces:
    def __init__(self, first_place: int) -> None:
        self._first_place = first_place
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def take(self, piece: Json) -> list[Delta]:
        custom = piece.get("custom") if type(piece.get("custom")) is dict else {}
        is_custom = piece.get("type") == "custom" or bool(custom and not piece.get("function"))
        body = (custom if is_custom else piece.get("function")) or {}
        given = body.get("input" if is_custom else "arguments")
        text = json_text(given, "arguments") if type(given) is dict else given if type(given) is str else ""
        id, name = label(piece, "id"), label(body, "name")
        call = self._find(piece.get("index"), id, name, text)
        is_new = call is None
        if call is None:
            if not (id or name or text):
                return []
            call = _Call(self._first_place + len(self._calls), is_custom=is_custom)
            self._calls.append(call)
        self._by_index[piece.get("index")] = call
        before = (call.id, call.name, call.extras)
        call.id = call.id or id
        self._by_id[call.id] = call
        call.name = name if name.startswith(call.name) else call.name + name
        call.extras = call.extras | {key: one for key, one in piece.items() if key not in _OWN_FIELDS and one}
        if not call.is_custom and text.strip() in _PLACEHOLDERS and (not call.pieces or call.is_whole()):
            text = ""  # stored now, it would let a kill leave a call that looks whole
        starts_again = not call.is_custom and text.lstrip().startswith("{") and call.is_whole()
        if text:
            call.pieces = [] if starts_again else call.pieces
            call.pieces.append(text)
        if (
            is_new
            or before != (call.id, call.name, call.extras)
            or starts_again
            or (text and call.is_settled)
        ):
            call.is_settled = False
            return [_put(call, "" if call.is_custom else "".join(call.pieces))]
        return [AddText(call.place, text)] if text and not call.is_custom else []

    def _find(self, index: int | None, id: str, name: str, text: str) -> _Call | None:
        call = self._by_index.get(index)
        if id and (call is None or call.id not in ("", id)):
            known = self._by_id.get(id)
            if not name:  # some hosts make up a new id for each piece
                return known or call
            # Under a new index, a known id with a name is another call: some hosts repeat their ids.
            return known if call is not None else None
        if call is None:
            return self._calls[-1] if index is None and self._calls and not name else None
        is_another = name and not id and (name != call.name or text not in ("", "".join(call.pieces)))
        return None if is_another and call.is_whole() else call

    def settle(self, *, is_cut: bool) -> list[Delta]:
        """The reply has ended, which tells a call with no arguments from one cut off before them."""
        deltas: list[Delta] = []
        for call in self._calls[:-1] if is_cut else self._calls:
            if call.is_settled:
                continue
            text = "".join(call.pieces)
            if call.is_custom:
                text = json_text({"input": text}, "input")
            elif not text.strip():
                text = "{}"
            elif not is_json_object(text) and is_json_object(call.pieces[-1]) and _repeats(call.pieces):
                text = call.pieces[-1]
            else:
                continue
            call.is_settled = True
            deltas.append(_put(call, text))
        return deltas


def _repeats(pieces: list[str]) -> bool:
    """Whether the last piece holds all before it again, as when each piece is the arguments so far."""
    return pieces[-1].startswith((pieces[-2], "".join(pieces[:-1])))


def _put(call: _Call, text: str) -> PutPart:
    kind, key = ("custom", "input") if call.is_custom else ("function", "arguments")
    part = parse_call(plain({"id": call.id, "type": kind, kind: {"name": call.name, key: ""}, **call.extras}))
    return PutPart(call.place, replace(part, raw_arguments=text, complete=False))
