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
from turnkeep.providers.anthropic.declared_tools import TOOL_CHANGES, changed_tool
from turnkeep.providers.anthropic.server_tools import CALL_TYPES
from turnkeep.providers.endings import ended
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
    tier,
    user_role,
)

FORMAT = "anthropic"
_CONTENT = "a string or a list of blocks"


def parse_message(item: Json) -> Message:
    role: Any = one_of(item, "role", ("user", "assistant", "system"))
    content = item.get("content")
    parts: list[Part]
    wire: Json | None
    if role == "system" and not content and item.get("output_config"):
        parts, wire = [Opaque(None)], item  # its fields are all that it says
    elif type(content) is str:
        parts, wire = [Text(content)], {**item, "content": ""}
    else:
        parts = parse_blocks(content)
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
    """The message of a whole response. Of its envelope, a later request can need only the container."""
    container = response.get("container")
    kept = {key: label(container, key) for key in ("id", "expires_at")} if type(container) is dict else None
    message = Message(
        "assistant",
        parts,
        format=FORMAT,
        origin=Origin(FORMAT, label(response, "model")),
        usage=usage_of(response.get("usage")),
        metadata={"container": kept} if kept else None,
    )
    return ended(message, label(response, "stop_reason"))


def usage_of(usage: Any) -> Usage | None:
    """The totals leave out what a compaction took. An advisor's tokens are another model's, and stay out."""
    if not usage or type(usage) is not dict:
        return None
    steps = usage.get("iterations") if type(usage.get("iterations")) is list else ()
    counted = [usage, *(one for one in steps or () if type(one) is dict and one.get("type") == "compaction")]

    def total(*path: str) -> int:
        return sum(count(one, *path) for one in counted)

    read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    return Usage(
        total("input_tokens") + read + written,
        total("output_tokens"),
        read,
        written,
        total("output_tokens_details", "thinking_tokens"),
        min(written, total("cache_creation", "ephemeral_1h_input_tokens")),
        tier(usage.get("speed")) or tier(usage.get("service_tier")),
    )


def parse_blocks(content: Any) -> list[Part]:
    """A call before a `fallback` block is the model's that declined. It is kept, but not as a call."""
    parts = each(content, "content", parse_block, _CONTENT)
    if Opaque not in map(type, parts):
        return parts
    is_declined = False
    for index in range(len(parts) - 1, -1, -1):
        if type(parts[index]) is Opaque:
            is_declined = is_declined or content[index]["type"] == "fallback"
        elif is_declined and type(parts[index]) is ToolCall:
            parts[index] = Opaque(content[index])
    return parts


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
    is_error = block.get("is_error") is True or block.get("status") == "failed"
    interim = block.get("status") == "running"
    if given is None:
        return ToolResult(id, "", is_error, wire=block, interim=interim)
    content = given if type(given) is str else each(given, "content", _content, _CONTENT)
    usual = ("type", "tool_use_id", "content", "is_error") if is_error else ("type", "tool_use_id", "content")
    wire = None if tuple(block) == usual else {**block, "content": ""}
    return ToolResult(id, content, is_error, wire=wire, interim=interim)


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
    if kind == "tool_reference":
        return f"[Found the tool {label(block, 'tool_name')}]"
    if kind in TOOL_CHANGES:
        tool = changed_tool(block)
        name = label(tool, "name") or label(tool, "server_name") or label(tool, "mcp_server_name")
        return f"[The tool {name} is {'now' if kind == 'tool_addition' else 'no longer'} available.]"
    if kind != "search_result" and not kind.endswith("_tool_result"):
        return ""
    content = block.get("content")
    entries = [one for one in (content if type(content) is list else [content]) if type(one) is dict]
    lines = [label(one, key) for one in entries for key in ("title", "url", "text", "stdout", "stderr")]
    return "\n".join([f"[{kind}]", *filter(None, lines)])
