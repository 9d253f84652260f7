"""Neutral messages to Anthropic's."""

from collections.abc import Iterator
from typing import Any

from msgspec import DecodeError

from turnkeep.history import notices
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.anthropic.server_tools import CALL_TYPES, caller_of
from turnkeep.providers.base import Format, Renderer, strict_json
from turnkeep.providers.shapes import Json, label, to_base64

MAX_CACHE_MARKS = 4


class AnthropicRenderer(Renderer):
    def __init__(self, format: Format, quirks: Quirks, report: Report | None) -> None:
        super().__init__(format, quirks, report)
        self._marked: list[Message] = []  # once for each of its cache marks
        self._toolsets: dict[str, str] = {}  # by call id: a result has to repeat it
        self._server_calls = {""}

    def render(self, messages: list[Message]) -> list[Json]:
        out: list[Json] = []
        results: list[Json] | None = None  # the blocks of the round's message, while it can take more
        part: Any
        for message in messages:
            blocks: list[Json] = []
            for part in message.parts:
                # The commonest blocks are built in line, as a call would double their cost.
                kind = type(part)
                if kind is Opaque or part.wire is not None:
                    blocks.append(self._block(part, message))
                elif kind is Text:
                    blocks.append({"type": "text", "text": part.text})
                elif kind is ToolResult:
                    blocks.append(self._result(part, message))
                elif kind is ToolCall and part.complete:
                    try:
                        arguments = strict_json(part.raw_arguments)
                    except (DecodeError, UnicodeError):
                        arguments = self.arguments(part, message)
                    blocks.append({"type": "tool_use", "id": part.id, "name": part.name, "input": arguments})
                else:
                    blocks.append(self._block(part, message))
            role = message.role
            if results is not None and role != "assistant" and self.joins_round(message):
                results += blocks
            else:
                results = blocks
                if message.wire is None:
                    out.append({"role": "user" if role == "tool" else role, "content": blocks})
                else:
                    out.append(self._as_given(message, blocks))
            if role != "tool":
                results = None
        return out

    def _as_given(self, message: Message, blocks: list[Json]) -> Json:
        role = "user" if message.role == "tool" else message.role
        if message.format not in self.formats:
            return {"role": role, "content": blocks}
        item: Json = self.copy(message.wire, message)
        if blocks == [{}]:  # a system message with only settings
            return item
        was_text = type(item["content"]) is str and len(blocks) == 1 and blocks[0]["type"] == "text"
        item["content"] = blocks[0]["text"] if was_text else blocks
        return item

    def _result(self, result: ToolResult, message: Message) -> Json:
        content: Any = result.content
        if type(content) is not str:
            if len(content) == 1 and type(content[0]) is Text and content[0].wire is None:
                content = [{"type": "text", "text": content[0].text}]
            else:
                content = [self._block(part, message) for part in content]
        block = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
        if result.is_error:
            block["is_error"] = True
        if self._toolsets and result.call_id in self._toolsets:
            block["toolset_name"] = self._toolsets[result.call_id]
        return block

    def _block(self, part: Part, message: Message) -> Json:
        block: Json
        if isinstance(part, Opaque):
            block = self.copy(part.data, message) or {}
            if block.get("type") in CALL_TYPES:
                self._server_calls.add(label(block, "id"))
        elif part.wire is None or message.format not in self.formats:
            return self._usual(part, message)
        else:
            block = self._fill(self.copy(part.wire, message), part, message)
        if "caller" in block and caller_of(block) not in self._server_calls and self.report is not None:
            del block["caller"]
            self.note("server_tool", "left out a call's caller, which is not in the request", message)
        if block.get("cache_control"):
            self._marked.append(message)
        return block

    def _usual(self, part: Text | Reasoning | File | ToolCall | ToolResult, message: Message) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if isinstance(part, ToolResult):
            return self._result(part, message)
        if isinstance(part, ToolCall):
            return {
                "type": "tool_use",
                "id": part.id,
                "name": part.name,
                "input": self.arguments(part, message),
            }
        if isinstance(part, File):
            return _media(part)
        if part.redacted:
            return {"type": "redacted_thinking", "data": part.signature}
        return {"type": "thinking", "thinking": part.text, "signature": part.signature or ""}

    def _fill(
        self, block: Json, part: Text | Reasoning | File | ToolCall | ToolResult, message: Message
    ) -> Json:
        """Put the neutral fields back into a skeleton."""
        if isinstance(part, Text):
            block["text"] = part.text
            if self.report is not None:
                block.pop("parsed_output", None)  # the SDK's stream helper adds it, and the API refuses it
        elif isinstance(part, ToolResult):
            block["tool_use_id"] = part.call_id
            if part.call_id in self._toolsets and self.report is not None:
                block["toolset_name"] = self._toolsets[part.call_id]
            if part.content or block.get("content") is not None:
                block["content"] = self._result(part, message)["content"]
        elif isinstance(part, ToolCall):
            block["id"], block["name"] = part.id, part.name
            if toolset := label(block, "toolset_name"):
                self._toolsets[part.id] = toolset
            if type(block["input"]) is not dict:
                if self.report is None:
                    return block
                if part.complete:
                    self.note("arguments_type", f"sent the arguments of {part.id} as an object", message)
            block["input"] = self.arguments(part, message)
        elif isinstance(part, File):
            self._fill_source(block["source"], part, message)
        elif part.redacted:
            block["data"] = part.signature
        else:
            block["thinking"] = part.text
            if part.signature:
                block["signature"] = part.signature
        return block

    def _fill_source(self, source: Json, file: File, message: Message) -> None:
        if source["type"] == "text":
            errors = "surrogatepass" if self.report is None else "replace"
            source["data"] = (file.data or b"").decode("utf-8", errors)
        elif source["type"] == "base64" and (self.report is not None or not source["data"]):
            source["data"] = to_base64(file.data)

    def finish(self, request: Json) -> None:
        """Keep the newest cache marks. Moving them does not change what is cached or signed."""
        system = request.get("system")
        fixed = [*(system if type(system) is list else ()), *request.get("tools", ())]
        room = MAX_CACHE_MARKS - sum(1 for block in fixed if block.get("cache_control"))
        old = self._marked[: max(0, len(self._marked) - room)]
        for message, block in zip(old, _with_cache_marks(request["messages"]), strict=False):
            del block["cache_control"]
            self.note(
                "cache_marks", f"removed an old cache_control mark: {MAX_CACHE_MARKS} are allowed", message
            )


def _with_cache_marks(items: list[Json]) -> Iterator[Json]:
    for item in items:
        for block in item["content"] if type(item.get("content")) is list else ():
            if block.get("type") == "tool_result" and type(block.get("content")) is list:
                yield from (one for one in block["content"] if type(one) is dict and one.get("cache_control"))
            if block.get("cache_control"):
                yield block


def _media(file: File) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": to_base64(file.data)}
    if file.data is None and file.url:
        source = {"type": "url", "url": file.url}
    if file.media_type.startswith("image/"):
        return {"type": "image", "source": source}
    if file.media_type == "application/pdf":
        return {"type": "document", "source": source, **({"title": file.name} if file.name else {})}
    return {"type": "text", "text": notices.file_left_out(file, "this model does not take its type")}
