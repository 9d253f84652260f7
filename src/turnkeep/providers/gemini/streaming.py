"""Gemini's chunks to deltas. Each chunk is a response that holds only new parts."""

import re
from typing import Any

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart
from turnkeep.model.messages import Message, Part, Reasoning, Text, ToolCall
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.endings import ended
from turnkeep.providers.gemini.parsing import field, first_candidate, parse_part, reply, spelling
from turnkeep.providers.shapes import Json, Malformed, each, label, optional, to_base64


def _as_on_the_wire(value: Any) -> Any:
    """The SDK decodes base64. Undoing that stores the same reply whichever way it came."""
    if type(value) is dict:
        return {key: _as_on_the_wire(item) for key, item in value.items()}
    return to_base64(value) if type(value) is bytes else value


class GeminiFolder(StreamFolder):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._head = Message("assistant", [])
        self._count = 0
        self._last: Part | None = None
        self._partial: tuple[int, Json] | None = None  # a call whose arguments are still coming

    def fold(self, event: Json) -> list[Delta]:
        candidate = first_candidate(event)
        head = reply(event, candidate)
        if not (candidate or head.usage or head.stop_reason):
            return []
        given = each(
            (optional(candidate, "content", dict) or {}).get("parts") or [], "parts", _as_on_the_wire
        )
        deltas: list[Delta] = []
        for part in given:
            try:
                deltas += self._take(part)
            except Malformed:
                continue  # the parts around it are still good
        before = self._head
        self._head = replace(
            head,
            origin=before.origin if before.origin and before.origin.model else head.origin,
            usage=head.usage if head.usage and head.usage.total_tokens else before.usage or head.usage,
            metadata=head.metadata if head.stop_reason else head.metadata or before.metadata,
        )
        ended(self._head, head.stop_reason or before.stop_reason)
        return (
            deltas if self._head == before else [*deltas, PutHead(self._head, bool(self._head.stop_reason))]
        )

    def _take(self, given: Json) -> list[Delta]:
        call = field(given, "functionCall")
        if type(call) is dict and (
            self._partial or field(call, "willContinue") or field(call, "partialArgs")
        ):
            return self._take_partial_call(given, call)
        return [delta for part in parse_part(given) if (delta := self._add(part))]

    def _add(self, part: Part) -> Delta | None:
        """Runs of plain text, or of thought, become one part. A signed part is never merged."""
        last = self._last
        if isinstance(part, Text | Reasoning) and _is_unsigned(part):
            if not part.text:
                return None
            if type(last) is type(part) and getattr(last, "wire", None) == part.wire and _is_unsigned(last):
                return AddText(self._count - 1, part.text)
        self._last = part
        self._count += 1
        return PutPart(self._count - 1, part)

    def _take_partial_call(self, given: Json, call: Json) -> list[Delta]:
        pieces = each(field(call, "partialArgs") or [], "partialArgs", dict)
        deltas: list[Delta] = []
        if self._partial is None or call.get("name"):
            body = {**{key: call[key] for key in ("id", "name") if call.get(key)}, "args": {}}
            whole = {**given, spelling(given, "functionCall"): body}
            for part in parse_part(whole):
                cut = replace(part, raw_arguments="", complete=False) if isinstance(part, ToolCall) else part
                deltas += filter(None, [self._add(cut)])
            self._partial = (self._count - 1, whole)
        index, whole = self._partial
        for piece in pieces:
            _put(field(whole, "functionCall")["args"], piece)
        if not field(call, "willContinue"):
            self._partial = None
            deltas.append(PutPart(index, parse_part(whole)[-1]))
        return deltas


def _is_unsigned(part: Part | None) -> bool:
    if isinstance(part, Reasoning):
        return not part.signature
    return isinstance(part, Text) and (part.wire is None or field(part.wire, "thoughtSignature") is None)


def _put(arguments: Json, piece: Json) -> None:
    """Set or extend the value at a path such as `$.stops[0].city`."""
    found = re.findall(r"\.([^.\[]+)|\['([^']*)'\]|\[(\d{1,6})\]", label(piece, spelling(piece, "jsonPath")))
    steps: list[Any] = [int(number) if number else name or quoted for name, quoted, number in found]
    values = [field(piece, f"{kind}Value") for kind in ("string", "number", "bool")]
    value = next((one for one in values if one is not None), None)
    holder: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        fits = type(holder) is (list if type(step) is int else dict)
        if not fits:
            raise Malformed("jsonPath", "a path that fits the earlier ones", steps)
        if type(step) is int:
            holder += [None] * (step + 1 - len(holder))
        old = holder[step] if type(step) is int else holder.get(step)
        if following is None:
            holder[step] = old + value if type(old) is str and type(value) is str else value
        elif old is None:
            holder[step] = [] if type(following) is int else {}
        holder = holder[step]
