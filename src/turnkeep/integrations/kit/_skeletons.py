"""A framework's own form of a message, less the content that the neutral message holds already.

So text is stored once, where search and redaction find it, and the framework still gets back what it gave.
A hole is `{"$part": [field, index, coding]}`: the `index`th of the message's values of that field.
"""

import base64
import binascii
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from turnkeep import File, Message, Reasoning, Text, ToolCall, ToolResult

_HOLE = "$part"
_TEXT, _REASONING, _SIGNATURE, _ARGUMENTS, _RESULT, _FILE = range(6)
_AS_IT_IS, _JSON, _BASE64, _URL_SAFE_BASE64, _DATA_URL, _BYTES = range(6)
# Shorter text is not worth a hole, and might equal a label by chance.
_SHORTEST = 16
_GONE = object()


def json_text(value: Any) -> str:
    """What JSON cannot hold becomes its `str`."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True)


def file_from(media_type: str, *, encoded: str | None = None, url: str | None = None) -> File | None:
    """An attachment given in base64 or by URL, a data URL included."""
    if url and url.startswith("data:") and ";base64," in url:
        media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
    if encoded is None:
        return File(media_type, url=url) if url else None
    try:
        return File(media_type, base64.urlsafe_b64decode(encoded))  # it reads both alphabets
    except (binascii.Error, ValueError):
        return None


def hollow(value: Any, messages: Sequence[Message]) -> Any:
    """`value`, which is plain, with a hole for each piece of it that `messages` hold."""
    fields = _fields(messages)
    texts: dict[str | bytes, list[int]] = {}
    containers: list[tuple[Any, list[int]]] = []
    for field, sources in enumerate(fields):
        for index, source in enumerate(sources):
            # Reasoning may be dropped from a message. The count tells that it was.
            hole = [len(sources)] if field in (_REASONING, _SIGNATURE) else []
            for coding, form in _forms(field, source):
                if not isinstance(form, str | bytes):
                    containers.append((form, [field, index, coding]))
                elif len(form) >= _SHORTEST or (form and field in (_REASONING, _SIGNATURE)):
                    texts.setdefault(form, [field, index, coding, *hole])

    def visit(item: Any) -> Any:
        if isinstance(item, str | bytes):
            return {_HOLE: texts[item]} if item in texts else item
        if not isinstance(item, dict | list):
            return item
        for parsed, hole in containers:
            if item == parsed and repr(item) == repr(parsed):
                return {_HOLE: hole}
        if isinstance(item, list):
            return [visit(one) for one in item]
        copy = {key: visit(one) for key, one in item.items()}
        return {_HOLE: copy} if _HOLE in item else copy

    return visit(value)


def fill(skeleton: Any, messages: Sequence[Message]) -> Any:
    """The inverse of `hollow`. A block whose content is no longer stored is left out of its list."""
    fields = _fields(messages)

    def visit(item: Any) -> Any:
        if type(item) is list:
            return [filled for one in item if (filled := visit(one)) is not _GONE]
        if type(item) is not dict:
            return item
        if _HOLE in item:
            item = item[_HOLE]
            if type(item) is list:
                return _content(fields, *item)
        copy = {key: visit(one) if type(one) in (dict, list) else one for key, one in item.items()}
        if _GONE not in copy.values():
            return copy
        is_block = "type" in copy or "part_kind" in copy
        kept = {key: one for key, one in copy.items() if one is not _GONE}
        return _GONE if is_block and item is not skeleton else kept

    return visit(skeleton)


def _fields(messages: Sequence[Message]) -> list[list[Any]]:
    fields: list[list[Any]] = [[] for _ in range(_FILE + 1)]
    for message in messages:
        for outer in message.parts:
            inner = outer.content if isinstance(outer, ToolResult) else None
            for part in inner if isinstance(inner, list) else [outer]:
                if isinstance(part, Text):
                    fields[_TEXT].append(part.text)
                elif isinstance(part, Reasoning):
                    fields[_REASONING].append(part.text)
                    fields[_SIGNATURE].append(part.signature or "")
                elif isinstance(part, ToolCall):
                    fields[_ARGUMENTS].append(part.raw_arguments)
                elif isinstance(part, ToolResult):
                    fields[_RESULT].append(part.content)
                elif isinstance(part, File):
                    fields[_FILE].append(part)
    return fields


def _forms(field: int, source: Any) -> Iterator[tuple[int, Any]]:
    if field == _FILE:
        if source.data:
            yield from (
                (coding, _encoded(source, coding))
                for coding in (_BASE64, _URL_SAFE_BASE64, _DATA_URL, _BYTES)
            )
        return
    yield _AS_IT_IS, source
    if field in (_ARGUMENTS, _RESULT) and len(source) >= _SHORTEST and source.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            yield _JSON, json.loads(source)


def _content(fields: list[list[Any]], field: int, index: int, coding: int, count: int | None = None) -> Any:
    sources = fields[field]
    if index >= len(sources) or count not in (None, len(sources)):
        return _GONE
    source = sources[index]
    if field == _FILE:
        return _encoded(source, coding) if source.data else _GONE
    if coding == _JSON:
        try:
            return json.loads(source)
        except ValueError:  # a redaction cut across the JSON
            return {} if field == _ARGUMENTS else source
    return source


def _encoded(file: File, coding: int) -> str | bytes:
    if coding == _BYTES:
        return file.data or b""
    encode = base64.urlsafe_b64encode if coding == _URL_SAFE_BASE64 else base64.b64encode
    text = encode(file.data or b"").decode()
    return f"data:{file.media_type};base64,{text}" if coding == _DATA_URL else text
