"""Spares a new process from summing again the messages that the last request held.

The checksums of a long request cost more than its rendering. But a rendering depends only on the code, the
options, the stored entries and the repairs made to them. A request is stored with a digest of those, its
recipe. Where a later one begins with messages of the same recipe, their checksums are the stored ones.
"""

import os
from functools import cache
from typing import Any
from zlib import crc32

from turnkeep.history.passes import may_cut
from turnkeep.model.messages import Message
from turnkeep.providers.sent import SentRequest, checksum, parted

_PACKAGES = ("model", "history", "providers")


@cache
def _code() -> int | None:
    """A sum of the source that renders. Unlike a version number, nobody can forget to change it."""
    root, total = os.path.dirname(os.path.dirname(__file__)), None
    for package in _PACKAGES:
        for folder, inner, names in os.walk(os.path.join(root, package)):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                try:
                    with open(os.path.join(folder, name), "rb") as file:
                        total = crc32(file.read(), total or 0)
                except OSError:
                    return None
    return total


class Recipe:
    """For the repaired `messages` of a request. `ingredients` is all else that their rendering rests on."""

    def __init__(self, messages: list[Message], ingredients: list[Any] | None) -> None:
        self._messages = messages
        try:
            self._sum = checksum([_code(), ingredients]) if ingredients and _code() else b""
        except UnicodeEncodeError:
            self._sum = b""

    def of_first(self, count: int) -> bytes:
        """Empty if there is none. An id names one entry of one log, and so all the entries before it."""
        last = self._messages[count - 1].id if count else ""
        return self._sum + checksum(last) if self._sum and last else b""

    def known_sums(self, last: SentRequest | None) -> list[int]:
        """The checksums of the last request, if this one begins with it."""
        messages = self._messages
        if not (last and last.recipe and last.rendered <= len(messages)):
            return []
        count = last.rendered
        is_whole = count == len(messages) or may_cut(messages[count - 1], messages[count])
        return parted(last.messages) if is_whole and last.recipe == self.of_first(count) else []
