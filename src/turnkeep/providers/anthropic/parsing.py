"""Anthropic messages to neutral ones."""

from typing import Any

from turnkeep.model.deltas import is_json_object
from turnkeep.model.messages import (
    File,
    Message,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from turnkeep.providers.anthropic.server_tools import CALL_TYPES
from turnkeep.providers.shapes import (
    Json,
    Malformed,
    count,
    each,
    from_base64,
    held_elsewhere,
    json_text,
    label,
    need,
    one_of,
    optional,
    user_role,
)

FORMAT = "anthropic"
_CONTENT = "a string or a list of blocks"


def parse_message(item: Json) -> Message:
    role: Any = one_of(item, "role", ("user", "assistant", "system"))
    content = item.get("content")
    parts: list[Part]
    wire: Json | None
    if type(content) is str:
        parts, wire = [Text(content)], {**item, "content": ""}
    else:
        parts = each(content, "content", parse_block, _CONTENT)
        wire = None if tuple(item) == ("role", "content") else {**item, "content": []}
    if wire is not None:
        if role == "assistant" and ("usage" in item or "stop_reason" in item):
            return reply(item, parts)
        if item.get("tool_calls"):
            raise Malformed(
                "tool_calls", "absent: it belongs to the format 'openai-chat'", item["tool_calls"]
            )
    return Message(user_role(parts) if role == "user" else role, parts, format=FORMAT, wire=wire)


def reply(response: Json, parts: list[Part]) -> Message:
    """The message of a whole response. Its envelope is not part of any later request."""
    stop_reason = label(response, "stop_reason") or None
    return Message(
        "assistant",
        parts,
        format=FORMAT,
        origin=Origin(FORMAT, label(response, "model")),
        usage=_usage(response["usage"]) if response.get("usage") else None,
        stop_reason=stop_reason,
        paused=stop_reason in ("pause_turn", "compaction"),
    )


def _usage(usage: Any) -> Usage:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    thinking = count(usage, "output_tokens_details", "thinking_tokens")
    return Usage(
        count(usage, "input_tokens") + read + written, count(usage, "output_tokens"), read, written, thinking
    )


def parse_block(block: Json) -> Part:
    kind = block.get("type")
    if kind == "tool_use":
        return _call(block)
    if kind == "tool_result":
        return _result(block)
    if kind == "thinking":
        text, signature = need(block, "thinking", str), optional(block, "signature", str)
        if signature is not None and tuple(block) == ("type", "thinking", "signature"):
            return Reasoning(text, signature)
        return Reasoning(
            text, signature, wire={**block, "thinking": "", **({"signature": ""} if signature else {})}
        )
    if kind == "redacted_thinking":
        return Reasoning("", need(block, "data", str), redacted=True, wire={**block, "data": ""})
    return _content(block)


def _call(block: Json) -> ToolCall:
    id, name, arguments = need(block, "id", str), need(block, "name", str), block.get("input")
    if type(arguments) is dict:
        wire = None if tuple(block) == ("type", "id", "name", "input") else {**block, "input": {}}
        return ToolCall(id, name, json_text(arguments, "input"), wire=wire)
    if arguments is None:
        raise Malformed("input", "an object", arguments)
    # Clients that were cut off mid-stream leave text here. The skeleton keeps it as given.
    raw = arguments if type(arguments) is str else json_text(arguments, "input")
    return ToolCall(id, name, raw, is_json_object(raw), wire=block)


def _result(block: Json) -> ToolResult:
    id, given = need(block, "tool_use_id", str), block.get("content")
    is_error = block.get("is_error") is True
    if given is None:
        return ToolResult(id, "", is_error, wire=block)
    content = given if type(given) is str else each(given, "content", _content, _CONTENT)
    usual = ("type", "tool_use_id", "content", "is_error") if is_error else ("type", "tool_use_id", "content")
    return ToolResult(id, content, is_error, wire=None if tuple(block) == usual else {**block, "content": ""})


def _content(block: Json) -> Text | File | Opaque:
    kind = need(block, "type", str)
    if kind == "text":
        return Text(
            need(block, "text", str), None if tuple(block) == ("type", "text") else {**block, "text": ""}
        )
    if kind in ("image", "document"):
        return _media(block, need(block, "source", dict))
    return Opaque(block, _as_text(block, kind))


def _media(block: Json, source: Json) -> File | Opaque:
    name, kind = label(block, "title") or None, source.get("type")
    if kind == "url":
        media_type = "image/*" if block["type"] == "image" else "application/pdf"
        return File(media_type, None, name, need(source, "url", str, "source"), block)
    if kind not in ("base64", "text"):
        return Opaque(block, held_elsewhere(name or block["type"]))
    media_type, text = need(source, "media_type", str, "source"), need(source, "data", str, "source")
    data, kept = from_base64(text) if kind == "base64" else (text.encode("utf-8", "surrogatepass"), "")
    return File(media_type, data, name, wire={**block, "source": {**source, "data": kept}})


def _as_text(block: Json, kind: str) -> str:
    """What another provider is told of a block that it cannot read."""
    if kind in CALL_TYPES:
        return f"[The provider ran {label(block, 'name')} with {json_text(block.get('input'), 'input')}]"
    if kind == "compaction":
        return label(block, "content")
    if kind != "search_result" and not kind.endswith("_tool_result"):
        return ""
    content = block.get("content")
    entries = [one for one in (content if type(content) is list else [content]) if type(one) is dict]
    lines = [label(one, key) for one in entries for key in ("title", "url", "text", "stdout", "stderr")]
    return "\n".join([f"[{kind}]", *filter(None, lines)])
