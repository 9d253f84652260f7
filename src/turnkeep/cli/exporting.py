"""`turnkeep export`."""

import os
import sys
import tempfile
from pathlib import Path

import click

from turnkeep import InvalidInput
from turnkeep.cli.output import harmless
from turnkeep.cli.stores import open_for_reading, session_id
from turnkeep.interchange.exporting import export_session
from turnkeep.interchange.own_files import OwnFiles
from turnkeep.interchange.registry import EXPORT_FORMATS

_BY_SUFFIX = {".md": "markdown", ".html": "html", ".htm": "html"}


@click.command()
@click.argument("id")
@click.option(
    "--format", "-f", type=click.Choice(EXPORT_FORMATS), help="Default: by FILE's extension, or else json."
)
@click.option(
    "--output", "-o", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Default: stdout."
)
def export(id: str, format: str | None, output: Path | None) -> None:
    """Write a session out. The format json is lossless, and `turnkeep import` reads it back.

    \b
    Examples:
      turnkeep export 3f2a -o session.json
      turnkeep export 3f2a --format markdown
    """
    store = open_for_reading(must_exist=True)
    format = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "json")
    text = export_session(store, session_id(store, id), format)
    if output is None or str(output) == "-":
        sys.stdout.buffer.write((harmless(text) if sys.stdout.isatty() else text).encode())
    elif output.exists() and OwnFiles(store).include(output.stat()):
        raise InvalidInput(f"{output} belongs to the store itself; name another file")
    elif output.exists() and not output.is_file():  # a pipe or a device
        output.write_bytes(text.encode())
    else:
        _replace(output.resolve(), text.encode())


def _replace(path: Path, data: bytes) -> None:
    """Write a file that is private to the user. A failure leaves any earlier one whole."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".turnkeep-") as folder:
            descriptor, draft = tempfile.mkstemp(dir=folder)
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
