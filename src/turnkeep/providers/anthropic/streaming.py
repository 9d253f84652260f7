"""Anthropic's stream events to deltas."""

from typing import Any

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart, is_json_object
from turnkeep.model.messages import Opaque, Text, ToolCall
from turnkeep.model.values import from_json
from turnkeep.providers.anthropic.parsing import parse_block, parse_blocks, reply
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.shapes import Json, need, optional

# For each delta that extends a block: its own field, and the block's.
_EXTENDS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
}


class AnthropicFolder(StreamFolder):
    derived_events = frozenset({"text", "citation", "thinking", "signature", "input_json", "compaction"})

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._response: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, list[str]] = {}
        self._changed: set[int] = set()  # blocks to store afresh when they end
        self._empty_call: tuple[int, ToolCall] | None = None

    def fold(self, event: Json) -> list[Delta]:
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._delta(need(event, "index", int), need(event, "delta", dict))
        if kind == "content_block_start":
            return self._start(need(event, "index", int), need(event, "content_block", dict))
        if kind == "content_block_stop":
            return self._stop(need(event, "index", int), event.get("incomplete") is True)
        if kind == "message_start":
            response = need(event, "message", dict)
            parts = parse_blocks(response.get("content") or [])
            # A proxy that tries again starts over, and the first try's calls are none of this reply's.
            is_retry = response.get("id") != self._response.get("id") and not self._response.get(
                "stop_reason"
            )
            void = [PutPart(index, Text("")) for index in self._blocks] if is_retry else []
            if void:
                self._blocks, self._empty_call = {}, None
            self._response = response
            return [self._head(), *void, *(PutPart(index, part) for index, part in enumerate(parts))]
        if kind == "message_delta":
            usage = {
                key: value
                for key, value in (optional(event, "usage", dict) or {}).items()
                if value is not None
            }
            usage = {**(optional(self._response, "usage", dict) or {}), **usage}
            news = {key: value for key, value in (optional(event, "delta", dict) or {}).items() if value}
            self._response |= {**news, "usage": usage}
            return [self._head()]
        if kind == "message_stop":
            was_cut = self._head().head.halted
            return [*([] if was_cut else self._settle_empty_call()), self._head(done=True)]
        return []

    def _head(self, done: bool = False) -> PutHead:
        return PutHead(reply(self._response, []), done)

    def _start(self, index: int, block: Json) -> list[Delta]:
        if block.get("type") == "tool_use":
            block["input"] = block.get("input") or {}
        elif block.get("type") in ("text", "thinking") and block.get(block["type"]) is None:
            block[block["type"]] = ""  # compatible hosts leave it out
        part = parse_block(block)
        if isinstance(part, ToolCall) and not block["input"]:
            part = replace(part, raw_arguments="", complete=False)
        earlier = self._settle_empty_call()
        if block["type"] == "fallback":
            earlier = self._decline_calls()
        self._blocks[index], self._pieces[index] = dict(block), []
        self._changed.discard(index)
        return [*earlier, PutPart(index, part)]

    def _decline_calls(self) -> list[Delta]:
        """Another model takes over, so the calls so far are no longer calls."""
        calls = [index for index, block in self._blocks.items() if block["type"] == "tool_use"]
        deltas: list[Delta] = [PutPart(index, Opaque(self._joined(index))) for index in calls]
        for index in calls:
            del self._blocks[index]
        return deltas

    def _delta(self, index: int, delta: Json) -> list[Delta]:
        block, kind = self._blocks.get(index), need(delta, "type", str)
        if block is None:
            return []
        if kind in _EXTENDS:
            source, field = _EXTENDS[kind]
            text = need(delta, source, str)
            if not text or field not in block:
                return []
            self._pieces[index].append(text)
            if block["type"] == "tool_use" and block["input"]:  # the deltas replace what the start gave
                block["input"] = {}
                return [PutPart(index, replace(parse_block(block), raw_arguments=text, complete=False))]
            if block["type"] in ("text", "thinking", "tool_use"):
                return [AddText(index, text)]
        elif kind == "signature_delta":
            block["signature"] = need(delta, "signature", str)
            return [self._whole_block(index)]
        elif kind == "citations_delta":
            block["citations"] = [*(optional(block, "citations", list) or ()), need(delta, "citation", dict)]
        elif kind == "compaction_delta":
            block |= {key: value for key, value in delta.items() if key != "type"}
        else:
            return []
        self._changed.add(index)
        return []

    def _stop(self, index: int, incomplete: bool) -> list[Delta]:
        block = self._blocks.get(index)
        if block is None:
            return []
        if block["type"] == "tool_use" and incomplete:  # not to be run, even if its arguments look whole
            raw = "".join(self._pieces[index]).rstrip().removesuffix("}")
            return [PutPart(index, replace(parse_block(block), raw_arguments=raw, complete=False))]
        if block["type"] == "tool_use":
            if not self._pieces[index] and isinstance(call := parse_block(block), ToolCall):
                self._empty_call = (index, call)
            return []
        return [self._whole_block(index)] if index in self._changed else []

    def _settle_empty_call(self) -> list[Delta]:
        """A call with no arguments looks cut off until the reply goes on or ends well."""
        waiting, self._empty_call = self._empty_call, None
        return [PutPart(*waiting)] if waiting else []

    def _whole_block(self, index: int) -> PutPart:
        return PutPart(index, parse_block(self._joined(index)))

    def _joined(self, index: int) -> Json:
        block: dict[str, Any] = dict(self._blocks[index])
        text = "".join(self._pieces[index])
        if block["type"] in ("text", "thinking"):
            block[block["type"]] += text
        elif is_json_object(text):
            block["input"] = from_json(text)
        return block
