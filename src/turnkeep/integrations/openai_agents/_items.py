"""Responses items in and out of a session."""

from collections.abc import Sequence
from typing import Any

from agents import SessionSettings

import turnkeep
from turnkeep import InvalidInput, LimitExceeded, Message, Opaque, SessionLog
from turnkeep.integrations._stores import until_unchanged

NAME = "openai-agents"
FORMAT = "openai-responses"

Item = Any


def add(log: SessionLog, items: Sequence[Item], **options: Any) -> list[Message]:
    try:
        return log.write(items, FORMAT, **options)[0]
    except LimitExceeded:
        raise
    except InvalidInput:
        if not isinstance(items, list | tuple):
            raise
        return log.write([_parsed(item) for item in items], **options)[0]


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
            add(log, items[:-1], replacing=context[-1].id, expect=version)
            if items:
                return items[-1]

    return until_unchanged(attempt)
