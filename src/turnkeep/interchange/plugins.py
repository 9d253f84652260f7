"""Importers and exporters that other packages register, as entry points."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from msgspec import Struct

from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message


class ImportedSession(Struct, frozen=True):
    """What a registered importer yields: one whole conversation, oldest message first."""

    id: str
    messages: Sequence[Message]
    title: str | None = None
    directory: str | None = None


@cache
def registered(kind: str) -> dict[str, Callable[[], Any]]:
    """What loads each of the "importers" or "exporters", by name."""
    from importlib.metadata import entry_points  # slow to load

    return {point.name: point.load for point in entry_points(group=f"turnkeep.{kind}")}


def failure(kind: str, name: str, error: Exception) -> InvalidInput:
    cause = f"{type(error).__name__}: {error!s:.300}"
    return InvalidInput(f"the registered {kind} {name!r} failed ({cause}); update or remove its package")
