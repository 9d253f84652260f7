"""Entries and stored values as strict JSON, and back, with nothing lost.

A struct, or a value that JSON lacks, is an object whose key "$" names its type. Fields at their default
are left out. New entry types and fields are carried with no change here.
"""

import base64
import math
from functools import cache
from typing import Any, get_args

import msgspec

from turnkeep.model.entries import Entry
from turnkeep.model.messages import Decision, Origin, Part, Usage
from turnkeep.model.values import printable

FORMAT, VERSION = "turnkeep", 1

_STRUCTS = {kind.__name__: kind for kind in (*get_args(Entry), *get_args(Part), Decision, Origin, Usage)}
_fields = cache(msgspec.structs.fields)


def to_document(value: Any) -> Any:
    if isinstance(value, str):
        if printable(value) == value:
            return value
        return {"$": "text", "base64": _base64(value.encode("utf-8", "surrogatepass"))}
    if isinstance(value, list | tuple):
        return [to_document(item) for item in value]
    if isinstance(value, dict):
        if all(isinstance(key, str) and key != "$" and printable(key) == key for key in value):
            return {key: to_document(item) for key, item in value.items()}
        return {"$": "object", "pairs": to_document(list(value.items()))}
    if isinstance(value, msgspec.Struct):
        fields = {
            field.name: to_document(item)
            for field in _fields(type(value))
            if (item := getattr(value, field.name)) != field.default
        }
        return {"$": type(value).__name__, **fields}
    if isinstance(value, bytes):
        return {"$": "bytes", "base64": _base64(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": str(value)}
    if isinstance(value, int) and abs(value) >= 2**53:
        return {"$": "integer", "hex": hex(value)}
    return value


def from_document(value: Any) -> Any:
    """The inverse of `to_document`. The types of a struct's fields are not checked."""
    if isinstance(value, list):
        return [from_document(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: from_document(item) for key, item in value.items() if key != "$"}
    match value.get("$"):
        case None:
            return fields
        case "text":
            return base64.b64decode(fields["base64"], validate=True).decode("utf-8", "surrogatepass")
        case "bytes":
            return base64.b64decode(fields["base64"], validate=True)
        case "object":
            return dict(fields["pairs"])
        case "float":
            return float(fields["value"])
        case "integer":
            return int(fields["hex"], 16)
        case name if name in _STRUCTS:
            return _STRUCTS[name](**fields)
    raise ValueError(f"the type {value['$']!r:.40} is unknown to this release")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
