"""The active branch in the shape that other tools keep: each reply with the results of its calls."""

import math
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from turnkeep import SessionReader
from turnkeep.history.media import text_of
from turnkeep.history.notices import file_as_text
from turnkeep.history.rounds import join_fragments, result_as_parts
from turnkeep.inspection import SessionFacts
from turnkeep.model.entries import Boundary, number_of
from turnkeep.model.messages import File, Message, Opaque, Part, Text, ToolResult
from turnkeep.model.values import printable


class Step(Struct):
    message: Message
    results: dict[str, ToolResult] = field(default_factory=dict)  # by the key of the call


def outline(reader: SessionReader) -> list[Step | Boundary]:
    """All that a model saw. A boundary stands ahead of the messages it kept, so it replaces all before it."""
    entries, reply = SessionFacts(reader).active_branch()
    messages = [entry for _, entry in entries if isinstance(entry, Message) and entry.audience != "display"]
    messages += [reply] if reply else []
    placed: dict[int, Boundary] = {}
    for number, entry in entries:
        if isinstance(entry, Boundary):
            start = entry.keep_from or number
            placed = {at: earlier for at, earlier in placed.items() if at < start} | {start: entry}
    boundaries = list(placed.items())
    items: list[Step | Boundary] = []
    for step in _steps(join_fragments(messages)):
        while boundaries and boundaries[0][0] <= number_of(step.message.id):
            items.append(boundaries.pop(0)[1])
        items.append(step)
    return items + [boundary for _, boundary in boundaries]


def _steps(messages: list[Message]) -> list[Step]:
    steps: list[Step] = []
    callers: dict[str, Step] = {}
    for message in messages:
        parts: list[Part] = []
        for part in message.parts:
            if not isinstance(part, ToolResult):
                parts.append(part)
            elif caller := callers.pop(part.call_key, None):
                caller.results[part.call_key] = part
            else:
                parts += result_as_parts(part)
        if parts or message.usage:
            steps.append(
                Step(replace(message, parts=parts, role="user" if message.role == "tool" else message.role))
            )
            callers.update((call.key, steps[-1]) for call in message.tool_calls)
    return steps


def text_for(part: Part) -> str:
    """A piece of content for a format that takes text only. Reasoning, calls and results give none."""
    if not isinstance(part, File):
        return part.text if isinstance(part, Text | Opaque) else ""
    text = text_of(part)
    return (
        f"[Attached file: {part.name or part.url or part.media_type}]"
        if text is None
        else file_as_text(part, text)
    )


def strict(value: Any) -> Any:
    """`value` without the lone surrogates and non-finite numbers that strict JSON readers refuse."""
    if isinstance(value, dict):
        return {printable(key): strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return printable(value) if isinstance(value, str) else value
