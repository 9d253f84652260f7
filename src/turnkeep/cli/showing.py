"""`turnkeep show` and `turnkeep history`."""

from collections.abc import Iterator
from typing import Any

import click
import msgspec

from turnkeep import File, Message, Reasoning, SessionReader, Text, ToolCall, ToolResult
from turnkeep.cli.output import harmless, local_time, one_line, print_json
from turnkeep.cli.stores import message_id, open_for_reading, session_id
from turnkeep.history.transcript import marker_of
from turnkeep.model.messages import Part
from turnkeep.providers import FORMATS

_COLOURS = {"user": "green", "assistant": "cyan", "tool": "yellow", "system": "magenta"}
_OUTPUT_LINES, _LINE_WIDTH = 12, 400


@click.command()
@click.argument("id")
@click.option("--branches", is_flag=True, help="List the session's branches, forks and subagents instead.")
@click.option("--branch", metavar="MESSAGE", help="Show the branch that holds this message.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N messages.")
@click.option("--full", is_flag=True, help="Reasoning and whole tool outputs too.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def show(id: str, branches: bool, branch: str | None, last: int | None, full: bool, as_json: bool) -> None:
    """Print a session's transcript.

    \b
    Examples:
      turnkeep show 3f2a --last 10
      turnkeep show 3f2a --branches
    """
    store = open_for_reading(must_exist=True)
    session = store.read(session_id(store, id))
    if branches and as_json:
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
            print_json([_as_json(message) for message in messages])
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


def print_message(message: Message, *, full: bool = False) -> None:
    if marker := marker_of(message):
        click.secho(f"--- context {'compacted' if marker == 'compaction' else 'cleared'} ---\n", dim=True)
        return
    notes = f"  {message.id}  {local_time(message.created_at)}" + ("  [interrupted]" * message.interrupted)
    click.echo(click.style(message.role, fg=_COLOURS[message.role], bold=True) + click.style(notes, dim=True))
    for part in message.parts:
        for line in _lines(part, full):
            click.echo(harmless(line))
    click.echo()


def _lines(part: Part, full: bool) -> Iterator[str]:
    if isinstance(part, Text):
        yield part.text
    elif isinstance(part, Reasoning):
        yield f"[reasoning] {part.text}" if full else "[reasoning]"
    elif isinstance(part, File):
        yield f"[{part.media_type}: {part.name or part.url or f'{len(part.data or bytes()):,} bytes'}]"
    elif isinstance(part, ToolCall):
        arguments = part.raw_arguments if full else one_line(part.raw_arguments, _LINE_WIDTH)
        yield f"-> {part.name} {arguments}" + ("" if part.status == "finished" else f"  [{part.status}]")
    elif isinstance(part, ToolResult):
        yield from ["[error]"] * part.is_error
        yield part.text if full else _start_of(part.text)
        for inner in () if isinstance(part.content, str) else part.content:
            yield from () if isinstance(inner, Text) else _lines(inner, full)
    else:
        yield part.text or "[provider-specific content]"


def _start_of(text: str) -> str:
    start = "\n".join(text[: _OUTPUT_LINES * _LINE_WIDTH].split("\n")[:_OUTPUT_LINES])
    return text if start == text else f"{start}\n[{len(text) - len(start):,} more characters; use --full]"


def _as_json(message: Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "role": message.role,
        "created_at": message.created_at,
        "text": message.text,
        "interrupted": message.interrupted,
        "parts": [_part_as_json(part) for part in message.parts],
    }


def _part_as_json(part: Part) -> dict[str, Any]:
    fields = {"type": type(part).__name__, **msgspec.structs.asdict(part)}
    fields.pop("wire", None)
    if isinstance(part, ToolResult) and isinstance(part.content, list):
        fields["content"] = [_part_as_json(inner) for inner in part.content]
    return fields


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
