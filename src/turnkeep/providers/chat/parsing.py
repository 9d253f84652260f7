"""Chat Completions messages to neutral ones.

A text part whose `wire` is `REFUSAL` stands for the message's `refusal` field. A reasoning part's `wire`
is None for `reasoning_content`, the name of another such field, or a skeleton of its own.
"""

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
from turnkeep.providers.shapes import (
    Json,
    Malformed,
    count,
    each,
    file_at,
    from_base64,
    held_elsewhere,
    json_text,
    label,
    need,
    one_of,
    optional,
)

REFUSAL = "refusal"
DETAILS = "reasoning_details"
HELD = False  # in a skeleton, the place of a field whose value is in the parts
REASONING_FIELDS = ("reasoning_content", "reasoning")
_ROLES = ("user", "assistant", "tool", "system", "developer", "function")
_CONTENT = "a string or a list of parts"


def parse_item(item: Json, format: str) -> Message:
    if "choices" in item and "role" not in item:
        return _response(item, format)
    role = one_of(item, "role", _ROLES)
    content = item.get("content")
    if role == "assistant":
        return _assistant(item, format)
    if role == "tool":
        given = content if type(content) is str else each(content, "content", _content, _CONTENT)
        wire = None if tuple(item) == ("role", "tool_call_id", "content") else {**item, "content": ""}
        return Message("tool", [ToolResult(need(item, "tool_call_id", str), given, wire=wire)], format=format)
    parts: list[Part] = (
        [Text(content)] if type(content) is str else [*each(content, "content", _content, _CONTENT)]
    )
    is_usual = type(content) is str and role in ("user", "system") and tuple(item) == ("role", "content")
    return Message(
        "user" if role in ("user", "function") else "system",
        parts,
        format=format,
        wire=None if is_usual else {**item, "content": "" if type(content) is str else []},
        synthetic=role == "function",
    )


def _response(response: Json, format: str) -> Message:
    choices = each(response["choices"], "choices", dict)
    if not choices:
        raise Malformed("choices", "a list of at least one", choices)
    try:
        message = _assistant({**need(choices[0], "message", dict), "role": "assistant"}, format)
    except Malformed as error:
        raise error.under("choices[0]" if error.field == "message" else "choices[0].message") from None
    message.origin = Origin(format, label(response, "model"))
    message.usage = usage_of(response.get("usage"))
    message.stop_reason = label(choices[0], "finish_reason") or None
    return message


def usage_of(usage: Any) -> Usage | None:
    if not usage:
        return None
    cached = count(usage, "prompt_tokens_details", "cached_tokens")
    return Usage(
        count(usage, "prompt_tokens"),
        count(usage, "completion_tokens"),
        cached or count(usage, "prompt_cache_hit_tokens") or count(usage, "cached_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens"),
    )


def _assistant(item: Json, format: str) -> Message:
    content, keys = item.get("content"), tuple(item)
    parts: list[Part] = []
    wire = dict(item)
    for field in REASONING_FIELDS:
        if label(item, field):
            parts.append(Reasoning(item[field], wire=None if field == "reasoning_content" else field))
            wire[field] = HELD
    if item.get(DETAILS):
        parts.append(Reasoning("", wire={DETAILS: item[DETAILS]}))
        wire[DETAILS] = HELD
    if type(content) is str:
        parts += [Text(content)] if content else []
        wire["content"] = ""
    elif content is not None:
        parts += each(content, "content", assistant_content, _CONTENT)
        wire["content"] = []
    if refusal := optional(item, "refusal", str):
        parts.append(Text(refusal, REFUSAL))
        wire["refusal"] = HELD
    if calls := optional(item, "tool_calls", list):
        parts += each(calls, "tool_calls", parse_call)
        wire["tool_calls"] = HELD
    usual = ("role", "content", "tool_calls") if calls else ("role", "content")
    is_usual = keys == usual and (content is None or (type(content) is str and content != ""))
    return Message("assistant", parts, format=format, wire=None if is_usual else wire)


def parse_call(call: Json) -> ToolCall:
    id = need(call, "id", str)
    if call.get("type") and one_of(call, "type", ("function", "custom")) == "custom":
        custom = need(call, "custom", dict)
        raw = json_text({"input": need(custom, "input", str, "custom")}, "custom")
        return ToolCall(
            id, need(custom, "name", str, "custom"), raw, wire={**call, "custom": {**custom, "input": ""}}
        )
    function = need(call, "function", dict)
    name, arguments = need(function, "name", str, "function"), function.get("arguments")
    if type(arguments) is dict:  # Mistral and Ollama give an object
        wire = {**call, "function": {**function, "arguments": {}}}
        return ToolCall(id, name, json_text(arguments, "function.arguments"), wire=wire)
    raw = need(function, "arguments", str, "function")
    is_usual = (
        tuple(call) == ("id", "type", "function")
        and tuple(function) == ("name", "arguments")
        and call["type"] == "function"
    )
    skeleton = None if is_usual else {**call, "function": {**function, "arguments": ""}}
    return ToolCall(id, name, raw, not raw or is_json_object(raw), skeleton)


def assistant_content(part: Json) -> Part:
    if part.get("type") == "refusal":
        return Text(need(part, "refusal", str), {**part, "refusal": ""})
    if part.get("type") == "thinking" and type(part.get("thinking")) is list:  # Mistral
        chunks = each(part["thinking"], "thinking", dict)
        is_one_text = (
            len(chunks) == 1 and tuple(chunks[0]) == ("type", "text") and chunks[0]["type"] == "text"
        )
        text = "".join(label(chunk, "text") for chunk in chunks)
        return Reasoning(text, wire={**part, "thinking": None} if is_one_text else part)
    return _content(part)


def _content(part: Json) -> Text | File | Opaque:
    kind = need(part, "type", str)
    if kind == "text":
        return Text(
            need(part, "text", str), None if tuple(part) == ("type", "text") else {**part, "text": ""}
        )
    if kind in ("tool_use", "tool_result"):
        raise Malformed("type", "a Chat part: this one belongs to the format 'anthropic'", kind)
    if kind == "image_url":
        image = part.get("image_url")
        url = image if type(image) is str else need(need(part, kind, dict), "url", str, kind)
        file, kept = file_at(url, "image/*")
        file.wire = {**part, kind: {**image, "url": kept} if type(image) is dict else kept}
        return file
    if kind == "input_audio":
        audio = need(part, kind, dict)
        data, kept = from_base64(need(audio, "data", str, kind))
        media_type = "audio/mpeg" if audio.get("format") == "mp3" else f"audio/{label(audio, 'format')}"
        return File(media_type, data, wire={**part, kind: {**audio, "data": kept}})
    if kind != "file":
        return Opaque(part)
    source = need(part, kind, dict)
    name = label(source, "filename") or None
    if not label(source, "file_data").startswith("data:"):
        return Opaque(part, held_elsewhere(name or ""))
    file, kept = file_at(source["file_data"], "application/octet-stream")
    file.name, file.wire = name, {**part, kind: {**source, "file_data": kept}}
    return file
