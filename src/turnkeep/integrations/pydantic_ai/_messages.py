"""Pydantic AI's messages, in their JSON form, to neutral ones and back."""

from collections.abc import Sequence
from copy import deepcopy
from datetime import datetime
from itertools import groupby
from typing import Any, Literal

from pydantic_ai import messages as ai

from turnkeep import (
    File,
    Message,
    Opaque,
    Origin,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    missing_result,
)
from turnkeep.integrations.kit._skeletons import file_from, json_text

FORMAT = "pydantic-ai"
Json = dict[str, Any]
Unanswered = Literal["pending", "unknown"]
# Marks the results of a round that has paused, from which a run with no prompt goes on. It is private.
PAUSE = {"__pydantic_ai__": {"deferred_pause": True}}

_FILE_KINDS = ("binary", "image-url", "audio-url", "video-url", "document-url")


def dump(message: ai.ModelMessage) -> Json:
    dumped: Json = ai.ModelMessagesTypeAdapter.dump_python([message], mode="json")[0]
    return dumped


def is_stand_in(part: Json) -> bool:
    """A result that only says there is none. The session leaves it out, and its call stays unanswered."""
    metadata = part.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get(ai.SYNTHESIZED_TOOL_RETURN_METADATA_KEY))


def neutral(message: Json, status: Unanswered) -> list[Message]:
    """A response is one message. A request is one for each of its parts that has content."""
    if message["kind"] == "response":
        return [_timed(_reply(message, status), message)]
    parts = (part for part in message["parts"] if not is_stand_in(part))
    return [_timed(found, part) for part in parts if (found := _request_part(part))]


def _timed(message: Message, source: Json) -> Message:
    if written_at := source.get("timestamp"):
        message.time_ms = max(int(datetime.fromisoformat(written_at).timestamp() * 1000), 0)
    return message


def _reply(response: Json, status: Unanswered) -> Message:
    usage = response["usage"]
    reply = Message("assistant", [], format=FORMAT, stop_reason=response["finish_reason"])
    reply.origin = Origin(response["provider_name"] or "", response["model_name"] or "")
    reply.interrupted = response["state"] == "interrupted"
    reply.usage = Usage(
        usage["input_tokens"],
        usage["output_tokens"],
        usage["cache_read_tokens"],
        usage["cache_write_tokens"],
        usage.get("output_reasoning_tokens", 0),
    )
    for part in response["parts"]:
        kind = part["part_kind"]
        if kind == "thinking":
            reply.parts.append(Reasoning(part["content"], part["signature"]))
        elif kind in ("text", "file"):
            reply.parts += _content([part["content"]])
        elif "args" in part and not kind.startswith("builtin-"):
            id, arguments = part["tool_call_id"], part["args"] or {}
            raw = arguments if isinstance(arguments, str) else json_text(arguments)
            reply.parts.append(ToolCall(id, part["tool_name"], raw, status=status))
    return reply


def _request_part(part: Json) -> Message | None:
    kind, content = part["part_kind"], part.get("content")
    if part.get("tool_name") and "tool_call_id" in part:
        failed = part.get("outcome", "retried") in ai.ERROR_OUTCOMES
        result = ToolResult(part["tool_call_id"], "", is_error=failed)
        items = content if isinstance(content, list) else [content]
        if any(map(_is_file, items)):
            result.content = [*_content(items)]
        else:
            result.is_json = not isinstance(content, str)
            result.content = content if isinstance(content, str) else json_text(content)
        return Message("tool", [result], format=FORMAT)
    if kind == "user-prompt" and isinstance(content, list):
        return Message(
            "user", [*_content([one for one in content if not _is_cache_point(one)])], format=FORMAT
        )
    if not content:
        return None
    role: Literal["system", "user"] = "system" if kind == "system-prompt" else "user"
    is_feedback = kind not in ("system-prompt", "user-prompt")
    return Message(role, [*_content([content])], format=FORMAT, synthetic=is_feedback)


