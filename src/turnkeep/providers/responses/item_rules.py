"""The rules for item ids, and for the items of built-in tools."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from turnkeep.history.passes import Pass
from turnkeep.history.repairs import Report
from turnkeep.history.screening import Target
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.responses.caller_tools import APPROVAL, COMPUTER, screenshot_in
from turnkeep.providers.responses.parsing import FORMAT
from turnkeep.providers.shapes import Json, label

is_legal_id = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch
_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
# Calls that need an output. They are opaque if the provider ran them, or an earlier release stored them.
_ANSWERED = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_NEED_THEIR_ID = (COMPUTER, "local_shell_call", APPROVAL)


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
        rest = {key: value for key, value in item.items() if key != "id"}
        return replace(part, wire=None if item.get("type") in _NEED_THEIR_ID else rest)
    if isinstance(part, Text):
        phase = {"phase": item["phase"]} if item.get("phase") else {}
        return Text(part.text, {"item": {"role": "assistant", "content": "", **phase}})
    return replace(part, wire=None) if isinstance(part, File) else _as_text(part)


def _as_text(part: Part) -> Text:
    return Text(getattr(part, "text", "") or f"[{label(_item(part), 'type')}]")


class SoundIds(Pass[Message]):
    """One bad id costs a reply all of them, since its items are valid only together."""

    def __init__(
        self, target: Target, without_reasoning: Callable[[Message], Message], report: Report
    ) -> None:
        self._target = target
        self._without_reasoning = without_reasoning
        self._report = report
        self._seen: set[str] = set()

    def run(self, messages: list[Message]) -> list[Message]:
        return [
            self._reply(message) if message.role == "assistant" and message.format == FORMAT else message
            for message in messages
        ]

    def _reply(self, message: Message) -> Message:
        items = [_item(part) for part in message.parts if not _continues_item(part)]
        ids = [label(item, "id") for item in items if item.get("id") is not None]
        if not ids:
            return message
        if not (all(ids) and self._seen.isdisjoint(ids) and self._takes(items, ids, message)):
            rule, why = "item_id", "left out a reply's item ids and reasoning: an id is illegal or repeated"
        elif self._target.quirks.openai_item_ids and any(_is_stranded(*pair) for pair in pairwise(items)):
            rule, why = "stranded_reasoning", "left out reasoning: the item after it has been replaced"
        else:
            self._seen.update(ids)
            return message
        self._report.add(rule, why, message)
        return self._without_reasoning(message)

    def _takes(self, items: list[Json], ids: list[str], message: Message) -> bool:
        """Other hosts have ids of their own, and repeat them within a reply. "__" opens a placeholder."""
        target, is_distinct = self._target, len(set(ids)) == len(ids)
        if is_distinct and all(map(_has_sound_id, items)):
            return True
        if target.quirks.openai_item_ids:
            return is_distinct and target.issued(message)
        is_own = not target.is_another(message.origin) if is_distinct else target.issued(message)
        return is_own and not any(id.startswith("__") for id in ids)


def _is_stranded(item: Json, following: Json) -> bool:
    is_new_text = following.get("type", "message") == "message" and not following.get("id")
    return is_new_text and item.get("type") == "reasoning" and bool(item.get("id"))


def _continues_item(part: Part) -> bool:
    wire = part.data if isinstance(part, Opaque) else part.wire if isinstance(part, Text) else None
    return type(wire) is dict and bool(wire.get("position"))


def _has_sound_id(item: Json) -> bool:
    if item.get("id") is None:
        return True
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
            if kind in _ANSWERED and call_id not in open_calls:
                open_calls[call_id] = (index, part)
            elif kind in _ANSWERED or (
                kind.removesuffix("_output") in _ANSWERED and not open_calls.pop(call_id, None)
            ):
                lone.append((index, part))
    messages = messages[:]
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


def with_answerable_calls(
    messages: list[Message], without_reasoning: Callable[[Message], Message], report: Report
) -> list[Message]:
    """Only a screenshot answers a computer call. With any other result it goes as a function's call."""
    results = [part for message in messages for part in message.parts if type(part) is ToolResult]
    answered = {result.call_key for result in results if screenshot_in(result)}
    out = []
    for message in messages:
        calls = message.tool_calls if message.format == FORMAT else []
        if lone := {one.key for one in calls if _item(one).get("type") == COMPUTER} - answered:
            report.add("server_tool", "sent a computer call as a function's: it has no screenshot", message)
            parts = [
                replace(part, wire=None) if type(part) is ToolCall and part.key in lone else part
                for part in message.parts
            ]
            message = without_reasoning(replace(message, parts=parts))
        out.append(message)
    return out


def with_calls_last(message: Message, report: Report) -> Message:
    """For a host that lets nothing stand between a call and the outputs."""
    calls: list[Part] = [*message.tool_calls]
    if not calls or all(type(part) is ToolCall for part in message.parts[-len(calls) :]):
        return message
    report.add("call_order", "moved a reply's calls after its text", message)
    return replace(message, parts=[part for part in message.parts if type(part) is not ToolCall] + calls)
