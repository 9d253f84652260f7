"""Finds the messages of a save that the session holds already, as it does after writes in mid-run."""

from itertools import takewhile
from typing import Any

from turnkeep import Message, Reasoning, ToolCall, ToolResult


def match(wanted: list[Message], tail: list[Message]) -> tuple[list[Message | None], int]:
    """For each wanted message the one of `tail` that is the same, and how many of `tail` are so kept.

    Order counts, except among the results of one round, which are stored as their tools finish.
    """
    free = list(range(len(tail)))
    found: list[int | None] = [None] * len(wanted)
    is_short = False
    for position, message in enumerate(wanted):
        if message.role == "tool":
            candidates = list(takewhile(lambda index: tail[index].role == "tool", free))
        elif is_short:
            break
        else:
            candidates = free[:1]
        same = next((index for index in candidates if _content(tail[index]) == _content(message)), None)
        if same is None and message.role != "tool":
            break
        if same is None:
            is_short = True
        else:
            found[position] = same
            free.remove(same)
    kept = free[0] if free else len(tail)
    return [None if index is None or index >= kept else tail[index] for index in found], kept


def _content(message: Message) -> list[Any]:
    """Reasoning is left out, as the store may have been told not to keep it."""
    return [message.role] + [_part(part) for part in message.parts if not isinstance(part, Reasoning)]


def _part(part: object) -> object:
    if isinstance(part, ToolCall):
        return part.id, part.name, part.raw_arguments
    return (part.call_id, part.content, part.is_error) if isinstance(part, ToolResult) else part
