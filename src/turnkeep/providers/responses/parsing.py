"""Responses items to neutral messages.

One reply is several items, so each of its parts carries its own item's skeleton. For text, the `wire` is
{"item": ..., "part": ..., "position": ...}, with "part" absent where the content was a string. An opaque
part's `data` has the same keys: "item" alone for a whole item, "part" alone for user content.
"""

from typing import Any

from turnkeep.history import images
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
from turnkeep.providers.endings import ended
from turnkeep.providers.responses import caller_tools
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

FORMAT = "openai-responses"
_CONTENT = "a string or a list of parts"
_CALLER_ITEMS = ("_output", "_response", "compaction_trigger", "additional_tools", "configuration_update")
_NOT_FINISHED = ("failed", "cancelled", "in_progress", "queued")
_RECORDINGS = {"audio": ("mp3", "wav", "flac", "ogg", "m4a", "aac"), "video": ("mp4", "mov", "webm", "mkv")}


def is_response(value: Json) -> bool:
    return "output" in value and not {"type", "role", "call_id"} & value.keys()


def parse_item(item: Json) -> Message:
    if is_response(item):
        return reply(item, [part for parts in parts_of_output(item["output"]) for part in parts])
    kind = _kind(item)
    if kind in ("function_call_output", "custom_tool_call_output"):
        return Message("tool", [_result(item)], format=FORMAT)
    if result := caller_tools.parse_result(item, kind):
        return Message("tool", [result], format=FORMAT)
    if (
        kind == "shell_call"
        and caller_tools.is_hosted(item)
        and (call := caller_tools.parse_call(item, kind))
    ):
        # Its output comes as an item of its own, and needs a call to answer. But it is not ours to run.
        return Message("assistant", [call], format=FORMAT, fragment=True, halted="refused")
    if kind.endswith(_CALLER_ITEMS):
        return Message("user", [_opaque_item(item)], format=FORMAT, synthetic=True)
    role = (
        one_of(item, "role", ("user", "assistant", "system", "developer"))
        if kind == "message"
        else "assistant"
    )
    if role == "assistant":
        return Message("assistant", output_parts(item), format=FORMAT, fragment=True)
    content = item.get("content")
    parts: list[Part] = (
        [Text(content)] if type(content) is str else [*each(content, "content", _input, _CONTENT)]
    )
    is_usual = type(content) is str and role != "developer" and tuple(item) == ("role", "content")
    wire = None if is_usual else {**item, "content": "" if type(content) is str else []}
    return Message("user" if role == "user" else "system", parts, format=FORMAT, wire=wire)


def _kind(item: Json) -> str:
    return optional(item, "type", str) or ("item_reference" if tuple(item) == ("id",) else "message")


def reply(response: Json, parts: list[Part]) -> Message:
    status, details = label(response, "status"), response.get("incomplete_details")
    message = Message(
        "assistant",
        parts,
        format=FORMAT,
        origin=Origin(FORMAT, label(response, "model")),
        usage=_usage(response) if response.get("usage") else None,
        interrupted=status in _NOT_FINISHED,
    )
    reason = label(details, "reason") if type(details) is dict else ""
    return ended(message, reason or status, "cut" if status == "incomplete" else "done")


def _usage(response: Json) -> Usage:
    usage = response["usage"]
    given, written = count(usage, "input_tokens"), count(usage, "output_tokens")
    reasoning = count(usage, "output_tokens_details", "reasoning_tokens")
    is_apart = reasoning and count(usage, "total_tokens") == given + written + reasoning  # on some hosts
    return Usage(
        given,
        written + reasoning if is_apart else written,
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens"),
        reasoning,
        0,
        tier(response.get("service_tier")),
    )


def output_parts(item: Json) -> list[Part]:
    kind = _kind(item)
    if kind == "message":
        return _message_parts(item)
    if kind == "reasoning":
        return [_reasoning(item)]
    if kind == "image_generation_call" and label(item, "result"):
        return [_generated_image(item)]
    if kind not in ("function_call", "custom_tool_call"):
        call = None if caller_tools.is_hosted(item) else caller_tools.parse_call(item, kind)
        return [call or _opaque_item(item)]
    id, name = need(item, "call_id", str), need(item, "name", str)
    background = item.get("async") is True
    if kind == "custom_tool_call":
        if id.startswith("xs_call_"):  # how xAI reports a search that it ran itself
            return [_opaque_item(item)]
        raw = json_text({"input": need(item, "input", str)}, "input")
        is_whole = item.get("status") != "incomplete"
        return [ToolCall(id, name, raw, is_whole, {**item, "input": ""}, background=background)]
    if item.get("arguments") is None:
        return [ToolCall(id, name, "{}", item.get("status") != "incomplete", item, background=background)]
    raw = need(item, "arguments", str)
    complete = is_json_object(raw) or (not raw and item.get("status") in (None, "completed"))
    is_usual = tuple(item) == ("type", "call_id", "name", "arguments")
    wire = None if is_usual else {**item, "arguments": ""}
    return [ToolCall(id, name, raw, complete, wire, background=background)]


