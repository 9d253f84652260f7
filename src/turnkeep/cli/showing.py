"""`turnkeep show` and `turnkeep history`."""

from typing import Any

import click

from turnkeep import SessionReader
from turnkeep.cli.output import local_time, one_line, print_json
from turnkeep.cli.stores import message_id, open_for_reading, session_id
from turnkeep.cli.terminal.messages import message_as_json, print_message
from turnkeep.providers import FORMATS


@click.command()
@click.argument("id")
@click.option("--branches", is_flag=True, help="List the session's branches, forks and subagents instead.")
@click.option("--branch", metavar="MESSAGE", help="Show the branch that holds this message.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N messages.")
@click.option("--full", is_flag=True, help="Reasoning and whole tool outputs too.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing what happens, until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array; with --follow, an event a line.")
def show(
    id: str, branches: bool, branch: str | None, last: int | None, full: bool, follow: bool, as_json: bool
) -> None:
    """Print a session's transcript.

    \b
    Examples:
      turnkeep show 3f2a --last 10
      turnkeep show 3f2a --branches
      turnkeep show 3f2a --follow
    """
    if follow and (branches or branch):
        raise click.UsageError(
            "--follow shows the active branch, so it goes with neither --branch nor --branches"
        )
    store = open_for_reading(must_exist=True)
    session = store.read(session_id(store, id))
    if follow:
        from turnkeep.cli.terminal.following import print_events

        print_events(store.follow(session.id), last, full=full, as_json=as_json)
    elif branches and as_json:
        print_json(session.branches())
    elif branches:
        _print_branches(session)
        related = {"fork": store.sessions(limit=0, forked_from=session.id)}
        related["subagent"] = store.sessions(limit=0, parent=session.id)
        for kind, sessions in related.items():
            for info in sessions:
                click.echo(one_line(f"{kind} {info.id} {info.title or ''}"))
    else:
        branch = branch and message_id(session, branch)
        messages = session.transcript(limit=last, branch=branch, markers=not as_json)
        if as_json:
            print_json([message_as_json(message) for message in messages])
        else:
            if source := session.info().source:
                click.secho(f"Source: {one_line(source)}\n", dim=True)
            for message in messages:
                print_message(message, full=full)


def _print_branches(session: SessionReader) -> None:
    for branch in session.branches():
        when = local_time(branch.updated_at) if branch.updated_at else ""
        parted = "active" if branch.active else f"parts after {branch.parted_after or 'the start'}"
        star = "*" if branch.active else " "
        click.echo(f"{star} {branch.id or '(empty)'}  {when}  {parted}: {one_line(branch.prompt)}")


@click.command()
@click.argument("id")
@click.option("--for", "format", type=click.Choice(FORMATS), required=True, help="The provider's format.")
@click.option("--model", help="The model that the request is for.")
@click.option("--system", help="A system prompt.")
@click.option("--turns", type=click.IntRange(min=1), metavar="N", help="Only the last N turns.")
@click.option("--context-tokens", type=click.IntRange(min=1), metavar="N", help="Fit about N tokens.")
@click.option("--text-only", is_flag=True, help="Per turn, only the prompt and the last answer.")
def history(id: str, format: str, **options: Any) -> None:
    """Print the request for a provider as JSON, and its repairs on stderr.

    \b
    Example:
      turnkeep history 3f2a --for anthropic > request.json
    """
    store = open_for_reading(must_exist=True)
    rendered = store.read(session_id(store, id)).history(format, **options)
    print_json(rendered.request)
    for repair in rendered.repairs:
        click.echo(one_line(f"repaired ({repair.rule}): {repair.message}"), err=True)
