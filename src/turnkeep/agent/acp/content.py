"""Converts between stored messages and the protocol's content blocks and updates, as plain JSON."""

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from turnkeep import File, Message, Opaque, Reasoning, Text, ToolCall, ToolResult

Json = dict[str, Any]
CallView = Callable[[ToolCall, ToolResult | None], Json]

_BLOCK = "acp_block"
_NO_RESULT = {
    "unknown": "Interrupted. It may have taken effect.",
    "running": "Interrupted. It may have taken effect.",
}


def part_of(block: Json) -> Text | File | Opaque:
    """A block with no neutral form is kept whole, beside the text that a model gets for it."""
    kind = block.get("type")
    if kind == "text" and isinstance(block.get("text"), str):
        return Text(block["text"])
    if kind in ("image", "audio") and isinstance(block.get("mimeType"), str):
        with suppress(KeyError, TypeError, ValueError):
            return File(block["mimeType"], base64.b64decode(block["data"], validate=True))
    resource = block["resource"] if isinstance(block.get("resource"), dict) else block
    text = f"[Attached: {resource.get('uri') or kind}]"
    if isinstance(resource.get("text"), str):
        text += "\n" + resource["text"]
    return Opaque({_BLOCK: block}, text)


def block_of(part: Text | File | Opaque) -> Json:
    if isinstance(part, File):
        kind = part.media_type.partition("/")[0]
        if part.data is not None and kind in ("image", "audio"):
            return {"type": kind, "mimeType": part.media_type, "data": base64.b64encode(part.data).decode()}
        return text_block(f"[Attached: {part.name or part.url or part.media_type}]")
    if isinstance(part, Opaque) and isinstance(part.data, dict) and _BLOCK in part.data:
        return dict(part.data[_BLOCK])
    return text_block(part.text)


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def tool_text(text: str) -> Json:
    return {"type": "content", "content": text_block(text)}


def said(text: str) -> Json:
    return {"sessionUpdate": "agent_message_chunk", "content": text_block(text)}


def outcome(call: ToolCall, result: ToolResult | None) -> Json:
    """The status and content of a call that is over."""
    if result is None:
        return {"status": "failed", "content": [tool_text(_NO_RESULT.get(call.status, "Not run."))]}
    parts = [Text(result.content)] if isinstance(result.content, str) else result.content
    content = [{"type": "content", "content": block_of(part)} for part in parts]
    return {"status": "failed" if result.is_error else "completed", "content": content}


def replay(messages: Sequence[Message], view: CallView) -> Iterator[Json]:
    """The updates that show a transcript. They carry the store's ids, which no live agent repeats."""
    parts = (part for message in messages for part in message.parts)
    results = {part.call_key: part for part in parts if isinstance(part, ToolResult)}
    for message in messages:
        if message.role == "system" or (message.synthetic and message.role == "user"):
            continue
        for part in message.parts:
            if isinstance(part, ToolCall):
                fields = view(part, results.get(part.key))
                yield {**fields, "sessionUpdate": "tool_call", "toolCallId": part.key}
            elif not isinstance(part, ToolResult):
                is_thought = isinstance(part, Reasoning)
                block = text_block(part.text) if isinstance(part, Reasoning) else block_of(part)
                kind = (
                    "agent_thought"
                    if is_thought
                    else "user_message"
                    if message.role == "user"
                    else "agent_message"
                )
                if block.get("text") != "":
                    id = f"{message.id}-thought" if is_thought else message.id
                    yield {"sessionUpdate": f"{kind}_chunk", "messageId": id, "content": block}
