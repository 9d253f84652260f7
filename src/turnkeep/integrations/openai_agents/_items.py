"""Responses items in and out of a session."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from agents import SessionSettings

import turnkeep
from turnkeep import InvalidInput, LimitExceeded, Message, Opaque, SessionLog, Usage
from turnkeep.integrations.kit._stores import until_unchanged

NAME = "openai-agents"
FORMAT = "openai-responses"

Item = Any
T = TypeVar("T")


def add(write: Callable[..., T], items: Sequence[Item], tokens: Usage | None = None, **options: Any) -> T:
    """`tokens` go on the last item of a reply."""
    if tokens is None:
        try:
            return write(items, FORMAT, **options)
        except LimitExceeded:
            raise
        except InvalidInput:
            if not isinstance(items, list | tuple):
                raise
    messages = [_parsed(item) for item in items]
    for reply in [message for message in messages if message.role == "assistant"][-1:]:
        reply.usage = tokens
    return write(messages, **options)


def identity(item: Item) -> tuple[str, str] | None:
    """The type and the call id of a call or an output."""
    kind, id = (item.get("type"), item.get("call_id")) if isinstance(item, dict) else (None, None)
    return (kind, id) if isinstance(kind, str) and isinstance(id, str) else None


def answered(items: Sequence[Item]) -> set[str]:
    return {found[1] for item in items if (found := identity(item)) and found[0].endswith("_output")}


def unanswered(items: Sequence[Item]) -> set[str]:
    return {
        found[1] for item in items if (found := identity(item)) and found[0].endswith("_call")
    } - answered(items)


def is_from_user(item: Item) -> bool:
    return isinstance(item, dict) and item.get("role") == "user"


def _parsed(item: Item) -> Message:
    """An item that makes no sense as a Responses item is kept whole."""
    try:
        return turnkeep.parse([item], FORMAT)[0]
    except InvalidInput:
        if not isinstance(item, dict):
            raise
        return Message("user", [Opaque({"item": item})], format=FORMAT, synthetic=True)


def limit_of(limit: int | None, settings: SessionSettings | None) -> int | None:
    """A negative limit is none, as in the SDK's own sessions. So is one that no session can reach."""
    if limit is None and settings is not None:
        limit = settings.limit
    return limit if limit is not None and 0 <= limit < 2**32 else None


def newest(items: list[Item], limit: int | None) -> list[Item]:
    return items if limit is None else items[max(len(items) - limit, 0) :]


def pop(log: SessionLog) -> Item | None:
    """A reply that was recorded whole, outside this SDK, can be several items. Only the last one goes."""

    def attempt() -> Item | None:
        while True:
            version, context, items = log.version(), log.context(), log.items(FORMAT, last=1)
            if not context:
                return None
            add(log.write, items[:-1], replacing=context[-1].id, expect=version)
            if items:
                return items[-1]

    return until_unchanged(attempt)
