"""Values that strict JSON can carry: no lone surrogates, no NaN and no infinity."""

import math
from typing import Any

from msgspec import MsgspecError, Struct, json
from msgspec.structs import astuple

from turnkeep.history.repairs import Report
from turnkeep.model.limits import MAX_NESTING
from turnkeep.model.messages import Message
from turnkeep.model.values import printable, to_json

_PROBLEMS = {
    "lone_surrogate": "replaced half a Unicode character with U+FFFD",
    "non_finite_number": "turned NaN or infinity into a string",
}


def cleaned(value: Any, report: Report, message: Message | None = None) -> Any:
    """A deep copy of `value`, which may hold structs, with each kind of change reported once."""
    found: set[str] = set()
    copy = _copy(value, found)
    for rule in sorted(found):
        report.add(rule, _PROBLEMS[rule], message)
    return copy


def is_strict_json(value: Any) -> bool:
    """True only if `value` is plain and has nothing to clean. It takes a tenth of the time of cleaning."""
    try:
        text = json.encode(value)
        return text.count(b"{") + text.count(b"[") < MAX_NESTING and json.decode(text) == value
    except (MsgspecError, TypeError, ValueError, RecursionError):
        return False


def _copy(value: Any, found: set[str]) -> Any:
    kind = type(value)
    if kind is str:
        text = printable(value)
        if text != value:
            found.add("lone_surrogate")
        return text
    if kind is dict:
        return {_copy(key, found): _copy(item, found) for key, item in value.items()}
    if kind is list:
        return [_copy(item, found) for item in value]
    if kind is float and not math.isfinite(value):
        found.add("non_finite_number")
        return to_json(value)
    if isinstance(value, Struct):
        return kind(*[_copy(field, found) for field in astuple(value)])
    return value
