"""Responses stream events to deltas."""

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart
from turnkeep.model.messages import Message, Part, Reasoning, ToolCall
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.responses.parsing import output_parts, reply
from turnkeep.providers.shapes import Json, each, label, need, optional

_PARTS_PER_ITEM = 1000
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesFolder(StreamFolder):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._items: dict[int, Json] = {}
        self._done: dict[int, list[Part]] = {}
        self._opened: set[int] = set()

    def whole(self, message: Message, response: Json) -> list[Delta]:
        return self._end(response)

    def fold(self, event: Json) -> list[Delta]:
        kind = label(event, "type")
        if kind in _ENDINGS:
            return self._end({"status": kind.removeprefix("response."), **need(event, "response", dict)})
        if kind == "response.created":
            return [PutHead(replace(reply(need(event, "response", dict), []), stop_reason=None))]
        index = need(event, "output_index", int)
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

    def _text(self, index: int, position: int, kind: str, text: str) -> list[Delta]:
        at = index * _PARTS_PER_ITEM + position
        if not 0 <= position < _PARTS_PER_ITEM:
            return []
        if at in self._opened:
            return [AddText(at, text)]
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
        self._opened.add(at)
        return [PutPart(at, part)]

    def _finish(self, index: int, parts: list[Part]) -> list[Delta]:
        self._done[index] = parts
        return [PutPart(index * _PARTS_PER_ITEM + position, part) for position, part in enumerate(parts)]

    def _end(self, response: Json) -> list[Delta]:
        """An item's own final event is trusted first: some hosts leave items or fields out of this one."""
        output = each(response.get("output") or [], "output", output_parts)
        deltas: list[Delta] = []
        if len(output) > max(self._done, default=-1):
            for index, parts in enumerate(output):
                known = self._done.get(index)
                if known is None or (known != parts and not isinstance(known[0], Reasoning)):
                    deltas += self._finish(index, parts)
        head = reply(response, [])
        return [*deltas, PutHead(head, done=not head.interrupted)]
