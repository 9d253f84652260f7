"""A short road back for items that came in this format, which frameworks read whole before every run."""

from typing import Any

import msgspec

from turnkeep.model.messages import Message, Text, ToolCall, ToolResult
from turnkeep.providers.base import Renderer
from turnkeep.providers.responses.parsing import FORMAT
from turnkeep.providers.shapes import Json


def as_given(messages: list[Message], renderer: Renderer) -> list[Json] | None:
    """What `renderer` would give. None if some message came in another format."""
    items: list[Json] = []
    add = items.append
    part: Any
    for message in messages:
        if message.format != FORMAT:
            return None
        if len(parts := message.parts) == 1:
            part = parts[0]
            kind = type(part)
            if kind is ToolResult:
                if part.wire and type(part.content) is str:
                    add(part.wire | {"call_id": part.call_id, "output": part.content})
                    continue
            elif kind is ToolCall:
                if (wire := part.wire) and wire["type"] == "function_call":
                    add(wire | {"call_id": part.id, "name": part.name, "arguments": part.raw_arguments})
                    continue
            elif kind is Text and (wire := part.wire) and "item" in wire:
                block = wire.get("part")
                if block and block["type"] == "output_text":
                    add(wire["item"] | {"content": [block | {"text": part.text}]})
                    continue
        items += renderer.render([message])
    # One deep copy of it all costs a fraction of one for each item.
    copy: list[Json] = msgspec.to_builtins(items, builtin_types=(bytes,))
    return copy
