"""Gemini contents to neutral messages. Keys may be in camel case, as on the wire, or in snake case.

A signature can sit on any part. It is kept as an empty reasoning part before that one, so that it is
replayed or left out like all other reasoning. A call with no id goes by its name.
"""

import re
from functools import cache
from typing import Any

from turnkeep.history.rounds import CONTINUATION
from turnkeep.model.messages import (
    File,
    Message,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Role,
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

FORMAT = "gemini"
SIGNS_NEXT = "next"


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def spelling(source: Json, name: str) -> str:
    """The key under which `source` holds that field."""
    snake = _snake_case(name)
    return snake if source.get(snake) is not None else name


def field(source: Json, name: str) -> Any:
    return source.get(spelling(source, name))


def signs_next(part: Part) -> bool:
    return isinstance(part, Reasoning) and part.wire == SIGNS_NEXT


def parse_item(item: Json) -> Message:
    if "candidates" in item or field(item, "promptFeedback"):
        candidate = first_candidate(item)
        message = reply(item, candidate)
        try:
            message.parts = parts_of((optional(candidate, "content", dict) or {}).get("parts") or [])
        except Malformed as error:
            raise error.under(
                "candidates[0]" if error.field == "content" else "candidates[0].content"
            ) from None
        return message
    given = (
        "user"
        if item.get("role") is None
        else one_of(item, "role", ("user", "model", "system", "tool", "function"))
    )
    parts = parts_of(item.get("parts"))
    role: Role = "assistant" if given == "model" else "system" if given == "system" else user_role(parts)
    is_usual = tuple(item) == ("role", "parts") and item["role"] in ("user", "model")
    return Message(role, parts, format=FORMAT, wire=None if is_usual else {**item, "parts": []})


def first_candidate(response: Json) -> Json:
    candidates = each(response.get("candidates") or [], "candidates", dict)
    return next((one for one in candidates if not one.get("index")), {})


def reply(response: Json, candidate: Json) -> Message:
    """The head of a response or chunk."""
    feedback, usage = field(response, "promptFeedback"), field(response, "usageMetadata")
    reason = field(candidate, "finishReason") or (type(feedback) is dict and field(feedback, "blockReason"))
    token = field(candidate, "continuationToken")
    token = to_base64(token) if type(token) is bytes else token
    head = Message(
        "assistant",
        [],
        format=FORMAT,
        origin=Origin(FORMAT, label(response, spelling(response, "modelVersion"))),
        usage=_usage(usage) if usage and type(usage) is dict else None,
        metadata={CONTINUATION: token} if token and type(token) is str else None,
    )
    return ended(head, reason if type(reason) is str and not reason.endswith("UNSPECIFIED") else None)


def _usage(usage: Json) -> Usage:
    def tokens(name: str) -> int:
        return count(usage, spelling(usage, f"{name}TokenCount"))

    read, written = tokens("prompt") + tokens("toolUsePrompt"), tokens("candidates") + tokens("thoughts")
    served_as = tier(field(usage, "serviceTier")) or tier(field(usage, "trafficType"))
    return Usage(read, written, tokens("cachedContent"), 0, tokens("thoughts"), 0, served_as)


def parts_of(given: Any) -> list[Part]:
    return [part for parts in each(given, "parts", parse_part) for part in parts]


def parse_part(given: Json) -> list[Part]:
    key = spelling(given, "thoughtSignature")
    signature = given.get(key) or None
    if signature is not None:
        text = to_base64(signature) if type(signature) is bytes else need(given, key, str)
        given, signature = {**given, key: b"*" if type(signature) is bytes else "*"}, text
    part = _content(given)
    if isinstance(part, Text) and (given.get("thought") if part.text else signature):
        return [Reasoning(part.text, signature, wire=part.wire)]
    return [Reasoning("", signature, wire=SIGNS_NEXT), part] if signature else [part]


def _content(part: Json) -> Part:
    if field(part, "functionCall") is not None:
        return _call(part, spelling(part, "functionCall"))
    if field(part, "functionResponse") is not None:
        return _result(part, spelling(part, "functionResponse"))
    if part.get("text") is not None:
        return Text(need(part, "text", str), None if len(part) == 1 else {**part, "text": ""})
    if not any(value for key, value in part.items() if not key.startswith("thought")):
        return Text("", part)
    return _media(part)


def _call(part: Json, key: str) -> ToolCall:
    call = need(part, key, dict)
    name, arguments = need(call, "name", str, key), optional(call, "args", dict, key)
    wire = {**part, key: {**call, "args": {}} if arguments else call}
    return ToolCall(
        optional(call, "id", str, key) or name, name, json_text(arguments or {}, f"{key}.args"), wire=wire
    )


def _result(part: Json, key: str) -> ToolResult:
    result = need(part, key, dict)
    name, response = need(result, "name", str, key), need(result, "response", dict, key)
    is_text = tuple(response) in (("output",), ("error",)) and type(next(iter(response.values()))) is str
    text = next(iter(response.values())) if is_text else json_text(response, f"{key}.response")
    skeleton = {**result, "response": dict.fromkeys(response, "") if is_text else {}}
    content: str | list[Text | File | Opaque] = text
    if result.get("parts"):
        content = [*([Text(text)] if text else []), *each(result["parts"], f"{key}.parts", _media)]
        skeleton["parts"] = None
    id = optional(result, "id", str, key) or name
    return ToolResult(id, content, bool(response.get("error")), not is_text, {**part, key: skeleton})


def _media(part: Json) -> File | Opaque:
    key = spelling(part, "inlineData")
    if part.get(key) is not None:
        blob = need(part, key, dict)
        data, kept = binary(blob, "data", key)
        media_type = need(blob, spelling(blob, "mimeType"), str, key)
        name = label(blob, spelling(blob, "displayName")) or None
        return File(media_type, data, name, wire={**part, key: {**blob, "data": kept}})
    if type(file := field(part, "fileData")) is dict:
        uri, media_type = label(file, spelling(file, "fileUri")), label(file, spelling(file, "mimeType"))
        if media_type and uri.startswith("https://") and ".googleapis.com/" not in uri:
            return File(media_type, url=uri, wire=part)
        return Opaque(part, held_elsewhere(uri))
    for name, key in (("executableCode", "code"), ("codeExecutionResult", "output")):
        if type(inner := field(part, name)) is dict:
            return Opaque(part, f"[{name}]\n{label(inner, key)}")
    return Opaque(part)
