"""A message as lines for the terminal, or as JSON."""

from collections.abc import Iterator
from typing import Any

import click
import msgspec

from turnkeep import File, Message, Reasoning, Text, ToolCall, ToolResult
from turnkeep.cli.output import harmless, local_time, one_line
from turnkeep.history.transcript import marker_of
from turnkeep.model.messages import Part

_COLOURS = {"user": "green", "assistant": "cyan", "tool": "yellow", "system": "magenta"}
_MARKS = ("interrupted", "stopped", "live")
_OUTPUT_LINES, _LINE_WIDTH = 12, 400


def print_message(message: Message, *, full: bool = False) -> None:
    if marker := marker_of(message):
        click.secho(f"--- context {'compacted' if marker == 'compaction' else 'cleared'} ---\n", dim=True)
        return
    notes = f"  {message.id}  {local_time(message.created_at)}"
    notes += "".join(f"  [{mark}]" for mark in _MARKS if getattr(message, mark))
    click.echo(click.style(message.role, fg=_COLOURS[message.role], bold=True) + click.style(notes, dim=True))
    for part in message.parts:
        for line in lines_of(part, full):
            click.echo(harmless(line))
    click.echo()


def lines_of(part: Part, full: bool) -> Iterator[str]:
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
            yield from () if isinstance(inner, Text) else lines_of(inner, full)
    else:
        yield part.text or "[provider-specific content]"


def _start_of(text: str) -> str:
    start = "\n".join(text[: _OUTPUT_LINES * _LINE_WIDTH].split("\n")[:_OUTPUT_LINES])
    return text if start == text else f"{start}\n[{len(text) - len(start):,} more characters; use --full]"


def message_as_json(message: Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "role": message.role,
        "created_at": message.created_at,
        "text": message.text,
        **{mark: getattr(message, mark) for mark in _MARKS},
        "parts": [part_as_json(part) for part in message.parts],
    }


def part_as_json(part: Part) -> dict[str, Any]:
    fields = {"type": type(part).__name__, **msgspec.structs.asdict(part)}
    fields.pop("wire", None)
    if isinstance(part, ToolResult) and isinstance(part.content, list):
        fields["content"] = [part_as_json(inner) for inner in part.content]
    return fields
