"""The rules for item ids, and for the items of built-in tools."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from turnkeep.history.repairs import Report
from turnkeep.model.messages import Message, Opaque, Part, Reasoning, Text, ToolCall
from turnkeep.providers.responses.parsing import FORMAT
from turnkeep.providers.shapes import Json, label

is_legal_id = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch
_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
# Built-in tools that the caller runs, so that each call needs an output.
_CALLER_RUN = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")


def _item(part: Part) -> Json:
    """The item, or its skeleton, that a part of a reply came from."""
    wire: Any = part.data if isinstance(part, Opaque) else part.wire
    if type(wire) is not dict:
        return {}
    item: Json = wire if isinstance(part, ToolCall | Reasoning) else wire.get("item", {})
    return item


def without_id(part: Part) -> Part:
    """An item that carries its id needs the reasoning item that came with it."""
    item = _item(part)
    if "id" not in item or item.get("type") == "compaction":
        return part
    if isinstance(part, ToolCall):
        return replace(part, wire={key: value for key, value in item.items() if key != "id"})
    if isinstance(part, Text):
        phase = {"phase": item["phase"]} if item.get("phase") else {}
        return Text(part.text, {"item": {"role": "assistant", "content": "", **phase}})
    return _as_text(part)


def _as_text(part: Part) -> Text:
    return Text(getattr(part, "text", "") or f"[{label(_item(part), 'type')}]")


def with_sound_ids(
    messages: list[Message], without_reasoning: Callable[[Message], Message], report: Report
) -> list[Message]:
    """One bad id costs a reply all of them, since its items are valid only together."""
    seen: set[str] = set()
    out = []
    for message in messages:
        if message.role == "assistant" and message.format == FORMAT:
            items = [_item(part) for part in message.parts if not _continues_item(part)]
            ids = [label(item, "id") for item in items if item.get("id") is not None]
            if all(map(_has_sound_id, items)) and len(set(ids)) == len(ids) and seen.isdisjoint(ids):
                seen.update(ids)
            else:
                report.add(
                    "item_id",
                    "left out a reply's item ids and reasoning: an id is illegal or repeated",
                    message,
                )
                message = without_reasoning(message)
        out.append(message)
    return out


def _continues_item(part: Part) -> bool:
    wire = part.data if isinstance(part, Opaque) else part.wire if isinstance(part, Text) else None
    return type(wire) is dict and bool(wire.get("position"))


def _has_sound_id(item: Json) -> bool:
    if item.get("id") is None:
        return item.get("type") != "reasoning"
    id = label(item, "id")
    return bool(is_legal_id(id)) and id.startswith(_PREFIXES.get(label(item, "type"), ""))


def with_paired_items(messages: list[Message], report: Report) -> list[Message]:
    """A call to a built-in tool with no output, or an output with no call, becomes text."""
    open_calls: dict[str, tuple[int, Part]] = {}
    lone: list[tuple[int, Part]] = []
    for index, message in enumerate(messages):
        for part in message.parts:
            if not isinstance(part, Opaque):
                continue
            item = _item(part)
            kind, call_id = label(item, "type"), label(item, "call_id") or label(item, "id")
            if kind in _CALLER_RUN and call_id not in open_calls:
                open_calls[call_id] = (index, part)
            elif kind in _CALLER_RUN or (
                kind.removesuffix("_output") in _CALLER_RUN and not open_calls.pop(call_id, None)
            ):
                lone.append((index, part))
    for index, part in [*lone, *open_calls.values()]:
        message = messages[index]
        parts = [_as_text(one) if one is part else one for one in message.parts]
        if message.role == "assistant":
            parts = [without_id(one) for one in parts if not isinstance(one, Reasoning)]
        messages[index] = replace(message, parts=parts)
        report.add(
            "server_tool", f"turned a {_item(part)['type']} item into text: it lacks its partner", message
        )
    return messages
