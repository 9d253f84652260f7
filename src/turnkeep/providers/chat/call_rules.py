"""Gemini's signatures on tool calls, as its OpenAI endpoint takes them."""

from msgspec.structs import replace

from turnkeep.history.repairs import Report
from turnkeep.history.screening import Target
from turnkeep.model.entries import number_of
from turnkeep.model.messages import Message, Reasoning, ToolCall
from turnkeep.providers.base import SKIP_SIGNATURE

SIGNATURE = "extra_content"
_PLAIN_CALL = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}


def with_signatures(
    messages: list[Message], target: Target, format: str, live_from: int, report: Report
) -> list[Message]:
    """Only the current turn needs signatures, but a stand-in that was sent must stay."""
    return [
        _signed(message, target, format, report)
        if message.role == "assistant" and number_of(message.id) >= live_from
        else message
        for message in messages
    ]


def _signed(message: Message, target: Target, format: str, report: Report) -> Message:
    first = next(iter(message.tool_calls), None)
    is_own = message.format in target.formats
    if first is None or (
        is_own and not target.is_another(message.origin) and _may_pass(first, message, target)
    ):
        return message
    report.add("missing_signature", "gave an unsigned tool call the stand-in signature", message)
    wire = (is_own and first.wire) or _PLAIN_CALL
    signed = replace(first, wire={**wire, SIGNATURE: {"google": {"thought_signature": SKIP_SIGNATURE}}})
    if is_own:
        return replace(message, parts=[signed if part is first else part for part in message.parts])
    # Screening has left a foreign reply nothing but text and calls.
    parts = [signed if part is first else replace(part, wire=None) for part in message.parts]
    return replace(message, parts=parts, format=format, wire=None)


def _may_pass(call: ToolCall, message: Message, target: Target) -> bool:
    """A gateway keeps signatures in a call's id, in the reasoning, or to itself. Its names have a slash."""
    if "thought_signature" in str(call.wire) or "__thought__" in call.id:
        return True
    is_gateway = "/" in target.model.removeprefix("models/")
    return is_gateway or any(type(part) is Reasoning and type(part.wire) is dict for part in message.parts)
