"""Tools that Anthropic runs itself. Their calls and results are opaque blocks of the assistant's."""

from msgspec.structs import replace

from turnkeep.history.repairs import Report
from turnkeep.model.messages import Message, Opaque, Part, Text
from turnkeep.providers.base import opaque_type
from turnkeep.providers.shapes import Json, label

CALL_TYPES = ("server_tool_use", "mcp_tool_use")


def paired(messages: list[Message], tools: list[Json], report: Report) -> list[Message]:
    """Turn a block into text where its partner is missing. Text keeps thinking blocks apart, too."""
    has_advisor = any(label(tool, "type").startswith("advisor") for tool in tools)
    open_calls: dict[str, tuple[int, int]] = {}
    invalid: set[tuple[int, int]] = set()
    for index, message in enumerate(messages):
        if message.role == "user":  # a call may stay open only while nothing but results follows
            invalid.update(open_calls.values())
            open_calls.clear()
        for position, part in enumerate(message.parts):
            if not isinstance(part, Opaque):
                continue
            kind = opaque_type(part)
            if kind in CALL_TYPES:
                id = label(part.data, "id")
                if id in open_calls or (part.data.get("name") == "advisor" and not has_advisor):
                    invalid.add((index, position))
                else:
                    open_calls[id] = (index, position)
            elif kind.endswith("_tool_result") and not open_calls.pop(label(part.data, "tool_use_id"), None):
                invalid.add((index, position))
    messages = messages[:]
    for index, position in sorted(invalid):
        message = messages[index]
        parts: list[Part] = message.parts[:]
        kind = opaque_type(parts[position])
        parts[position] = Text(getattr(parts[position], "text", "") or f"[{kind}]")
        messages[index] = replace(message, parts=parts)
        report.add(
            "server_tool", f"turned a {kind} block into text: it lacks its partner or its tool", message
        )
    return messages
