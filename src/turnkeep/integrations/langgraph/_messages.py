"""LangChain's messages as neutral ones."""

import base64
from collections.abc import Sequence
from typing import Any

from langchain_core import messages as lc

from turnkeep import File, Message, Origin, Reasoning, Text, ToolCall, ToolResult, Usage
from turnkeep.integrations.kit._skeletons import file_from, json_text

FORMAT = "langgraph"

# The classes whose messages join the conversation. Others, such as subclasses, are kept like any object.
CLASSES: dict[str, type[lc.BaseMessage]] = {
    cls.__name__: cls
    for cls in (
        lc.HumanMessage,
        lc.AIMessage,
        lc.AIMessageChunk,
        lc.SystemMessage,
        lc.ToolMessage,
        lc.ChatMessage,
    )
}
TYPES = frozenset(CLASSES.values())


def neutral(message: lc.BaseMessage) -> Message:
    parts = parts_of(message)
    if isinstance(message, lc.ToolMessage):
        content = message.content
        shown = (
            content
            if isinstance(content, str)
            else [part for part in parts if not isinstance(part, Reasoning)]
        )
        result = ToolResult(message.tool_call_id, shown or (json_text(content) if content else ""))  # type: ignore[arg-type]
        result.is_error = message.status == "error"
        return Message("tool", [result], format=FORMAT)
    if isinstance(message, lc.AIMessage):
        return _reply(message, parts)
    role = message.role if isinstance(message, lc.ChatMessage) else message.type
    return Message(role if role in ("system", "assistant") else "user", [*parts], format=FORMAT)  # type: ignore[arg-type]


def _reply(message: lc.AIMessage, parts: list[Text | File | Reasoning]) -> Message:
    # A saver is not told when a tool starts, so no call may look as if it never did.
    calls = [
        ToolCall(call["id"] or "", call["name"], json_text(call["args"]), status="unknown")
        for call in message.tool_calls
    ]
    reply = Message("assistant", [*parts, *calls], format=FORMAT)
    details = message.response_metadata
    if model := details.get("model_name") or details.get("model"):
        reply.origin = Origin(str(details.get("model_provider") or ""), str(model))
    if usage := message.usage_metadata:
        inputs = usage.get("input_token_details", {})
        reply.usage = Usage(
            usage["input_tokens"],
            usage["output_tokens"],
            inputs.get("cache_read") or 0,
            inputs.get("cache_creation") or 0,
            usage.get("output_token_details", {}).get("reasoning") or 0,
        )
    return reply


def parts_of(message: lc.BaseMessage) -> list[Text | File | Reasoning]:
    if isinstance(message.content, str):
        return [Text(message.content)] if message.content else []
    return [part for block in message.content if (part := _part(block))]


def _part(block: Any) -> Text | File | Reasoning | None:
    """Reads LangChain's standard blocks, and the OpenAI and Anthropic ones that it passes through."""
    if isinstance(block, str):
        return Text(block)
    kind = block.get("type")
    if kind in ("text", "input_text", "output_text"):
        return Text(text) if (text := _text(block, "text")) else None
    if kind in ("thinking", "reasoning"):
        text, signature = _text(block, kind), _text(block, "signature") or _text(block, "extras", "signature")
        return Reasoning(text or "", signature) if text or signature else None
    if kind not in ("image", "image_url", "audio", "video", "file", "document"):
        return None
    media_type = _text(block, "mime_type") or _text(block, "source", "media_type")
    return file_from(
        media_type or ("image/*" if kind.startswith("image") else "application/octet-stream"),
        encoded=_text(block, "base64")
        or (_text(block, "source", "data") if _text(block, "source", "type") == "base64" else None),
        url=_text(block, "url")
        or _text(block, "source", "url")
        or _text(block, "image_url")
        or _text(block, "image_url", "url"),
    )


def from_neutral(message: Message) -> lc.BaseMessage:
    """A message of the plain API that is no tool's result. Its id tells it when it comes back."""
    if message.role == "assistant":
        calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in message.tool_calls]
        return lc.AIMessage(message.text, tool_calls=calls, id=message.id)
    if message.role == "tool":
        [result, *_] = (part for part in message.parts if isinstance(part, ToolResult))
        return result_message(result, None).model_copy(update={"id": message.id})
    kind = lc.SystemMessage if message.role == "system" else lc.HumanMessage
    return kind(_content(message.parts), id=message.id)


def result_message(result: ToolResult, name: str | None) -> lc.ToolMessage:
    content = result.content if isinstance(result.content, str) else _content(result.content)
    status = "error" if result.is_error else "success"
    return lc.ToolMessage(content, tool_call_id=result.call_id, name=name, status=status)


def _content(parts: Sequence[object]) -> Any:
    blocks: list[dict[str, Any]] = []
    for part in parts:
        if isinstance(part, Text):
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, File):
            kind = part.media_type.partition("/")[0]
            source = (
                {"url": part.url} if part.data is None else {"base64": base64.b64encode(part.data).decode()}
            )
            kind = kind if kind in ("image", "audio", "video") else "file"
            blocks.append({"type": kind, "mime_type": part.media_type, **source})
    return blocks[0]["text"] if len(blocks) == 1 and "text" in blocks[0] else blocks


def _text(value: Any, *path: str) -> str | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None
