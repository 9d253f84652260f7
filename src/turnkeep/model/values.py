"""JSON values that survive exactly: lone surrogates, NaN, big integers and key order included."""

import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

import msgspec

from turnkeep.model.errors import InvalidInput, LimitExceeded
from turnkeep.model.limits import MAX_NESTING

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_decode = msgspec.json.Decoder().decode
_FLAT = frozenset({str, int, bool, type(None)})
_encode_quickly = msgspec.json.Encoder().encode
_encode_exactly = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def plain(value: Any, depth: int = 0) -> Any:
    """A private copy of `value` made of dicts, lists and scalars. SDK objects are unwrapped."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if depth >= MAX_NESTING:
        raise LimitExceeded(f"a value is nested over {MAX_NESTING} levels deep, or holds itself; flatten it")
    depth += 1
    if kind is dict or isinstance(value, Mapping):
        copy = {}
        for key, item in value.items():
            if type(key) is not str:
                if not isinstance(key, str):
                    raise InvalidInput(f"an object has the key {key!r:.60}; use string keys")
                key = plain(key)
            copy[key] = item if type(item) in _SCALARS else plain(item, depth)
        return copy
    if isinstance(value, list | tuple):
        return [plain(item, depth) for item in value]
    if isinstance(value, Enum):
        return plain(value.value, depth)
    if hasattr(value, "model_dump"):
        return plain(value.model_dump(exclude_unset=True, by_alias=True, warnings=False), depth)
    for scalar in (str, int, float):
        if isinstance(value, scalar):
            return scalar(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise InvalidInput(f"a {kind.__name__} cannot be stored; give dicts, lists, strings and numbers")


def to_json(value: Any) -> str:
    """Compact JSON text of a `plain` value. Unlike strict JSON, it keeps NaN and lone surrogates."""
    # The usual arguments of a tool. msgspec writes these alike, but not floats.
    if type(value) is dict and _FLAT.issuperset(map(type, value.values())):
        try:
            return _encode_quickly(value).decode()
        except (TypeError, ValueError):
            pass
    try:
        return _encode_exactly(value)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a value is not JSON ({error}); convert it to text first") from error


def from_json(text: str | bytes) -> Any:
    """The inverse of `to_json`. Raises `ValueError` for text that is not JSON."""
    try:
        try:
            return _decode(text)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(text)
    except RecursionError:
        raise LimitExceeded(f"JSON text is nested over {MAX_NESTING} levels deep; flatten it") from None


def printable(text: str) -> str:
    """`text` with each lone surrogate replaced by U+FFFD, so that it encodes as UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
