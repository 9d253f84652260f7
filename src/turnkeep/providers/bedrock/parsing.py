"""Converse messages to neutral ones. A block is an object whose one key names its kind."""

from typing import Any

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
from turnkeep.providers.endings import ended
from turnkeep.providers.shapes import (
    Json,
    Malformed,
    binary,
    count,
    each,
    held_elsewhere,
    json_text,
    label,
    need,
    one_of,
    optional,
    tier,
    to_base64,
    user_role,
)

FORMAT = "bedrock"
_OFFICE = "application/vnd.openxmlformats-officedocument"
DOCUMENT_TYPES = {
    "pdf": "application/pdf",
    "csv": "text/csv",
    "doc": "application/msword",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "xls": "application/vnd.ms-excel",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "html": "text/html",
    "txt": "text/plain",
    "md": "text/markdown",
}
VIDEO_TYPES = {
    "mkv": "video/x-matroska",
    "mov": "video/quicktime",
    "mp4": "video/mp4",
    "webm": "video/webm",
    "flv": "video/x-flv",
    "mpeg": "video/mpeg",
    "wmv": "video/x-ms-wmv",
    "three_gp": "video/3gpp",
}


def parse_item(item: Json) -> Message:
    if "output" in item:
        message = need(need(item, "output", dict), "message", dict, "output")
        return reply(item, each(message.get("content"), "output.message.content", _from_host))
    role: Any = one_of(item, "role", ("user", "assistant", "system"))
    parts = each(item.get("content"), "content", parse_block)
    wire = None if tuple(item) == ("role", "content") else {**item, "content": []}
    return Message(user_role(parts) if role == "user" else role, parts, format=FORMAT, wire=wire)


def _from_host(block: Json) -> Part:
    """A proxy may add a `type`, which in a caller's message would be the sign of another format."""
    return parse_block({key: value for key, value in block.items() if key != "type"})


def reply(response: Json, parts: list[Part]) -> Message:
    message = Message("assistant", parts, format=FORMAT, origin=Origin(FORMAT), usage=_usage(response))
    return ended(message, label(response, "stopReason"))


def _usage(response: Json) -> Usage | None:
    usage, served_as = response.get("usage"), response.get("serviceTier")
    if not usage or type(usage) is not dict:
        return None
    read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    writes = usage["cacheDetails"] if type(usage.get("cacheDetails")) is list else ()
    return Usage(
        count(usage, "inputTokens") + read + written,
        count(usage, "outputTokens"),
        read,
        written,
        0,
        sum(count(one, "inputTokens") for one in writes if type(one) is dict and one.get("ttl") == "1h"),
        tier(served_as.get("type")) if type(served_as) is dict else "",
    )


def parse_block(block: Json) -> Part:
    if "toolUse" in block:
        use = need(block, "toolUse", dict)
        id, name = need(use, "toolUseId", str, "toolUse"), need(use, "name", str, "toolUse")
        if "input" not in use:
            raise Malformed("toolUse.input", "an object", None)
        raw = json_text(use["input"], "toolUse.input")
        if use.get("type") == "server_tool_use":
            return Opaque(block, f"[The provider ran {name} with {raw}]")
        is_object = type(use.get("input")) is dict
        return ToolCall(
            id, name, raw, is_object, {**block, "toolUse": {**use, "input": {}}} if is_object else block
        )
    if "toolResult" in block:
        return _result(block, need(block, "toolResult", dict))
    if "reasoningContent" in block:
        return _reasoning(need(block, "reasoningContent", dict))
    return _content(block)


def _result(block: Json, result: Json) -> ToolResult | Opaque:
    id, content = (
        need(result, "toolUseId", str, "toolResult"),
        each(result.get("content"), "toolResult.content", _content),
    )
    if result.get("type"):  # of a tool that the provider ran
        return Opaque(block, "\n".join(part.text for part in content if isinstance(part, Text)))
    is_json = len(content) == 1 and "json" in result["content"][0]
    wire = {**block, "toolResult": {**result, "content": []}}
    return ToolResult(id, content, result.get("status") == "error", is_json, wire)


def _reasoning(content: Json) -> Reasoning:
    if "redactedContent" in content:
        data, kept = binary(content, "redactedContent", "reasoningContent")
        return Reasoning("", to_base64(data), redacted=True, wire={"redactedContent": kept})
    body, path = need(content, "reasoningText", dict, "reasoningContent"), "reasoningContent.reasoningText"
    text, signature = need(body, "text", str, path), optional(body, "signature", str, path)
    return Reasoning(
        text,
        signature,
        wire={"reasoningText": {**body, "text": "", **({"signature": ""} if signature else {})}},
    )


def _content(block: Json) -> Text | File | Opaque:
    if "type" in block or not block:
        raise Malformed("", "a block with one key, such as text or toolUse", block)
    if "text" in block:
        return Text(need(block, "text", str), None if len(block) == 1 else {**block, "text": ""})
    if "json" in block:
        return Text(json_text(block["json"], "json"), {"json": None})
    kind = next(iter(block))
    if kind == "citationsContent":
        cited = each(need(block, kind, dict).get("content") or [], f"{kind}.content", dict)
        if len(cited) == 1 and label(cited[0], "text"):
            return Text(cited[0]["text"], {kind: {**block[kind], "content": []}})
        return Opaque(block, "".join(label(one, "text") for one in cited))
    if kind not in ("image", "document", "video", "audio"):
        return Opaque(block)
    media = need(block, kind, dict)
    source, name = need(media, "source", dict, kind), label(media, "name")
    format = label(media, "format")
    types = {"document": DOCUMENT_TYPES, "video": VIDEO_TYPES}.get(kind, {})
    media_type = types.get(format, f"{kind}/{format}")
    if type(place := source.get("s3Location")) is dict and label(place, "uri"):
        return File(media_type, None, name or None, place["uri"], {kind: media})
    if "bytes" not in source:
        return Opaque(block, label(source, "text") or held_elsewhere(name or kind))
    data, kept = binary(source, "bytes", f"{kind}.source")
    return File(media_type, data, name or None, wire={kind: {**media, "source": {**source, "bytes": kept}}})
