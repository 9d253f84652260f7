"""Brings the near misses of OpenAI's chat shape, which many programs record, into that shape."""

from turnkeep.interchange.fields import Json, as_array, as_object, as_text, rest_of
from turnkeep.model.values import from_json, to_json

_SPEAKERS = frozenset({"human", "ai", "system", "tool"})


def is_loose(item: Json) -> bool:
    """Whether this is a message that keeps its role or content under other names."""
    if "role" in item:
        return "content" not in item and "content" in as_object(item.get("message"))
    if "from" in item:
        return "value" in item
    return as_text(item.get("type")) in _SPEAKERS and "content" in as_object(item.get("data") or item)


def with_role_and_content(item: Json) -> Json:
    """A message for which `is_loose` holds: Cursor's, ShareGPT's or LangChain's."""
    if "role" in item:
        return rest_of(item, ("message",)) | as_object(item["message"])
    if item.get("from") == "function_call":
        return {"role": "assistant", "function_call": from_json(item["value"])}
    if "from" in item:
        return {"role": item["from"], "content": item["value"], **rest_of(item, ("from", "value"))}
    return {"role": item["type"], **rest_of(item.get("data") or item, ("type",))}


def has_typed_parts(item: Json) -> bool:
    """As the AI SDK writes them. Gemini's parts name no type."""
    return any("type" in as_object(part) for part in as_array(item.get("parts")))


def as_openai_chat(item: Json) -> Json:
    """`item` with today's tool calls, with arguments and results as text. Calls with no id pair in order."""
    if "parts" in item:
        parts = [part for part in item["parts"] if part.get("type") != "step-start"]
        item = rest_of(item, ("parts",)) | {"content": parts}
    if item.get("function_call") and not item.get("tool_calls"):
        item = rest_of(item, ("function_call",)) | {"tool_calls": [{"function": item["function_call"]}]}
    if item.get("tool_calls"):
        item = item | {"tool_calls": [_call(call) for call in item["tool_calls"]]}
    if item.get("role") in ("tool", "function", "observation"):
        content = item.get("content")
        is_parts = isinstance(content, list) and all("type" in as_object(part) for part in content)
        text = (
            content if isinstance(content, str) or is_parts else "" if content is None else to_json(content)
        )
        item = item | {"role": "tool", "content": text, "tool_call_id": item.get("tool_call_id") or ""}
    return item


def is_openai_chat(item: Json) -> bool:
    """A quick test for messages that `as_openai_chat` has nothing to do for."""
    if item.get("role") == "tool":
        return type(item.get("content")) is str and type(item.get("tool_call_id")) is str
    for call in item.get("tool_calls") or ():
        if (
            type(call.get("id")) is not str
            or type(as_object(call.get("function")).get("arguments")) is not str
        ):
            return False
    return (
        "parts" not in item
        and not item.get("function_call")
        and item.get("role") not in ("function", "observation")
    )


def _call(call: Json) -> Json:
    if "custom" in call:
        return call
    function = call.get("function") or call
    arguments = function.get("arguments", function.get("args"))
    text = arguments if isinstance(arguments, str) else to_json(arguments or {})
    return {
        "id": str(call.get("id") or ""),
        "type": "function",
        "function": {"name": function["name"], "arguments": text},
    }
