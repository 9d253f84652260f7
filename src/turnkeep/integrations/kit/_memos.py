"""What an adapter has decoded of entries that never change, kept from turn to turn."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec

from turnkeep import Message

# How many sessions an adapter keeps loaded between calls.
RECENT_SESSIONS = 32


class Memo:
    """A log gives the same `Message` objects until it reads the session anew, as it does after a redaction.

    So what was decoded is good for as long as the context starts with the very same object.
    """

    def __init__(self) -> None:
        self._kept: tuple[Message | None, dict[Any, Any]] = None, {}

    def beside(self, context: list[Message]) -> dict[Any, Any]:
        """A dict to keep values in. Read the context first, and the entries after it."""
        first, values = self._kept
        if not context or context[0] is not first:
            self._kept = _, values = context[0] if context else None, {}
        return values


def recent_memos() -> Callable[..., Memo]:
    """A function that gives the memo of whatever its arguments name."""
    return functools.lru_cache(RECENT_SESSIONS)(lambda *_: Memo())


def copy_of(plain: Any) -> Any:
    """Many times faster than `copy.deepcopy`."""
    return msgspec.to_builtins(plain, builtin_types=(bytes,))
