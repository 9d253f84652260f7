"""Prints stored text without letting it drive the terminal."""

import json
from datetime import datetime
from typing import Any

import click
import msgspec

from turnkeep.model.text import harmless as harmless
from turnkeep.model.text import one_line as one_line


def print_json(value: Any) -> None:
    """One JSON value, in ASCII. Bytes become base64, as the providers' HTTP APIs take them."""
    click.echo(json.dumps(value, indent=2, default=msgspec.to_builtins))


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M")