def _is_file(item: Any) -> bool:
    return isinstance(item, dict) and item.get("kind") in _FILE_KINDS and "media_type" in item


def _is_cache_point(item: Any) -> bool:
    return isinstance(item, dict) and item.get("kind") == "cache-point"


def _content(items: list[Any]) -> list[Text | File]:
    parts: list[Text | File] = []
    for item in items:
        if isinstance(item, dict) and item.get("kind") == "text-content":
            item = item.get("content")
        file = None
        if _is_file(item):
            file = file_from(str(item["media_type"]), encoded=item.get("data"), url=item.get("url"))
        parts.append(file or Text(item if isinstance(item, str) else json_text(item)))
    return parts


def from_neutral(
    messages: Sequence[Message], calls: list[ToolCall]
) -> list[tuple[ai.ModelMessage, list[Message]]]:
    """Messages that no save has covered, each with its sources. `calls` are those of the reply before them.

    A call with no result gets the session's own word on it: never started, or of unknown outcome.
    """
    converted: list[tuple[ai.ModelMessage, list[Message]]] = []
    groups = [
        (is_reply, list(group)) for is_reply, group in groupby(messages, lambda m: m.role == "assistant")
    ]
    if not groups or groups[0][0]:
        groups.insert(0, (False, []))
    if groups[-1][0]:
        groups.append((False, []))
    for is_reply, group in groups:
        if is_reply:
            calls = [call for message in group for call in message.tool_calls]
            converted.append((_response(group), group))
        elif parts := _request_parts(group, calls):
            metadata = deepcopy(PAUSE) if any(map(is_held, calls)) else None
            converted.append((ai.ModelRequest(parts=parts, metadata=metadata), group))
    return converted


def is_held(call: ToolCall) -> bool:
    """Whether the framework has yet to deal with a call that it deferred."""
    return call.status == "waiting" or (call.approved and call.status == "pending")


def _response(messages: list[Message]) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ToolCall):
            parts.append(ai.ToolCallPart(part.name, part.raw_arguments if part.complete else "{}", part.id))
        elif isinstance(part, Text | Opaque) and part.text:
            parts.append(ai.TextPart(part.text))
    return ai.ModelResponse(parts=parts, timestamp=messages[0].created_at)


def _request_parts(messages: list[Message], calls: list[ToolCall]) -> list[ai.ModelRequestPart]:
    results = {part.call_key: part for m in messages for part in m.parts if isinstance(part, ToolResult)}
    parts: list[ai.ModelRequestPart] = []
    for call in calls:
        if result := results.get(call.key):
            output = _user_content(result.content) if isinstance(result.content, list) else result.output
            outcome: Any = "denied" if call.denied else "failed" if result.is_error else "success"
            parts.append(ai.ToolReturnPart(call.name, output, call.id, outcome=outcome))
        elif call.status != "finished" and not is_held(call):
            metadata = {ai.SYNTHESIZED_TOOL_RETURN_METADATA_KEY: True}
            notice = missing_result(call)
            parts.append(
                ai.ToolReturnPart(call.name, notice, call.id, outcome="interrupted", metadata=metadata)
            )
    for message in messages:
        if message.role == "system":
            parts.append(ai.SystemPromptPart(message.text, timestamp=message.created_at))
        elif content := _user_content(message.parts):
            prompt = content[0] if len(content) == 1 and isinstance(content[0], str) else content
            parts.append(ai.UserPromptPart(prompt, timestamp=message.created_at))
    return parts


def _user_content(parts: Sequence[object]) -> list[Any]:
    content: list[Any] = []
    for part in parts:
        if isinstance(part, Text | Opaque) and part.text:
            content.append(part.text)
        elif isinstance(part, File) and part.data is not None:
            content.append(ai.BinaryContent(part.data, media_type=part.media_type))
        elif isinstance(part, File) and part.url:
            content.append(
                (ai.ImageUrl if part.media_type.startswith("image/") else ai.DocumentUrl)(part.url)
            )
    return content
