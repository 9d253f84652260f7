"""Tools that Anthropic runs itself. Their calls and results are opaque blocks of the assistant's."""

from typing import Any

from msgspec.structs import replace

from turnkeep.history.repairs import Report
from turnkeep.model.messages import Message, Opaque, Part, Reasoning, Text
from turnkeep.providers.base import Setting, opaque_type
from turnkeep.providers.shapes import label

CALL_TYPES = ("server_tool_use", "mcp_tool_use")


def paired(messages: list[Message], setting: Setting) -> list[Message]:
    """Turn a block into text where its partner is missing. Text keeps thinking blocks apart, too."""
    has_advisor = any(label(tool, "type").startswith("advisor") for tool in setting.tools)
    open_calls: dict[str, tuple[int, int]] = {}
    invalid: set[tuple[int, int]] = set()

    def pass_over(between: list[Message]) -> None:
        """A call may stay open only while nothing but results follows."""
        if any(message.role == "user" for message in between):
            invalid.update(open_calls.values())
            open_calls.clear()

    after = 0
    for index in setting.passes.holding(Opaque, messages):
        if open_calls:
            pass_over(messages[after : index + 1])
        after = index + 1
        for position, part in enumerate(messages[index].parts):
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
    if open_calls:
        pass_over(messages[after:])
    messages = messages[:]
    for index, position in sorted(invalid):
        message = messages[index]
        parts: list[Part] = message.parts[:]
        kind = opaque_type(parts[position])
        parts[position] = Text(getattr(parts[position], "text", "") or f"[{kind}]")
        messages[index] = replace(message, parts=parts)
        setting.report.add(
            "server_tool", f"turned a {kind} block into text: it lacks its partner or its tool", message
        )
    return messages


def caller_of(block: Any) -> str:
    """The id of the code execution that made this call, if the model did not make it directly."""
    caller = block.get("caller") if type(block) is dict else None
    return label(caller, "tool_id") if type(caller) is dict else ""


def without_declined(messages: list[Message], report: Report) -> list[Message]:
    """Of what came before a reply's last `fallback` block, only text and whole server tools may go back."""
    return [_after_fallback(one, report) if one.role == "assistant" else one for one in messages]


def _after_fallback(message: Message, report: Report) -> Message:
    kinds = [opaque_type(part) for part in message.parts]
    if "fallback" not in kinds:
        return message
    last = len(kinds) - 1 - kinds[::-1].index("fallback")
    answered = {label(one.data, "tool_use_id") for one in message.parts if type(one) is Opaque and one.data}
    kept = [
        part
        for part, kind in zip(message.parts[:last], kinds, strict=False)
        if type(part) is not Reasoning
        and kind not in ("tool_use", "connector_text")
        and not (isinstance(part, Opaque) and kind in CALL_TYPES and label(part.data, "id") not in answered)
    ]
    if len(kept) == last:
        return message
    report.add("declined_block", "left out the reasoning and calls of the model that declined", message)
    return replace(message, parts=[*kept, *message.parts[last:]])


def container_in_use(messages: list[Message]) -> str:
    """The container whose code waits for this request. Any other is the caller's choice, as it may expire."""
    is_waiting = False
    for message in reversed(messages):
        if message.role == "user":
            break
        if message.role != "assistant":
            continue
        if message.format != "anthropic":
            break
        is_waiting = is_waiting or message.paused or any(caller_of(call.wire) for call in message.tool_calls)
        container = (message.metadata or {}).get("container")
        if not is_waiting:
            break
        if type(container) is dict:
            return label(container, "id")
    return ""
