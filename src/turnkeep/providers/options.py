"""The options of `history()`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import msgspec

from turnkeep.history.quirks import Quirks
from turnkeep.history.windows import RestorePolicy
from turnkeep.model.errors import InvalidInput


class HistoryOptions(TypedDict, total=False):
    """None always means "not given"."""

    model: str | None
    system: Any
    tools: Sequence[Any] | None
    turns: int | None
    context_tokens: int | None
    text_only: bool | None
    harness: bool | None
    count_tokens: Callable[[str], int] | None
    restore: RestorePolicy | None
    scope: str | None
    quirks: Mapping[str, Any] | None


def _is_positive(value: Any) -> bool:
    return type(value) is int and value > 0


_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "model": (lambda value: isinstance(value, str), "a string"),
    "system": (lambda value: True, ""),
    "tools": (lambda value: isinstance(value, list | tuple | dict), "a list of tool definitions"),
    "turns": (_is_positive, "a positive integer"),
    "context_tokens": (_is_positive, "a positive integer"),
    "text_only": (lambda value: type(value) is bool, "True or False"),
    "harness": (lambda value: type(value) is bool, "True or False"),
    "count_tokens": (callable, "a function from text to its number of tokens"),
    "restore": (lambda value: isinstance(value, RestorePolicy), "a RestorePolicy"),
    "scope": (lambda value: isinstance(value, str), "a string"),
    "quirks": (lambda value: isinstance(value, Mapping), "a dict"),
}


def check_options(options: HistoryOptions) -> None:
    for name, value in options.items():
        if name not in _CHECKS:
            raise InvalidInput(f"unknown history option {name!r}; the options are {', '.join(_CHECKS)}")
        is_valid, expected = _CHECKS[name]
        if value is not None and not is_valid(value):
            raise InvalidInput(f"{name} must be {expected}, not {value!r:.60}")


def overridden(quirks: Quirks, changes: Mapping[str, Any] | None) -> Quirks:
    if not changes:
        return quirks
    fields = msgspec.structs.asdict(quirks)
    for name in changes:
        if name not in fields:
            raise InvalidInput(f"unknown quirk {name!r:.60}; the quirks are {', '.join(fields)}")
    try:
        quirks = msgspec.convert({**fields, **changes}, Quirks)
        re.compile(quirks.id_pattern)
        re.compile(quirks.name_pattern)
    except (msgspec.ValidationError, re.error) as error:
        raise InvalidInput(f"a quirk has a wrong value: {error}") from None
    return quirks
