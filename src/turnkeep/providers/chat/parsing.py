"""Chat Completions messages to neutral ones.

A part whose `wire` is a name, such as `REFUSAL`, stands for that field of the message. A reasoning part's
`wire` is None for `reasoning_content`, the name of another such field, a skeleton of its own, or the
message's sealed fields, among which `DETAILS` always is.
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
from turnkeep.providers.chat.media import AUDIO, IMAGES, audio_parts
from turnkeep.providers.endings import ended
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
    tier,
)

REFUSAL = "refusal"
DETAILS = "reasoning_details"
HELD = False  # in a skeleton, the place of a field whose value is in the parts
LEGACY = "function_call"  # the one call that a reply could make before there were tools
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Where hosts put reasoning that only its own model can read: lists of blocks, and single values.
BLOCK_FIELDS = (DETAILS, "thinking_blocks", "reasoning_items")
SEALED_FIELDS = (*BLOCK_FIELDS, "reasoning_opaque", "encrypted_content", "thought_signature", "extra_content")
_THINKING_FIELDS = frozenset((*REASONING_FIELDS, *SEALED_FIELDS))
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
    if role == "function" and type(content) is str and label(item, "name"):
        return Message(
            "tool", [ToolResult(item["name"], content, wire={**item, "content": ""})], format=format
        )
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
        given = need(choices[0], "message", dict)
        if type(calls := given.get("tool_calls")) is list:
            given["tool_calls"] = [_with_gaps_filled(call) for call in calls]
        message = _assistant({**with_text_content(given), "role": "assistant"}, format)
    except Malformed as error:
        raise error.under("choices[0]" if error.field == "message" else "choices[0].message") from None
    message.origin = Origin(format, label(response, "model"))
    message.usage = usage_in(response, choices[0])
    # Compatible hosts make up their own words for a plain end.
    return ended(message, label(choices[0], "finish_reason"), "done")


def with_text_content(message: Json) -> Json:
    """Some hosts parse a reply, or a piece of one, that happens to be JSON."""
    if type(content := message.get("content")) in (dict, int, float, bool):
        return {**message, "content": json_text(content, "content")}
    return message


def _with_gaps_filled(call: Any) -> Any:
    """A host's call as a stream would give it. A caller's own messages are held to more."""
    if type(call) is not dict:
        return call
    function = call.get("function")
    if type(function) is dict and function.get("arguments") in (None, "null"):
        call = {**call, "function": {**function, "arguments": "{}"}}
    return call if call.get("id") is not None else {**call, "id": ""}


def usage_in(response: Json, choice: Json) -> Usage | None:
    """From its usual place, or from under a key of the host's own, such as `x_groq`."""
    usage = response.get("usage") or choice.get("usage")
    if not usage:
        for value in response.values():
            if type(value) is dict and count(value, "usage", "prompt_tokens"):
                usage = value["usage"]
    if not usage or type(usage) is not dict:
        return None

    def first(*paths: str) -> int:
        return next(filter(None, (count(usage, *path.split(".")) for path in paths)), 0)

    given, written = first("prompt_tokens", "input_tokens"), first("completion_tokens", "output_tokens")
    reasoning = first("completion_tokens_details.reasoning_tokens", "reasoning_tokens")
    cached = first(
        "prompt_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
        "cached_tokens",
        "num_cached_tokens",
        "cache_read_input_tokens",
    )
    stored = first(
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_input_tokens",
        "cache_creation_input_tokens",
    )
    # Some hosts count reasoning, or cached input, only in the total.
    uncounted = max(0, first("total_tokens") - given - written)
    if uncounted and uncounted == cached + stored and uncounted != reasoning:
        given, uncounted = given + uncounted, 0
    return Usage(
        given,
        written + uncounted,
        cached,
        stored,
        reasoning or uncounted,
        first(
            "cache_creation.ephemeral_1h_input_tokens",
            "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        ),
        tier(response.get("service_tier")),
    )


def _assistant(item: Json, format: str) -> Message:
    content, keys = item.get("content"), tuple(item)
    parts: list[Part] = []
    wire = dict(item)
    if not _THINKING_FIELDS.isdisjoint(keys):
        for field in REASONING_FIELDS:
            if label(item, field):
                parts.append(Reasoning(item[field], wire=None if field == "reasoning_content" else field))
                wire[field] = HELD
        if sealed := {field: item[field] for field in SEALED_FIELDS if item.get(field)}:
            parts.append(sealed_reasoning(sealed))
            wire |= dict.fromkeys(sealed, HELD)
    if type(content) is str:
        parts += [Text(content)] if content else []
        wire["content"] = ""
    elif content is not None:
        parts += each(content, "content", assistant_content, _CONTENT)
        wire["content"] = []
    if type(item.get(AUDIO)) is dict:
        spoken, wire[AUDIO] = audio_parts(item[AUDIO])
        parts += spoken
    if item.get(IMAGES) and type(item[IMAGES]) is list and all(type(one) is dict for one in item[IMAGES]):
        parts += each(item[IMAGES], IMAGES, image_part)
        wire[IMAGES] = HELD
    if refusal := optional(item, "refusal", str):
        parts.append(Text(refusal, REFUSAL))
        wire["refusal"] = HELD
    if calls := optional(item, "tool_calls", list):
        parts += each(calls, "tool_calls", parse_call)
        wire["tool_calls"] = HELD
    if type(legacy := item.get(LEGACY)) is dict and label(legacy, "name") and not calls:
        parts.append(parse_call({"id": legacy["name"], "function": legacy, LEGACY: True}))
        wire[LEGACY] = HELD
    usual = ("role", "content", "tool_calls") if calls else ("role", "content")
    is_usual = keys == usual and (content is None or (type(content) is str and content != ""))
    return Message("assistant", parts, format=format, wire=None if is_usual else wire)


def sealed_reasoning(fields: Json) -> Reasoning:
    return Reasoning("", wire={DETAILS: None, **fields})


def image_part(image: Json) -> Part:
    """An entry of a reply's `images`."""
    if image.get("image_url") is None:
        return Opaque({IMAGES: image})
    file = _image(image)
    file.wire = {IMAGES: file.wire}
    return file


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
    if arguments is None:
        return ToolCall(id, name, "{}", wire=call)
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


def _image(part: Json) -> File:
    kind = "image_url"
    image = part.get(kind)
    url = image if type(image) is str else need(need(part, kind, dict), "url", str, kind)
    file, kept = file_at(url, "image/*")
    file.wire = {**part, kind: {**image, "url": kept} if type(image) is dict else kept}
    return file


def _content(part: Json) -> Text | File | Opaque:
    kind = need(part, "type", str)
    if kind == "text":
        return Text(
            need(part, "text", str), None if tuple(part) == ("type", "text") else {**part, "text": ""}
        )
    if kind in ("tool_use", "tool_result"):
        raise Malformed("type", "a Chat part: this one belongs to the format 'anthropic'", kind)
    if kind == "image_url":
        return _image(part)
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
