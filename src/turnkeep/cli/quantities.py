"""Ages, moments and sizes on the command line."""

import re
from datetime import datetime, timedelta
from typing import Any

import click

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def _age(text: str) -> timedelta | None:
    if text == "0":
        return timedelta(0)
    # "m" could be minutes or months, and a prune must not guess.
    match = re.fullmatch(r"(\d{1,5}) ?(s|min|h|d|w|y)", text)
    return timedelta(seconds=int(match[1]) * _SECONDS[match[2]]) if match else None


class _Age(click.ParamType[timedelta]):
    name = "age"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        if (age := _age(value)) is None:
            self.fail(f"{value!r} is no age; write it like 30d, with s, min, h, d, w or y", param, ctx)
        return age


class _Moment(click.ParamType[datetime]):
    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return datetime.fromisoformat(value) if (age := _age(value)) is None else datetime.now() - age
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is neither a date such as 2026-03-01 nor an age such as 7d", param, ctx)


class _Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        # A bare number is more likely a slip than a wish to keep so few bytes.
        if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?=[a-z])([kmgt]?)b?", value.lower())):
            self.fail(f"{value!r} is no size; write it like 500MB or 2GB", param, ctx)
        return int(float(match[1]) * _BYTES[match[2]])


AGE, MOMENT, SIZE = _Age(), _Moment(), _Size()


def size_in_words(count: int) -> str:
    for unit in "tgmk":
        if count >= _BYTES[unit]:
            return f"{count / _BYTES[unit]:.1f} {unit.upper()}B"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
