"""`turnkeep export` and `turnkeep resume`."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from turnkeep import InvalidInput, TurnkeepError
from turnkeep.cli.output import harmless, one_line
from turnkeep.cli.stores import open_for_reading, session_id
from turnkeep.interchange.exporting import export_session
from turnkeep.interchange.handoff.agents import prepare, write_new
from turnkeep.interchange.handoff.handover import Handover
from turnkeep.interchange.own_files import OwnFiles
from turnkeep.interchange.registry import AGENTS, export_formats

_BY_SUFFIX = {".md": "markdown", ".html": "html", ".htm": "html"}


@click.command()
@click.argument("id")
@click.option(
    "--format", "-f", type=click.Choice(export_formats()), help="Default: by FILE's extension, or else json."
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
    if format in AGENTS:
        agent, handover = prepare(store.read(session_id(store, id)), format)
        text = agent.text(handover)
        _say(handover.remarks)
    else:
        text = export_session(store, session_id(store, id), format)
    if output is None or str(output) == "-":
        sys.stdout.buffer.write((harmless(text) if sys.stdout.isatty() else text).encode())
    elif output.exists() and OwnFiles(store).include(output.stat()):
        raise InvalidInput(f"{output} belongs to the store itself; name another file")
    elif output.exists() and not output.is_file():  # a pipe or a device
        output.write_bytes(text.encode())
    else:
        _replace(output.resolve(), text.encode())


@click.command()
@click.argument("id")
@click.option("--in", "tool", type=click.Choice(AGENTS), required=True, help="The agent to go on in.")
@click.option("--no-start", is_flag=True, help="Print the command that starts it instead.")
def resume(id: str, tool: str, no_start: bool) -> None:
    """Continue any session in another agent.

    The session is written as a new one of that agent's. The next import adds its turns to this session.

    \b
    Examples:
      turnkeep resume 3f2a --in codex
      turnkeep resume 3f2a --in claude-code --no-start
    """
    store = open_for_reading(must_exist=True)
    agent, handover = prepare(store.read(session_id(store, id)), tool)
    store.close()
    write_new(path := agent.place(handover), agent.text(handover))
    _say(handover.remarks)
    commands = [["cd", handover.directory], [agent.PROGRAM, *agent.arguments(handover, path)]]
    program, loading = shutil.which(agent.PROGRAM), getattr(agent, "loading_arguments", None)
    if loading and program:
        _load([os.path.abspath(program), *loading(path)], handover, path)
    else:
        click.echo(one_line(f"Wrote {path}"), err=True)
        commands[1:1] = [[agent.PROGRAM, *loading(path)]] if loading else []
    if no_start or not program:
        line = " && ".join(map(shlex.join, commands))
        click.echo(harmless(line) if sys.stdout.isatty() else line)
    if not program:
        absent = f"{tool} is not installed: there is no `{agent.PROGRAM}` on the PATH"
        if not no_start:
            raise TurnkeepError(
                f"{absent}. {path} was written; install it, then run the command above", code="not_installed"
            )
        _say([absent])
    elif not no_start:
        program = os.path.abspath(program)
        os.chdir(handover.directory)
        os.execve(program, commands[-1], {**os.environ, "PWD": handover.directory})


def _load(command: list[str], handover: Handover, path: Path) -> None:
    where = {**os.environ, "PWD": handover.directory}
    done = subprocess.run(
        command, cwd=handover.directory, env=where, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace")[-500:]
        raise TurnkeepError(f"{command[0]} did not take {path}: {said}", code="agent_failed")
    path.unlink()  # a copy that no redaction would reach


def _say(remarks: list[str]) -> None:
    for remark in remarks:
        click.echo(one_line(f"note: {remark}"), err=True)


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
