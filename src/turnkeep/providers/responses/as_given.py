"""A short road back for items that came in this format, which frameworks read whole before every run."""

from typing import Any

from msgspec import to_builtins

from turnkeep.model.messages import Message, Text, ToolCall, ToolResult
from turnkeep.providers.base import Renderer
from turnkeep.providers.responses.parsing import FORMAT
from turnkeep.providers.shapes import Json

_FILLED = frozenset({Text, ToolCall, ToolResult})


def as_given(messages: list[Message], renderer: Renderer) -> list[Json] | None:
    """What `renderer` would give. None if some message came in another format."""
    if {message.format for message in messages} != {FORMAT}:
        return None
    parts: list[Any] = [message.parts[0] if len(message.parts) == 1 else None for message in messages]
    # One deep copy of all the skeletons costs a fraction of one for each. They are then filled in place.
    wires = [part.wire if type(part) in _FILLED else None for part in parts]
    items: list[Json] = []
    add = items.append
    for message, part, wire in zip(messages, parts, to_builtins(wires, builtin_types=(bytes,)), strict=True):
        if wire:
            kind = type(part)
            if kind is ToolResult:
                if type(part.content) is str and wire["type"] == "function_call_output":
                    wire["call_id"], wire["output"] = part.call_id, part.content
                    add(wire)
                    continue
            elif kind is ToolCall:
                if wire["type"] == "function_call" and wire.get("arguments") == "":
                    wire["call_id"], wire["name"], wire["arguments"] = part.id, part.name, part.raw_arguments
                    add(wire)
                    continue
            elif "item" in wire and (block := wire.get("part")) and block["type"] == "output_text":
                block["text"], wire["item"]["content"] = part.text, [block]
                add(wire["item"])
                continue
        elif (
            type(part) is Text
            and message.role == "user"
            and (item := message.wire)
            and len(item) == 2
            and item["content"] == ""
        ):
            add(item | {"content": part.text})
            continue
        items += renderer.render([message])
    return items
