"""What the parsers share: checked access to fields, and media in its encodings.

A parser keeps a provider's own form as a skeleton: the original object with the values that the neutral
fields hold blanked out. Filling them in again restores key order and unknown fields.
"""

from binascii import Error as NotBase64
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from typing import Any, TypeVar

from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import File, Part, Role, ToolResult
from turnkeep.model.values import to_json

Json = dict[str, Any]
T = TypeVar("T")

_KINDS = {str: "a string", dict: "an object", list: "a list", bytes: "bytes", int: "an integer"}
_URL_SAFE = str.maketrans("-_", "+/")


class Malformed(Exception):
    """A field has the wrong shape. `field` grows into a path as the error travels up."""

    def __init__(self, field: str, expected: str, value: Any) -> None:
        self.field = field
        self.problem = f"must be {expected}, " + ("but is missing" if value is None else f"not {value!r:.60}")

    def under(self, parent: str) -> "Malformed":
        self.field = f"{parent}.{self.field}" if self.field else parent
        return self


def need(source: Json, key: str, kind: type[T], parent: str = "") -> T:
    value = source.get(key)
    if type(value) is not kind:
        raise Malformed(f"{parent}.{key}" if parent else key, _KINDS[kind], value)
    return value


def optional(source: Json, key: str, kind: type[T], parent: str = "") -> T | None:
    return None if source.get(key) is None else need(source, key, kind, parent)


def one_of(source: Json, key: str, allowed: tuple[str, ...]) -> str:
    value = source.get(key)
    if value not in allowed:
        raise Malformed(key, f"one of {', '.join(allowed)}", value)
    return str(value)


def each(values: Any, field: str, parse: Callable[[Json], T], expected: str = "a list") -> list[T]:
    if type(values) is not list:
        raise Malformed(field, expected, values)
    parsed: list[T] = []
    try:
        for value in values:
            if type(value) is not dict:
                raise Malformed("", "an object", value)
            parsed.append(parse(value))
    except Malformed as error:
        raise error.under(f"{field}[{len(parsed)}]") from None
    return parsed


def json_text(value: Any, field: str) -> str:
    try:
        return to_json(value)
    except InvalidInput:
        raise Malformed(field, "JSON", value) from None


def user_role(parts: list[Part]) -> Role:
    """The neutral role of a user message: "tool" if it holds nothing but results."""
    for part in parts:
        if type(part) is not ToolResult:
            return "user"
    return "tool" if parts else "user"


def count(source: Any, *path: str) -> int:
    """A token count from a usage object, which hosts fill in unevenly."""
    for key in path:
        source = source.get(key) if type(source) is dict else None
    if type(source) is not int and source:  # a tool that rewrote the JSON may have made it 12.0 or "12"
        digits = str(source).removesuffix(".0") if type(source) in (float, str) else ""
        source = int(digits) if digits.isdecimal() and len(digits) < 20 else 0
    return source if type(source) is int and 0 <= source < 2**62 else 0


def label(source: Json, key: str) -> str:
    """A descriptive field, such as a model's name: not worth refusing a reply for."""
    value = source.get(key)
    return value if type(value) is str else ""


def tier(name: Any) -> str:
    """A service tier in one spelling for all providers. The ordinary one is ""."""
    word = name.lower().removeprefix("on_demand").strip("_") if type(name) is str else ""
    is_ordinary = word in ("standard", "default", "auto") or word.endswith("unspecified")
    return "" if is_ordinary else word.removesuffix("_throughput")[:64]


def to_base64(data: bytes | None) -> str:
    return b2a_base64(data or b"", newline=False).decode("ascii")


def from_base64(text: str) -> tuple[bytes | None, str]:
    """The bytes, and what the skeleton must keep: nothing, unless encoding them would give another text."""
    try:
        data = a2b_base64((text.translate(_URL_SAFE) if "-" in text or "_" in text else text) + "==")
    except (NotBase64, ValueError):
        return None, text
    return data, "" if to_base64(data) == text else text


def binary(source: Json, key: str, parent: str = "") -> tuple[bytes | None, bytes | str]:
    """A field that holds bytes or base64, and what the skeleton keeps: a blank of the same type."""
    value = source.get(key)
    return (value, b"") if type(value) is bytes else from_base64(need(source, key, str, parent))


def held_elsewhere(name: str) -> str:
    """What stands in for a file that only one provider can fetch."""
    return f"[Attachment {name or 'file'} is not shown: another provider holds it.]"


def file_at(url: str, guess: str) -> tuple[File, str]:
    """The file that a URL names or holds, and what the skeleton must keep of the URL."""
    header, separator, payload = url.partition(";base64,")
    if not (separator and header.startswith("data:")):
        return File(guess, url=url), ""
    data, kept = from_base64(payload)
    return File(header.removeprefix("data:"), data), kept and url


def url_of(file: File) -> str:
    if file.data is None and file.url is not None:
        return file.url
    return f"data:{file.media_type};base64,{to_base64(file.data)}"
