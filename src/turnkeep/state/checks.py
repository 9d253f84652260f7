"""Checks on the values that callers hand to the state objects."""

import ntpath
import os
import posixpath
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import msgspec

from turnkeep.model.errors import InvalidInput, LimitExceeded
from turnkeep.model.values import plain

T = TypeVar("T")
Directory = str | os.PathLike[str]

_MAX_COUNT = 2**53


def normal_directory(directory: Directory) -> str:
    try:
        path = os.fsdecode(directory)
        if not is_foreign(path):
            return os.path.realpath(os.path.expanduser(path))
        return posixpath.normpath(path) if os.name == "nt" else path[0].upper() + ntpath.normpath(path)[1:]
    except (TypeError, ValueError, OSError) as error:
        raise InvalidInput(f"{directory!r:.80} cannot serve as a directory: {error}") from error


def is_foreign(path: str) -> bool:
    """Whether this is an absolute path of another operating system, as an imported session may have."""
    if os.name == "nt":
        return path.startswith("/") and not path.startswith("//") and not os.path.exists(path)
    return path.startswith("\\\\") or (path[:1].isalpha() and path[1:3] in (":\\", ":/"))


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it. Both are absolute and normal."""
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def of_type(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise InvalidInput(f"{what} must be a {kind.__name__}, not {value!r:.60}")
    return value


def one_of(value: T, allowed: Collection[str], what: str) -> T:
    if not isinstance(value, str) or value not in allowed:
        raise InvalidInput(f"{what} is one of {', '.join(map(repr, allowed))}, not {value!r:.40}")
    return value


def only_known(given: Iterable[str], allowed: Collection[str], what: str) -> None:
    for name in given:
        one_of(name, sorted(allowed), what)


def count(value: object, what: str, least: int = 0) -> int:
    if type(value) is not int or not least <= value <= _MAX_COUNT:
        raise InvalidInput(f"{what} must be a whole number of {least} or more, not {value!r:.40}")
    return value


def seconds(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 10**9:
        raise InvalidInput(f"{what} must be a number of seconds, 0 or more, not {value!r:.40}")
    return value


def timeout(value: float, name: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 10**6:
        raise InvalidInput(f"{name} must be a number of seconds from 0 to a million, not {value!r:.40}")
    return value


def storable(value: object) -> Any:
    """A private copy in plain values. Dataclasses, structs, Pydantic models and times are taken apart."""
    try:
        return plain(msgspec.to_builtins(value, builtin_types=(bytes, bytearray), enc_hook=_taken_apart))
    except RecursionError:
        raise LimitExceeded("a value is nested too deeply, or holds itself; flatten it") from None
    except TypeError as error:
        raise InvalidInput(f"this value cannot be stored ({error}); give plain JSON values") from None


def _taken_apart(value: Any) -> Any:
    return value.model_dump(by_alias=True) if hasattr(value, "model_dump") else plain(value)


def as_type(value: Any, kind: Any, what: str) -> Any:
    """The inverse of `storable`."""
    try:
        return value if kind is Any else msgspec.convert(value, kind, dec_hook=_put_together)
    except (msgspec.ValidationError, TypeError) as error:
        raise InvalidInput(f"{what} does not fit its type: {error}", code="wrong_type") from None


def _put_together(kind: Any, value: Any) -> Any:
    return kind.model_validate(value) if hasattr(kind, "model_validate") else value
