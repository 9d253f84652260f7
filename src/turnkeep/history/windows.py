"""Shorter views of a context. A cut falls between whole tool rounds and keeps the current prompt.

System messages and a summary that open the context are its preamble, and outlive any cut.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.repairs import Report
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import File, Message, Text, ToolCall, ToolResult, is_cut


class RestorePolicy(Struct, frozen=True):
    """A short, text-only memory whose length follows the session's kind.

    Of an agent's `max_turns`, a chat gets a sixth (at least 3) and a scheduled session a fifth (at least
    1). A turn still under way stays whole, so that its tool loop can go on. With `fail_soft`, a context
    that cannot be read gives an empty history and a repair that says why.
    """

    max_turns: int = 30
    fail_soft: bool = False

    def __post_init__(self) -> None:
        if type(self.max_turns) is not int or self.max_turns < 1:
            raise InvalidInput(f"max_turns must be a positive integer, not {self.max_turns!r:.60}")

    def turns(self, kind: str) -> int:
        return max(1, self.max_turns // 5) if kind == "scheduled" else max(3, self.max_turns // 6)


def restored(messages: list[Message], policy: RestorePolicy, kind: str) -> list[Message]:
    messages = last_turns(messages, policy.turns(kind))
    if not messages:
        return messages
    last = messages[-1]
    if last.role == "assistant" and not (is_cut(last) or last.paused or last.tool_calls):
        return text_only(messages)
    current = max(_turn_starts(messages), default=0)
    return _without_cut_results(text_only(messages[:current]) + messages[current:])


def last_turns(messages: list[Message], count: int) -> list[Message]:
    starts = _turn_starts(messages)
    if len(starts) <= count:
        return messages
    return _without_cut_results(_preamble(messages) + messages[starts[-count] :])


def text_only(messages: list[Message]) -> list[Message]:
    """Of each turn, the user's text and the assistant's last."""
    kept = _preamble(messages)
    answer = None
    has_prompt = any(message.role == "user" for message in kept)
    for message in messages[len(kept) :]:
        if message.is_prompt and (text := _prompt_text(message)):
            kept += [answer] if answer else []
            kept.append(_as_text(message, text))
            answer, has_prompt = None, True
        elif has_prompt and message.role == "assistant" and message.text.strip():
            answer = _as_text(message, message.text)
    return [*kept, answer] if answer else kept


def within_tokens(
    messages: list[Message], budget: int, size: Callable[[Message], int], report: Report
) -> list[Message]:
    """The newest turns that fit; or, of a turn too long by itself, its prompt and its newest rounds."""

    def tokens(some: list[Message]) -> int:
        return sum(map(size, some))

    def earliest_fit(starts: list[int], room: int) -> int | None:
        fit, end = None, len(messages)
        for start in reversed(starts):
            room -= tokens(messages[start:end])
            if room < 0:
                break
            fit = end = start
        return fit

    kept = _preamble(messages)
    first = len(kept)
    turns = _turn_starts(messages)
    start = earliest_fit(sorted({first, *turns}), budget - tokens(kept))
    if start is None:
        if turns:
            first = _next_reply(messages, turns[-1])
            kept += messages[turns[-1] : first]
        rounds = [at for at in range(first, len(messages)) if _opens_round(messages, at)] or [first]
        start = earliest_fit(rounds, budget - tokens(kept))
        if start is None:
            start = rounds[-1]
            report.add("over_budget", "the current prompt and its last round alone exceed context_tokens")
    return _without_cut_results(kept + messages[start:])


def _turn_starts(messages: list[Message]) -> list[int]:
    return [
        index
        for index, message in enumerate(messages)
        if message.role == "user" and message.is_prompt and _has_content(message)
    ]


def _has_content(message: Message) -> bool:
    return any(type(part) is not Text or part.text.strip() for part in message.parts)


def _next_reply(messages: list[Message], start: int) -> int:
    return next((at for at in range(start, len(messages)) if messages[at].role == "assistant"), len(messages))


def _opens_round(messages: list[Message], index: int) -> bool:
    return messages[index].role == "assistant" and (index == 0 or messages[index - 1].role != "assistant")


def _preamble(messages: list[Message]) -> list[Message]:
    for index, message in enumerate(messages):
        if message.role != "system" and not (message.role == "user" and message.synthetic):
            return messages[:index]
    return messages[:]


def _prompt_text(message: Message) -> str:
    if message.text.strip():
        return message.text
    files = [part for part in message.parts if isinstance(part, File)]
    return "\n".join(notices.file_left_out(file, "only text is kept") for file in files)


def _as_text(message: Message, text: str) -> Message:
    unfinished = is_cut(message) or message.paused
    return Message(
        message.role, [Text(text)], message.id, interrupted=unfinished, irregular=message.irregular
    )


def _without_cut_results(messages: list[Message]) -> list[Message]:
    """A result that came after the next prompt leaves with its call."""
    keys = {"", *(part.key for message in messages for part in message.parts if type(part) is ToolCall)}
    results = (part for message in messages for part in message.parts if type(part) is ToolResult)
    if keys.issuperset([result.call_key for result in results]):
        return messages
    kept = []
    for message in messages:
        parts = [
            part
            for part in message.parts
            if type(part) is not ToolResult or part.call_key in keys or part.late
        ]
        if len(parts) == len(message.parts):
            kept.append(message)
        elif parts:
            kept.append(replace(message, parts=parts))
    return kept
