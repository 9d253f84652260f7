"""Gets what can be had out of JSON text that does not parse."""

import json
import re
from collections.abc import Callable, Set
from functools import cached_property
from typing import IO, Any

from turnkeep.model.charsets import encoding_of, is_utf8

Complain = Callable[[str], None]

_raw_decode = json.JSONDecoder(strict=False).raw_decode
_RECORD_START = re.compile(r'\{\s*"')
_SEPARATORS = re.compile(r"[\s,\ufeff\x1e]*")
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|["{}\[\],]', re.DOTALL)
_TRAILING_COMMA = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"?)|,(?=\s*[\]}])', re.DOTALL)
_WHOLE_STRING = re.compile(rb'"([^"]*+)(?="\s*[,}\]]|(?<=\\)")')
_MAX_ATTEMPTS = 200
_SAMPLE_BYTES = 2**13


class Decoder:
    """Reads what is not UTF-8 in one file. A line says too little, so the file's first strings decide."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._announced = file, False

    def text(self, data: bytes, complain: Complain) -> str:
        if is_utf8(data):
            return data.decode("utf-8", "surrogatepass")
        if self._encoding == "utf-8":
            complain("bytes that are not UTF-8 were replaced with U+FFFD")
        elif not self._announced:
            complain(f"it is not UTF-8, and was read as {self._encoding}; check its letters")
            self._announced = True
        return data.decode(self._encoding, "replace")

    @cached_property
    def _encoding(self) -> str:
        position, sample = self._file.tell(), b""
        self._file.seek(0)
        # Only whole strings: one that was torn inside a character is no sign of another encoding.
        while len(sample) < _SAMPLE_BYTES and (piece := self._file.readline(2**20)):
            sample += b"".join(text + b"\n" for text in _WHOLE_STRING.findall(piece) if not text.isascii())
        self._file.seek(position)
        return encoding_of(sample)


def records_in_line(line: bytes, usual_keys: Set[str], decoder: Decoder, complain: Complain) -> list[Any]:
    """The whole records in a damaged line. `usual_keys` are keys that the file's records have."""
    if b"\0" in line:
        complain(f"a run of {line.count(0):,} NUL bytes stands where data was lost")
    records: list[Any] = []
    for piece in re.split(rb"\0+", line):
        text = decoder.text(piece, complain).strip()
        values, at = leading_values(text)
        if at < len(text):
            values, at = leading_values(text := without_trailing_commas(text, complain))
        records += values
        if at == len(text):
            continue
        if found := _trailing_records(text, at, usual_keys):
            complain(f"a torn record of {found[0] - at:,} characters was left out; the one after it was kept")
            records += found[1]
        else:
            complain(f"{len(text) - at:,} characters are not a whole JSON record and were left out")
    return records


def without_trailing_commas(text: str, complain: Complain) -> str:
    """`text` without them, if nothing else is wrong with it. Editing by hand leaves these."""
    mended = _TRAILING_COMMA.sub(lambda match: match[1] or " ", text)
    if mended == text or leading_values(mended)[1] < len(mended):
        return text
    complain("a comma ahead of a closing bracket is not JSON, and was ignored")
    return mended


def leading_values(text: str, at: int = 0) -> tuple[list[Any], int]:
    """The objects and arrays that follow one another from `at`, and where they stop."""
    values: list[Any] = []
    while True:
        if gap := _SEPARATORS.match(text, at):
            at = gap.end()
        if not text.startswith(("{", "["), at):
            return values, at
        try:
            value, at = _raw_decode(text, at)
        except (ValueError, RecursionError):
            return values, at
        values.append(value)


def readable_start(text: str, at: int) -> tuple[Any, int, str]:
    """The value at `at` up to its last whole array element (or None), where it breaks, and why."""
    try:
        _raw_decode(text, at)
    except json.JSONDecodeError as error:
        broken_at, reason = error.pos, error.msg.removesuffix(" at").removesuffix(" starting")
    except RecursionError:
        return None, at, "nested too deeply"
    except ValueError as error:
        return None, at, str(error)
    else:
        return None, at, "not an object or array"
    closers: list[str] = []
    cut, closing = at, ""
    for token in _TOKEN.finditer(text, at, broken_at):
        mark = token[0]
        if mark == '"':
            break
        if mark in "{[":
            closers.append("}" if mark == "{" else "]")
        elif mark in "}]" and closers:
            closers.pop()
            if closers[-1:] == ["]"]:
                cut, closing = token.end(), "".join(reversed(closers))
    values, _ = leading_values(text[at:cut] + closing)
    return values[0] if values else None, broken_at, reason


def _trailing_records(text: str, start: int, usual_keys: Set[str]) -> tuple[int, list[Any]] | None:
    """Whole records that run to the end of `text`, and where they begin."""
    at, failures = start + 1, 0
    while failures < _MAX_ATTEMPTS and (match := _RECORD_START.search(text, at)):
        values, end = leading_values(text, match.start())
        if not values:
            failures += 1
        elif end == len(text) and isinstance(values[0], dict):
            # A line torn just after a nested object ends in a whole value too.
            may_be_nested = text[: match.start()].rstrip()[-1:] in ":,["
            if not may_be_nested or len(usual_keys & values[0].keys()) >= min(3, max(2, len(values[0]))):
                return match.start(), values
        at = end if len(values) == 1 else match.start() + 1
    return None
