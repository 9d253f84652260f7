"""`turnkeep list`."""

import os
from typing import get_args

import click

from turnkeep import SessionInfo, TurnStatus
from turnkeep.cli import stores
from turnkeep.cli.output import local_time, one_line, print_json


@click.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Sessions of every directory.")
@click.option("--subagents", is_flag=True, help="Include subagents' sessions.")
@click.option("--source", metavar="TOOL", help="Only sessions that came from that tool, such as codex.")
@click.option(
    "--status",
    type=click.Choice(get_args(TurnStatus)),
    multiple=True,
    help="Only sessions whose turn stands so.",
)
@click.option(
    "--limit", type=click.IntRange(min=0), default=50, metavar="N", help="At most N (default 50; 0: all)."
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def list_sessions(
    everywhere: bool, subagents: bool, source: str | None, status: tuple[str, ...], limit: int, as_json: bool
) -> None:
    """List this directory's sessions, newest first.

    \b
    Examples:
      turnkeep list
      turnkeep list --all --status waiting
      turnkeep list --all --limit 0 --json
    """
    store = stores.facts_for_reading()
    directory = None if everywhere else os.path.realpath(os.curdir)
    sessions = store.sessions(limit, subagents=subagents, directory=directory, source=source, status=status)
    if as_json:
        print_json(sessions)
    elif sessions:
        print_table(sessions, directories=everywhere)
    elif status:
        click.echo(
            f"No sessions {'are' if everywhere else 'in this directory are'} {' or '.join(status)}.", err=True
        )
    elif source:
        click.echo(
            f"No sessions from {one_line(source)}{'' if everywhere else ' in this directory'}.", err=True
        )
    elif store.sessions(1, subagents=True, directory=directory):
        click.echo("There are only subagents' sessions. --subagents shows them.", err=True)
    elif everywhere:
        click.echo("No sessions yet. `turnkeep import` finds those of your other agents.", err=True)
    else:
        click.echo(
            f"No sessions in {one_line(os.getcwd())}. `turnkeep list --all` looks everywhere.", err=True
        )
    if directory and not sessions and (hint := store.relinking_hint(directory)):
        click.echo(f"Hint: {one_line(hint)}.", err=True)


def print_table(sessions: list[SessionInfo], *, directories: bool) -> None:
    rows = [["ID", "UPDATED", "STATUS", "TITLE", "DIRECTORY"]]
    rows += [
        [
            one_line(info.id),
            local_time(info.updated_at),
            info.status,
            _title(info),
            one_line(info.directory or ""),
        ]
        for info in sessions
    ]
    rows = [row if directories else row[:-1] for row in rows]
    if any(info.source for info in sessions):
        for row, source in zip(rows, ["SOURCE", *(info.source for info in sessions)], strict=True):
            row.insert(2, one_line(source or ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    click.echo("\n".join([click.style(header, bold=True), *lines]))


def _title(info: SessionInfo) -> str:
    tags = {"pinned": info.pinned, "fork": info.forked_from, "subagent": info.parent}
    return "".join(f"[{tag}] " for tag, applies in tags.items() if applies) + one_line(info.title or "", 60)
