"""The messages of a Zed thread, current and legacy, as neutral ones."""

from typing import Any

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_object,
    as_text,
    file_from_base64,
    rest_of,
    simplest,
    tool_call,
)
from turnkeep.interchange.importers import signatures
from turnkeep.model.messages import File, Message, Opaque, Origin, Text, ToolCall, ToolResult
from turnkeep.model.values import to_json


def variant(value: Any) -> tuple[str, Any]:
    """The name and body of a Rust enum variant: a bare string, or an object with one key."""
    if isinstance(value, str):
        return value, None
    return next(iter(value.items())) if isinstance(value, dict) and len(value) == 1 else ("", value)


def is_wrapped_input(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"type", "value"} and value["type"] in ("json", "text")


def user_message(body: Json) -> Message:
    message = Message(
        "user", [_part(block) for block in body["content"]], metadata=rest_of(body, ("content",))
    )
    if mentions := [
        block["Mention"].get("uri") for block in body["content"] if variant(block)[0] == "Mention"
    ]:
        message.metadata = {**(message.metadata or {}), "mentions": mentions}
    return message


def agent_messages(body: Json, origin: Origin) -> list[Message]:
    reply = signatures.Reply(origin.provider, origin.model)
    for block in body["content"]:
        match variant(block):
            case "Thinking", thinking:
                reply.think(thinking["text"], thinking.get("signature"))
            case "RedactedThinking", data:
                reply.think("", data, redacted=True)
            case "ToolUse", use:
                reply.call(_call(use), use.get("thought_signature"))
            case _:
                reply.parts.append(_part(block))
    message = reply.message()
    message.metadata = {
        k: v for k, v in rest_of(body, ("content", "tool_results")).items() if v is not None
    } or None
    return [message, *map(_result, as_object(body.get("tool_results")).values())]


def legacy_messages(record: Json, origin: Origin) -> list[Message]:
    """Depending on the version, results sit on the calling message or on the user message after it."""
    reply = signatures.Reply(origin.provider, origin.model)
    for segment in as_array(record.get("segments")):
        match segment.get("type"):
            case "text":
                reply.parts.append(Text(segment["text"]))
            case "thinking":
                reply.think(segment["text"], segment.get("signature"))
            case "RedactedThinking":
                data = segment["data"]
                reply.think("", data if isinstance(data, str) else bytes(data).decode(), redacted=True)
            case _:
                reply.parts.append(Opaque(segment))
    if record.get("text"):
        reply.parts.append(Text(record["text"]))
    for use in as_array(record.get("tool_uses")):
        reply.call(_call(use))
    results = [_result(result) for result in as_array(record.get("tool_results"))]
    role = record["role"].lower()
    message = (
        reply.message()
        if role == "assistant"
        else Message("system" if role == "system" else "user", reply.parts)
    )
    message.metadata = rest_of(record, ("role", "segments", "text", "tool_uses", "tool_results"))
    if record.get("is_hidden"):
        message.synthetic, message.audience = True, "model"
    if role == "assistant":
        return [message, *results]
    if results and (not message.text.strip() or message.text == "Here are the tool results."):
        return results
    if not message.text and record.get("context"):
        message.parts.append(Text(record["context"]))
    return [*results, message]


def _call(use: Json) -> ToolCall:
    arguments = use.get("input")
    if is_wrapped_input(arguments):
        arguments = use["input"]["value"]
        if use["input"]["type"] == "text":
            arguments = {"input": arguments}
    if use.get("is_input_complete") is False:
        return ToolCall(use["id"], use["name"], as_text(use.get("raw_input")), complete=False)
    return tool_call(use["id"], use["name"], arguments)


def _result(result: Json) -> Message:
    content = result["content"]
    parts = [_part(block) for block in (content if isinstance(content, list) else [content])]
    part = ToolResult(result["tool_use_id"], simplest(parts), bool(result.get("is_error")))
    output = result.get("output")
    return Message("tool", [part], metadata=None if output is None else {"output": output})


def _part(block: Any) -> Text | File | Opaque:
    if isinstance(block, str):
        return Text(block)
    fields = {key.lower(): value for key, value in block.items()}
    if isinstance(fields.get("text"), str):
        return Text(fields["text"])
    image = {key.lower(): value for key, value in as_object(fields.get("image", fields)).items()}
    if isinstance(image.get("source"), str):
        return file_from_base64(image["source"], "image/png")
    if mention := as_object(fields.get("mention")):
        kind, target = variant(mention.get("uri"))
        place = as_object(target).get("abs_path") or as_object(target).get("url") or to_json(target)
        return Text(
            f"<mention kind={to_json(kind)} of={to_json(place)}>\n{mention.get('content', '')}\n</mention>"
        )
    return Opaque(block)
