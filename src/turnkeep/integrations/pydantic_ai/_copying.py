"""Private copies of messages. Validating one again takes several times as long, and `deepcopy` longer."""

from copy import deepcopy
from dataclasses import is_dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None), datetime})


def copied(value: Any) -> Any:
    kind: Any = type(value)
    if kind is list:
        return [item if type(item) in _IMMUTABLE else copied(item) for item in value]
    if kind is dict:
        return {key: item if type(item) in _IMMUTABLE else copied(item) for key, item in value.items()}
    if not _is_its_dict(kind):
        return deepcopy(value)
    copy = object.__new__(kind)
    fields = copy.__dict__
    fields.update(value.__dict__)
    for name, item in fields.items():
        if type(item) not in _IMMUTABLE:
            fields[name] = copied(item)
    return copy


@lru_cache
def _is_its_dict(kind: Any) -> bool:
    return not any(vars(base).get("__slots__") for base in kind.__mro__) and is_dataclass(kind)
