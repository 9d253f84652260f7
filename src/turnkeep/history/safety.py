"""Plainer forms of a history, for when a provider has rejected the faithful one.

Each level covers the entries that existed when it was asked for, so what comes later is sent in full
and later requests still extend the safer one.
"""

from collections.abc import Callable

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.repairs import Report
from turnkeep.history.rounds import result_as_parts
from turnkeep.model.entries import number_of
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

# For each level, the first entry that it does not cover: no reasoning; no media, opaque blocks or
# provider's own fields; no tool blocks.
Safety = tuple[int, int, int]
FAITHFUL: Safety = (0, 0, 0)


def simplified(
    messages: list[Message], safety: Safety, without_reasoning: Callable[[Message], Message], report: Report
) -> list[Message]:
    """The first two levels."""
    out = []
    for message in messages:
        number = number_of(message.id)
        if number < safety[0] and any(type(part) is Reasoning for part in message.parts):
            report.add("safer", "left out reasoning", message)
            message = without_reasoning(message)
        if number < safety[1]:
            parts = [_plain(part) for part in message.parts]
            if parts != message.parts or message.wire is not None:
                report.add("safer", "left out media and the provider's own fields", message)
            message = replace(message, parts=parts, format="", wire=None)
        out.append(message)
    return out


def _plain(part: Part) -> Part:
    if isinstance(part, ToolResult):
        content = part.content if isinstance(part.content, str) else [_text(one) for one in part.content]
        return replace(part, content=content, wire=None)
    return replace(part, wire=None) if isinstance(part, ToolCall | Reasoning) else _text(part)


def _text(part: Text | File | Opaque) -> Text | File | Opaque:
    if isinstance(part, File):
        return Text(notices.file_left_out(part, "the provider rejected a request that held it"))
    return Text(part.text)


def with_tools_as_text(messages: list[Message], safety: Safety, report: Report) -> list[Message]:
    """The last level. It follows pairing, so that the model still hears of unanswered calls."""
    flattened: set[str] = set()
    out = []
    for message in messages:
        covered = number_of(message.id) < safety[2]
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, ToolCall) and covered:
                flattened.add(part.key)
                parts.append(Text(notices.call_as_text(part)))
            elif isinstance(part, ToolResult) and part.call_key in flattened:
                parts += result_as_parts(part)
            else:
                parts.append(part)
        if parts != message.parts:
            report.add("safer", "turned tool calls and results into text", message)
            role = message.role if message.role == "assistant" else "user"
            message = replace(message, role=role, parts=parts, wire=None)
        out.append(message)
    return out
