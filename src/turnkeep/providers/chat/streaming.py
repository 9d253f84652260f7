"""Chat Completions chunks to deltas. Only the first choice is kept."""

from typing import Any

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart
from turnkeep.model.messages import Message, Origin, Reasoning, Text, ToolCall
from turnkeep.model.values import plain
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.chat.parsing import DETAILS, REFUSAL, assistant_content, parse_call, usage_of
from turnkeep.providers.shapes import Json, each, json_text, label, optional

# Each field of a delta has a fixed place among the parts, and the calls follow.
_SLOTS: dict[str, tuple[int, Text | Reasoning]] = {
    "reasoning_content": (0, Reasoning("")),
    "reasoning": (1, Reasoning("", wire="reasoning")),
    "thinking": (3, Reasoning("", wire={"type": "thinking", "thinking": None})),
    "content": (4, Text("")),
    "refusal": (5, Text("", REFUSAL)),
}
_DETAILS_SLOT = 2
_FIRST_CALL = 6
_KNOWN = frozenset({*_SLOTS, DETAILS, "role", "tool_calls", "index"})


def _merged(old: Any, new: Any) -> Any:
    """Fields that turnkeep does not know are joined the way the OpenAI SDK joins them."""
    if type(old) is dict and type(new) is dict:
        joined = {
            key: _merged(old.get(key), value) for key, value in new.items() if key not in ("type", "format")
        }
        return {**old, **new, **joined}
    if type(old) is type(new) and type(old) in (str, list):
        return old + new
    return old if new is None else new


class ChatFolder(StreamFolder):
    derived_events = frozenset(
        f"{subject}.{phase}"
        for subject in (
            "content",
            "refusal",
            "tool_calls.function.arguments",
            "logprobs.content",
            "logprobs.refusal",
        )
        for phase in ("delta", "done")
    )

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._head = Message("assistant", [])
        self._opened: set[int] = set()
        self._extras: Json = {}
        self._details: list[Any] = []
        self._calls: list[Json] = []
        self._arguments: list[list[str]] = []
        self._positions: dict[int, int] = {}  # a chunk's call index to the place in `_calls`

    def unwrap(self, event: Any) -> Json:
        """The OpenAI helper wraps a chunk beside a snapshot, and Mistral's SDK wraps it as `data`."""
        for key in ("chunk", "data"):
            inner = event.get(key) if type(event) is dict else getattr(event, key, None)
            if type(inner) is dict or hasattr(inner, "model_dump"):
                return super().unwrap(inner)
        return super().unwrap(event)

    def whole(self, message: Message, response: Json) -> list[Delta]:
        if not self._opened and not self._calls:
            return super().whole(message, response)
        # The reply was streamed, in other places than these parts would take. Only its end is news.
        head = replace(self._head, usage=message.usage or self._head.usage, stop_reason=message.stop_reason)
        return [PutHead(head, done=True)]

    def fold(self, event: Json) -> list[Delta]:
        choices = each(event.get("choices") or [], "choices", dict)
        choice = next((one for one in choices if not one.get("index")), {})
        if not choice and not event.get("usage"):
            return []
        deltas = self._parts(optional(choice, "delta", dict) or {})
        finish = label(choice, "finish_reason")
        if finish and not self._head.stop_reason:
            deltas += self._settle_empty_calls(finish)
            if self._details:  # signed, so of use only when whole
                deltas.append(PutPart(_DETAILS_SLOT, Reasoning("", wire={DETAILS: self._details[:]})))
        name, before = self.format.name, self._head
        self._head = replace(
            before,
            format=name,
            origin=before.origin
            if before.origin and before.origin.model
            else Origin(name, label(event, "model")),
            usage=usage_of(event.get("usage") or choice.get("usage")) or before.usage,
            stop_reason=finish or before.stop_reason,
            wire={"role": "assistant", "content": None, **self._extras} if self._extras else None,
        )
        if self._head == before:
            return deltas
        return [*deltas, PutHead(self._head, done=self._head.stop_reason not in (None, "error"))]

    def _parts(self, delta: Json) -> list[Delta]:
        calls = each(delta.get("tool_calls") or [], "tool_calls", dict)
        for call in calls:
            optional(call, "index", int)
            optional(call, "function", dict)
        texts = [(field, delta[field]) for field in _SLOTS if label(delta, field) and field != "thinking"]
        if type(delta.get("content")) is list:  # Mistral
            chunks = each(delta["content"], "content", assistant_content)
            texts += [
                ("thinking" if isinstance(chunk, Reasoning) else "content", chunk.text)
                for chunk in chunks
                if isinstance(chunk, Text | Reasoning) and chunk.text
            ]
        deltas = [self._text(field, text) for field, text in texts]
        if type(delta.get(DETAILS)) is list:
            self._details += delta[DETAILS]
        for call in calls:
            deltas += self._call(call)
        self._extras = _merged(
            self._extras, {key: value for key, value in delta.items() if key not in _KNOWN and value}
        )
        return deltas

    def _text(self, field: str, text: str) -> Delta:
        index, empty = _SLOTS[field]
        if index in self._opened:
            return AddText(index, text)
        self._opened.add(index)
        return PutPart(index, replace(empty, text=text))

    def _call(self, piece: Json) -> list[Delta]:
        function = piece.get("function") or {}
        id, index = label(piece, "id"), piece.get("index") or 0
        position = self._positions.get(index)
        # Some hosts give every call the same index, or none.
        if position is None or (id and self._calls[position]["id"] not in ("", id) and function.get("name")):
            position = self._positions[index] = len(self._calls)
            self._calls.append({"id": "", "type": "function", "function": {"name": "", "arguments": ""}})
            self._arguments.append([])
            before = None
        else:
            before = plain(self._calls[position])
        call = self._calls[position]
        call["id"] = call["id"] or id
        if label(function, "name") != call["function"]["name"]:
            call["function"]["name"] += label(function, "name")
        call |= {
            key: value
            for key, value in piece.items()
            if key not in ("index", "id", "type", "function") and value
        }
        given = function.get("arguments")
        text = json_text(given, "arguments") if type(given) is dict else label(function, "arguments")
        self._arguments[position].append(text)
        if call != before:
            return [self._put_call(position)]
        return [AddText(_FIRST_CALL + position, text)] if text else []

    def _put_call(self, position: int) -> PutPart:
        call: ToolCall = parse_call(plain(self._calls[position]))
        raw = "".join(self._arguments[position])
        return PutPart(_FIRST_CALL + position, replace(call, raw_arguments=raw, complete=False))

    def _settle_empty_calls(self, finish: str) -> list[Delta]:
        """A call with no arguments looks like one cut off before them, until the reply ends well."""
        whole = self._arguments[:-1] if finish in ("length", "content_filter", "error") else self._arguments
        return [
            AddText(_FIRST_CALL + position, "{}") for position, pieces in enumerate(whole) if not any(pieces)
        ]
