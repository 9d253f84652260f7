"""Reads a file as a stream of JSON values, whether it holds one on each line or one in all."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import msgspec

from turnkeep.interchange.reading import salvage
from turnkeep.interchange.reading.lazy import LazyArray
from turnkeep.model import limits
from turnkeep.model.errors import LimitExceeded
from turnkeep.model.values import from_json

Record = tuple[int, Any]  # the line on which a value starts, and the value
Report = Callable[[int | str, str], None]

_decode = msgspec.json.Decoder().decode
_LAZY_BYTES = 16 * 2**20
_PROBE_BYTES = 2**16
_RECORD_LINE = re.compile(rb'^\0*\{ ?"', re.MULTILINE)
_DOCUMENT_START = re.compile(r'^[ \t\ufeff]*(?:\{\s*"|\[\s*[{\[])', re.MULTILINE)


def read_records(file: IO[bytes], report: Report) -> Iterator[Record]:
    start = len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0
    file.seek(start)
    head = file.read(_PROBE_BYTES)
    if head.strip(b"\0 \t\r\n") and b"{" not in head and b"[" not in head:
        report("", "it is not JSON")
        return iter(())
    file.seek(start)
    by_line = _has_a_value_per_line(file)
    file.seek(start)
    return _lines(file, report) if by_line else _documents(file, report)


def _has_a_value_per_line(file: IO[bytes]) -> bool:
    opening = ending = b""
    while piece := file.readline(_PROBE_BYTES):
        opening, ending = opening or piece.strip(), piece.strip()[-1:] or ending
        if opening and piece.endswith(b"\n"):
            break
    following = file.read(_PROBE_BYTES)
    if opening == b"{" or (opening.startswith(b"[") and ending != b"]"):
        return False
    if opening.startswith((b"{", b"[")) and ending in (b"}", b"]"):
        return bool(following.strip())
    return bool(_RECORD_LINE.search(following))  # the first line is torn, or is no JSON


def _lines(file: IO[bytes], report: Report) -> Iterator[Record]:
    limit = limits.MAX_MESSAGE_BYTES
    usual_keys: set[str] = set()
    decoder = salvage.Decoder(file)
    # Only LF ends a line: U+2028 and its kin are legal inside JSON strings.
    for number, line in enumerate(iter(partial(file.readline, limit), b""), 1):
        if len(line) == limit and not line.endswith(b"\n"):
            report(number, f"the line is over {limit // 2**20} MiB long and was left out")
            while line and not line.endswith(b"\n"):
                line = file.readline(2**20)
            continue
        try:
            value = _decode(line)
        except (ValueError, RecursionError):
            for value in salvage.records_in_line(line, usual_keys, decoder, partial(report, number)):
                yield number, value
        else:
            if number < 50 and type(value) is dict:
                usual_keys.update(value)
            yield number, value


def _documents(file: IO[bytes], report: Report) -> Iterator[Record]:
    data = file.read()
    try:
        value = _lazily(data) if len(data) > _LAZY_BYTES else _decode(data)
    except (ValueError, RecursionError, LimitExceeded):
        pass
    else:
        del data
        yield 1, value
        return
    text = salvage.Decoder(file).text(data, partial(report, 1))
    del data
    text = salvage.without_trailing_commas(text, partial(report, ""))
    at, line = 0, 1
    while text[at:].strip():
        match = _DOCUMENT_START.search(text, at)
        start = match.start() if match else len(text)
        if stray := text[at:start].strip():
            report(line, f"{len(stray):,} characters that are not JSON were left out")
        line += text.count("\n", at, start)
        values, at = salvage.leading_values(text, start)
        for value in values:
            yield line, value
        line += text.count("\n", start, at)
        if text.startswith(("{", "["), at):
            value, broken_at, reason = salvage.readable_start(text, at)
            report(
                line + text.count("\n", at, broken_at),
                f"the JSON breaks off ({reason}); the element it was in and all after it were left out",
            )
            if value is not None:
                yield line, value
            return


def _lazily(data: bytes) -> Any:
    def lazy(raw: msgspec.Raw) -> Any:
        if len(raw) > 2**20 and memoryview(raw)[0] == ord("["):
            return LazyArray.of(msgspec.json.decode(raw, type=list[msgspec.Raw]))
        return from_json(bytes(raw))

    top = msgspec.json.decode(data, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    return LazyArray.of(top) if isinstance(top, list) else {key: lazy(raw) for key, raw in top.items()}
