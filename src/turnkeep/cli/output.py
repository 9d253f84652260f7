"""Prints stored text without letting it drive the terminal."""

import json
import re
from datetime import datetime
from typing import Any

import click
import msgspec

from turnkeep.model.values import printable

_CONTROLS = re.compile(
    r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)"  # titles, links, clipboard
    r"|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def harmless(text: str) -> str:
    return _CONTROLS.sub("", printable(text))


def one_line(text: str, width: int | None = None) -> str:
    line = " ".join(harmless(text if width is None else text[: width * 20]).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def print_json(value: Any) -> None:
    """One JSON value, in ASCII. Bytes become base64, as the providers' HTTP APIs take them."""
    click.echo(json.dumps(value, indent=2, default=msgspec.to_builtins))


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M")
