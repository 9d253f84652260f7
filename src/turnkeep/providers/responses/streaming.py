"""Responses stream events to deltas."""

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart
from turnkeep.model.messages import Message, Part, Reasoning, Text, ToolCall
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.chat.media import sound
from turnkeep.providers.responses.parsing import output_parts, parts_of_output, reply
from turnkeep.providers.shapes import Json, from_base64, label, need, optional

_PARTS_PER_ITEM = 1000
_ENDINGS = (
    "response.completed",
    "response.incomplete",
    "response.failed",
    "response.cancelled",
    "response.done",
)
_SPOKEN = 2**20 - 2  # the place of a transcript and its audio, which belong to no item


class ResponsesFolder(StreamFolder):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._items: dict[int, Json] = {}
        self._done: dict[int, list[Part]] = {}
        self._places: dict[int, list[int]] = {}  # for each item, the content indexes that had text
        self._moved: dict[int, int] = {}
        self._sound: list[bytes] = []
        self._has_transcript = False

    def whole(self, message: Message, response: Json) -> list[Delta]:
        return self._end(response)

    def fold(self, event: Json) -> list[Delta]:
        kind = label(event, "type")
        if kind in _ENDINGS:
            status = kind.removeprefix("response.").replace("done", "completed")
            response = need(event, "response", dict)
            return self._end({**response, "status": response.get("status") or status})
        if kind == "response.created":
            return [PutHead(replace(reply(need(event, "response", dict), []), stop_reason=None, halted=None))]
        if kind.startswith("response.audio."):
            return self._spoken(kind, need(event, "delta", str))
        index = self._place_of(need(event, "output_index", int), kind == "response.output_item.added")
        first = index * _PARTS_PER_ITEM
        if kind == "response.output_item.added":
            return self._open(index, need(event, "item", dict))
        if kind == "response.output_item.done":
            return self._finish(index, output_parts(need(event, "item", dict)))
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            return self._text(
                index, optional(event, "content_index", int) or 0, kind, need(event, "delta", str)
            )
        if kind == "response.reasoning_summary_part.added":
            return [AddText(first, "\n\n")] if event.get("summary_index") else []
        if kind.endswith(
            ("function_call_arguments.delta", "reasoning_summary_text.delta", "reasoning_text.delta")
        ):
            return [AddText(first, need(event, "delta", str))]
        return []

    def _place_of(self, given: int, is_new: bool) -> int:
        """Some hosts give an index again, to the next item."""
        if is_new and self._moved.get(given, given) in self._done:
            self._moved[given] = max(self._done) + 1
        return self._moved.get(given, given)

    def _open(self, index: int, item: Json) -> list[Delta]:
        """Only text, reasoning and calls are worth keeping before they are whole."""
        kind = item.get("type")
        if kind == "message":
            self._items[index] = item
            return []
        if kind not in ("reasoning", "function_call", "custom_tool_call"):
            return []
        (part,) = output_parts(
            {**item, "arguments": label(item, "arguments")} if kind == "function_call" else item
        )
        if isinstance(part, ToolCall):
            part = replace(part, raw_arguments=label(item, "arguments"), complete=False)
        elif isinstance(part, Reasoning):
            part = replace(part, signature=None)  # what comes this early may be cut short
        return [PutPart(index * _PARTS_PER_ITEM, part)]

    def _text(self, index: int, content_index: int, kind: str, text: str) -> list[Delta]:
        """Texts take their places in the order they come, which is where the finished item puts them."""
        places = self._places.setdefault(index, [])
        if index in self._done:
            return []
        if content_index in places:
            return [AddText(index * _PARTS_PER_ITEM + places.index(content_index), text)]
        position = len(places)
        if position >= _PARTS_PER_ITEM:
            return []
        item: Json = {"role": "assistant", "content": text}
        if index in self._items:
            content: Json = {"type": "output_text", "text": text, "annotations": []}
            if kind == "response.refusal.delta":
                content = {"type": "refusal", "refusal": text}
            item = {
                **self._items[index],
                **item,
                "status": "incomplete",
                "content": [content] * (position + 1),
            }
        part = output_parts(item)[-1]
        places.append(content_index)
        return [PutPart(index * _PARTS_PER_ITEM + position, part)]

    def _spoken(self, kind: str, text: str) -> list[Delta]:
        if kind == "response.audio.delta":
            self._sound.append(from_base64(text)[0] or b"")
            return []
        is_open, self._has_transcript = self._has_transcript, True
        return [AddText(_SPOKEN, text) if is_open else PutPart(_SPOKEN, Text(text))]

    def _finish(self, index: int, parts: list[Part]) -> list[Delta]:
        """The item replaces all that was streamed of it, unless it has lost its text."""
        streamed = len(self._places.get(index, ()))
        if streamed and all(type(part) is Text and not part.text for part in parts):
            return []
        first, left_over = (
            index * _PARTS_PER_ITEM,
            range(len(parts), max(streamed, len(self._done.get(index, ())))),
        )
        self._done[index] = parts
        deltas: list[Delta] = [PutPart(first + position, part) for position, part in enumerate(parts)]
        return deltas + [PutPart(first + position, Text("")) for position in left_over]

    def _end(self, response: Json) -> list[Delta]:
        """An item's own final event is trusted first: some hosts leave items or fields out of this one."""
        output = parts_of_output(response.get("output") or [])
        deltas: list[Delta] = []
        if len(output) > max([*self._done, *self._places], default=-1):
            for index, parts in enumerate(output):
                known = self._done.get(index)
                if known is None or (known != parts and not isinstance(known[0], Reasoning)):
                    deltas += self._finish(index, parts)
        if any(self._sound):
            deltas.append(PutPart(_SPOKEN + 1, sound(b"".join(self._sound), None)))
        head = reply(response, [])
        return [*deltas, PutHead(head, done=not head.interrupted)]
