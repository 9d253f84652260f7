"""Strands' messages, which have the shape of Bedrock's, to neutral ones and back."""

import mimetypes
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any
from uuid import uuid4

from turnkeep import File, Message, Text, ToolCall, ToolResult, Usage
from turnkeep.integrations.kit._items import parsed

Json = dict[str, Any]


def neutral(message: Any) -> list[Message]:
    messages = parsed(
        message, "bedrock", "content", lambda block: isinstance(block, dict) and "toolResult" in block
    )
    if messages and messages[-1].role == "assistant" and (usage := message.get("metadata", {}).get("usage")):
        messages[-1].usage = tokens_of(usage)
    return messages


def tokens_of(usage: Any) -> Usage:
    """Some providers count cached tokens as input and some beside it. The total tells which."""
    inputs, outputs = usage.get("inputTokens", 0), usage.get("outputTokens", 0)
    read, written = usage.get("cacheReadInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
    beside = 0 if inputs + outputs == usage.get("totalTokens") else read + written
    return Usage(inputs + beside, outputs, read, written)


def calls_in(message: Any) -> list[str]:
    return [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]


def from_neutral(messages: Sequence[Message], asked: list[str]) -> Iterator[tuple[Json, list[Message]]]:
    """Each with its sources. The results of a round are one message, in the order of the calls `asked`."""
    for role, each in groupby(messages, lambda message: message.role):
        group = list(each)
        blocks = [block for message in group for part in message.parts if (block := _block(part))]
        if role == "tool":
            order = {id: index for index, id in enumerate(asked)}
            blocks.sort(key=lambda block: order.get(block.get("toolResult", {}).get("toolUseId"), len(order)))
        converted = {
            "role": "assistant" if role == "assistant" else "user",
            "content": blocks or [{"text": "."}],
        }
        asked = calls_in(converted)
        yield {**converted, "tracking_id": str(uuid4())}, group


def tool_result(result: ToolResult) -> Any:
    if isinstance(result.content, list):
        content = [block for part in result.content if (block := _block(part))]
    else:
        is_object = result.is_json and isinstance(result.output, dict)
        content = [{"json": result.output} if is_object else {"text": result.content}]
    return {
        "toolUseId": result.call_id,
        "status": "error" if result.is_error else "success",
        "content": content,
    }


def _block(part: object) -> Json | None:
    if isinstance(part, ToolResult):
        return {"toolResult": tool_result(part)}
    if isinstance(part, ToolCall):
        return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
    if isinstance(part, File) and part.data is not None:
        kind, _, subtype = part.media_type.partition("/")
        if kind in ("image", "video"):
            return {kind: {"format": subtype, "source": {"bytes": part.data}}}
        format = (mimetypes.guess_extension(part.media_type) or ".txt")[1:]
        return {
            "document": {"format": format, "name": part.name or "document", "source": {"bytes": part.data}}
        }
    text = part.text if isinstance(part, Text) else part.url if isinstance(part, File) else None
    return {"text": text} if text else None
