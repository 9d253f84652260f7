"""Which of the stored messages a run carries on from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.conversation_store import ConversationConflict, ConversationEntry


def _mark(part: Any) -> object:
    if (timestamp := getattr(part, "timestamp", None)) is None:
        return repr(part)
    return part.part_kind, timestamp, getattr(part, "tool_call_id", None)


def marks(message: ai.ModelMessage) -> list[object]:
    """What a message is known by, though a run copies messages and merges requests."""
    if isinstance(message, ai.ModelResponse):
        return [(message.timestamp, message.run_id, *(call.tool_call_id for call in message.tool_calls))]
    return [_mark(part) for part in message.parts]


def beyond(messages: list[ai.ModelMessage], known: set[object]) -> list[ai.ModelMessage]:
    """What follows the last known message or part."""
    new: list[ai.ModelMessage] = []
    for message in reversed(messages):
        if known.isdisjoint(marks(message)):
            new.append(message)
            continue
        if isinstance(message, ai.ModelRequest) and (
            parts := [p for p in message.parts if _mark(p) not in known]
        ):
            new.append(replace(message, parts=parts))
        break
    return new[::-1]


def continued(id: str, history: list[ConversationEntry], given: list[ai.ModelMessage]) -> int:
    """How many entries the run carries on from. It may not pass over a reply or a tool's result.

    Messages that only say what stored ones do are replaced by those, in `given`.
    """
    known = {mark for message in given for mark in marks(message)}
    seen = len(history)
    while seen and known.isdisjoint(marks(history[seen - 1].message)):
        seen -= 1
    if given and not seen:
        stored, repeated = _same_start([entry.message for entry in history], given)
        given[:repeated] = [entry.message for entry in history[:stored]]
        return stored or len(history)  # a save turns a history that is all new into a branch
    passed_over = (part for entry in history[seen:] for part in entry.message.parts)
    if not all(isinstance(part, ai.UserPromptPart | ai.SystemPromptPart) for part in passed_over):
        raise ConversationConflict(
            id,
            message=f"Conversation {id!r} has gone on beyond the history given to this run."
            " Load it again, or call `branch` to go back on purpose.",
        )
    return seen


def _same_start(stored: Sequence[ai.ModelMessage], given: Sequence[ai.ModelMessage]) -> tuple[int, int]:
    """How many of each say the same. A browser posts the whole chat back, with new times and less detail."""
    same = 0, 0
    for (ours, stored_end), (theirs, given_end) in zip(_said(stored), _said(given), strict=False):
        if ours != theirs:
            break
        if stored_end and given_end:
            same = stored_end, given_end
    return same


def _said(messages: Sequence[ai.ModelMessage]) -> Iterator[tuple[object, int]]:
    """What each message says, piece by piece. Its last piece comes with the number of messages so far."""
    for count, message in enumerate(messages, 1):
        pieces: list[object] = []
        if isinstance(message, ai.ModelResponse):
            text = "".join(part.content for part in message.parts if isinstance(part, ai.TextPart))
            pieces += [("text", text)] * bool(text) + [
                ("call", one.tool_call_id) for one in message.tool_calls
            ]
        else:
            results = (p for p in message.parts if isinstance(p, ai.ToolReturnPart | ai.RetryPromptPart))
            pieces += sorted(("result", part.tool_call_id) for part in results if part.tool_name)
            pieces += [_prompt(part) for part in message.parts if isinstance(part, ai.UserPromptPart)]
        yield from ((piece, count if index == len(pieces) else 0) for index, piece in enumerate(pieces, 1))


def _prompt(part: ai.UserPromptPart) -> object:
    content = [part.content] if isinstance(part.content, str) else part.content
    return "prompt", [one if isinstance(one, str) else getattr(one, "identifier", None) for one in content]