def parts_of_output(output: Any) -> list[list[Part]]:
    """The parts of each item. A call whose output is in the same response was run by the provider."""
    parts = each(output, "output", output_parts)
    answered = {label(item, "call_id") for item in output if label(item, "type").endswith("_output")} - {""}
    for index, item in enumerate(output):
        if label(item, "call_id") in answered and type(parts[index][0]) is ToolCall:
            parts[index] = [_opaque_item(item)]
    return parts


def _generated_image(item: Json) -> File | Opaque:
    data, kept = from_base64(item["result"])
    if not data:
        return _opaque_item(item)
    subtype = label(item, "output_format").replace("svg", "svg+xml")
    media_type = (images.sniff(data) or (f"image/{subtype or 'png'}",))[0]
    return File(media_type, data, wire={"item": {**item, "result": kept}})


def _message_parts(item: Json) -> list[Part]:
    one_of(item, "role", ("assistant",))
    if item.get("tool_calls"):
        raise Malformed("tool_calls", "absent: it belongs to the format 'openai-chat'", item["tool_calls"])
    content = item.get("content")
    if type(content) is str:
        return [Text(content, {"item": {**item, "content": ""}})]
    skeleton = {**item, "content": []}
    parts = each(content, "content", _output, _CONTENT)
    for position, part in enumerate(parts):
        wire = part.wire if isinstance(part, Text) else part.data
        wire |= {"item": skeleton, "position": position}
    return [*parts] or [Text("", {"item": skeleton})]


def _output(part: Json) -> Text | Opaque:
    kind = need(part, "type", str)
    if kind not in ("output_text", "refusal", "input_text", "text"):
        return Opaque({"part": part}, label(part, "transcript"))
    key = "refusal" if kind == "refusal" else "text"
    return Text(need(part, key, str), {"part": {**part, key: ""}})


def _reasoning(item: Json) -> Reasoning:
    signature = optional(item, "encrypted_content", str)
    skeleton = {**item, "encrypted_content": ""} if signature else dict(item)
    for key in ("summary", "content"):
        texts = each(optional(item, key, list) or [], key, lambda entry: need(entry, "text", str))
        if len(texts) == 1:
            skeleton[key] = [{**item[key][0], "text": None}]
        if texts:
            break
    return Reasoning("\n\n".join(texts), signature, wire=skeleton)


def _opaque_item(item: Json) -> Opaque:
    kind = _kind(item)
    if not kind.endswith(("_call", "_output")):
        return Opaque({"item": item})
    facts = {
        key: item[key]
        for key in ("name", "action", "arguments", "input", "queries", "code", "output")
        if item.get(key)
    }
    return Opaque({"item": item}, f"[{kind} {json_text(facts, 'type')[:2000]}]")


def _result(item: Json) -> ToolResult:
    output = item.get("output")
    content = output if type(output) is str else each(output, "output", _input, _CONTENT)
    is_usual = tuple(item) == ("type", "call_id", "output") and item["type"] == "function_call_output"
    return ToolResult(need(item, "call_id", str), content, wire=None if is_usual else {**item, "output": ""})


def _input(part: Json) -> Text | File | Opaque:
    kind = need(part, "type", str)
    if kind in ("input_text", "output_text", "text"):
        is_usual = kind == "input_text" and tuple(part) == ("type", "text")
        return Text(need(part, "text", str), None if is_usual else {"part": {**part, "text": ""}})
    if kind not in ("input_image", "input_file"):
        return Opaque({"part": part})
    name = label(part, "filename")
    keys = (
        ("image_url", "file_url", "file_data")
        if label(part, "file_data").startswith("data:")
        else ("image_url", "file_url")
    )
    key = next((key for key in keys if label(part, key)), None)
    if key is None:
        return Opaque({"part": part}, held_elsewhere(name))
    file, kept = file_at(part[key], "image/*" if kind == "input_image" else _type_at(part[key]))
    file.name, file.wire = name or None, {"part": {**part, key: kept}, "key": key}
    return file


def _type_at(url: str) -> str:
    extension = url[:2000].partition("?")[0].rpartition(".")[2].lower()
    family = next((family for family, extensions in _RECORDINGS.items() if extension in extensions), None)
    return f"{family}/{extension.replace('mp3', 'mpeg')}" if family else "application/pdf"
