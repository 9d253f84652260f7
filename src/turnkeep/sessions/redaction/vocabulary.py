"""The words that hold stored values together. They give nothing away, and editing one breaks the value."""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec

is_field_name = re.compile(r"[a-z][A-Za-z_.]{0,31}").fullmatch
_is_message_id = re.compile(r"\d{1,9}-[0-9a-f]{12}(-\d+)?").fullmatch


def is_structural(text: str) -> bool:
    """Whether this is a message id, a call key, or a fixed choice of some stored type, such as "pending"."""
    return bool(_is_message_id(text)) or (len(text) < 32 and text in _choices())


@cache
def _choices() -> frozenset[str]:
    sessions = importlib.import_module("turnkeep.sessions")
    for module in pkgutil.walk_packages(sessions.__path__, "turnkeep.sessions."):
        importlib.import_module(module.name)
    structs = [struct for struct in _subclasses(msgspec.Struct) if struct.__module__.startswith("turnkeep.")]
    tags = [struct.__struct_config__.tag for struct in structs]
    hints = [hint for struct in structs for hint in struct.__annotations__.values()]
    return frozenset(choice for choice in [*tags, *_literals(hints)] if isinstance(choice, str))


def _subclasses(parent: type[msgspec.Struct]) -> Iterator[type[msgspec.Struct]]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)


def _literals(hints: Any) -> Iterator[object]:
    for hint in hints:
        yield from get_args(hint) if get_origin(hint) is Literal else _literals(get_args(hint))
