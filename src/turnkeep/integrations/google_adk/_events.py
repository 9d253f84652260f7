"""ADK's events, whose content has Gemini's shape, to neutral messages and back."""

from collections.abc import Collection
from typing import Any

from google.adk.events import Event
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic_core import to_jsonable_python

from turnkeep import File, Message, Text, ToolCall, ToolResult, Usage
from turnkeep.integrations.kit._items import parsed

CONFIRMATION = "adk_request_confirmation"
# ADK's own calls to its client, which no model makes or sees.
_TO_THE_CLIENT = (CONFIRMATION, "adk_request_credential", "adk_request_input")

Json = dict[str, Any]


def dump(event: Event) -> Json:
    """As ADK's own services store it."""
    dumped = event.model_dump(mode="json", exclude_none=True)
    if delta := dumped.get("actions", {}).get("state_delta"):
        dumped["actions"]["state_delta"] = {k: v for k, v in delta.items() if not k.startswith("temp:")}
    return dumped


def plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def neutral(event: Event) -> list[Message]:
    """Without the answer that only says a call needs a confirmation, which leaves the call open."""
    if not event.content or not event.content.parts:
        return []
    waiting = {*event.actions.requested_tool_confirmations, *event.actions.requested_auth_configs}
    parts = [part for part in event.content.parts if _is_conversation(part, waiting)]
    messages = of_parts(parts, "user" if event.author == "user" else event.content.role or "model")
    for message in messages:
        message.time_ms = int(event.timestamp * 1000)
        message.synthetic = message.role == "user" and event.author != "user"
        message.usage = tokens_of(event) if message.role == "assistant" and event.usage_metadata else None
    return messages


def gives_calls_up(event: Event) -> bool:
    """When a run is cancelled, ADK answers every open call as aborted."""
    return event.error_code == "INVOCATION_ABORTED" and bool(event.get_function_responses())


def of_parts(parts: list[types.Part], role: str) -> list[Message]:
    dumped = [part.model_dump(mode="json", exclude_none=True, by_alias=True) for part in parts]
    return parsed({"role": role, "parts": dumped}, "gemini", "parts", lambda part: "functionResponse" in part)


def _is_conversation(part: types.Part, waiting: Collection[str]) -> bool:
    if response := part.function_response:
        return response.name not in _TO_THE_CLIENT and response.id not in waiting
    return not (part.function_call and part.function_call.name in _TO_THE_CLIENT)


def tokens_of(response: LlmResponse) -> Usage:
    """Gemini counts thoughts beside the output, and ADK's other models within it. The total tells which."""
    if (usage := response.usage_metadata) is None:
        return Usage()
    inputs = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
    outputs, thoughts = usage.candidates_token_count or 0, usage.thoughts_token_count or 0
    beside = 0 if inputs + outputs == usage.total_token_count else thoughts
    return Usage(inputs, outputs + beside, usage.cached_content_token_count or 0, 0, thoughts)


def provider_of(model: str) -> str:
    return model.partition("/")[0] if "/" in model else "google" if model.startswith("gem") else ""


def response_of(result: ToolResult) -> Json:
    output = result.output if result.is_json else result.text
    return output if isinstance(output, dict) else {"error" if result.is_error else "result": output}


def content_of(message: Message, names: dict[str, str]) -> types.Content:
    """`names` are those of the calls so far, by id."""
    parts = []
    for part in message.parts:
        if isinstance(part, Text) and part.text:
            parts.append(types.Part(text=part.text))
        elif isinstance(part, File) and part.data is not None:
            parts.append(types.Part.from_bytes(data=part.data, mime_type=part.media_type))
        elif isinstance(part, File) and part.url:
            parts.append(types.Part(file_data=types.FileData(file_uri=part.url, mime_type=part.media_type)))
        elif isinstance(part, ToolCall):
            parts.append(
                types.Part(function_call=types.FunctionCall(id=part.id, name=part.name, args=part.arguments))
            )
        elif isinstance(part, ToolResult):
            parts.append(answer(part.call_id, names.get(part.call_id, "tool"), response_of(part)))
    return types.Content(role="model" if message.role == "assistant" else "user", parts=parts)


def answer(id: str, name: str, response: Json) -> types.Part:
    return types.Part(function_response=types.FunctionResponse(id=id, name=name, response=response))
