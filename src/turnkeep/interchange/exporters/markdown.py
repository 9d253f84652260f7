"""The transcript as Markdown."""

from collections.abc import Iterator
from itertools import groupby

from turnkeep import SessionReader
from turnkeep.history.transcript import marker_of
from turnkeep.interchange.exporters.inert_markdown import fenced, inert, literal, ticks
from turnkeep.model.messages import File, Message, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.model.values import printable


class _Prose(str):
    """Stored Markdown. Neighbours are judged together: a list changes what a later indent means."""


def export_markdown(reader: SessionReader) -> str:
    info = reader.info()
    facts = [f"- Session: {_code(info.id)}", f"- Started: {info.created_at:%Y-%m-%d %H:%M} UTC"]
    if info.directory:
        facts.append(f"- Directory: {_code(info.directory)}")
    blocks = [f"# {literal(info.title or info.id)}", "\n".join(facts)]
    names: dict[str, str] = {}
    speaker = ""
    for message in reader.transcript(markers=True):
        if (heading := _heading(message) or ("" if speaker else "Tool")) and (
            heading != speaker or message.role != "assistant"
        ):
            blocks.append(f"## {heading}")
            speaker = heading
        names.update((call.key, call.name) for call in message.tool_calls)
        blocks += [block for part in message.parts for block in _blocks(part, names)]
        if message.interrupted:
            blocks.append("*The reply was interrupted.*")
    runs = ((kind, printable("\n\n".join(run))) for kind, run in groupby(blocks, type))
    return "\n\n".join(inert(text) if kind is _Prose else text for kind, text in runs) + "\n"


def _heading(message: Message) -> str:
    if marker := marker_of(message):
        return "Context compacted" if marker == "compaction" else "Context cleared"
    return "" if message.role == "tool" else message.role.capitalize()


def _blocks(part: Part, names: dict[str, str]) -> Iterator[str]:
    if isinstance(part, Reasoning):
        if part.text.strip():
            lines = ("**Reasoning**", "", *part.text.strip().splitlines())
            yield _Prose("\n".join(f"> {line}".rstrip() for line in lines))
    elif isinstance(part, ToolCall):
        yield f"**Call** {_code(part.name)}" + ("" if part.status == "finished" else f" ({part.status})")
        yield fenced(part.raw_arguments, "json")
    elif isinstance(part, ToolResult):
        yield f"**{'Error' if part.is_error else 'Result'}** {_code(names.get(part.call_key, part.call_id))}"
        yield fenced(part.text, "text")
        for inner in () if isinstance(part.content, str) else part.content:
            yield from () if isinstance(inner, Text) else _blocks(inner, names)
    elif isinstance(part, File):
        yield f"*Attachment:* {_code(part.name or part.url or part.media_type)}"
    elif part.text.strip():
        yield _Prose(part.text.strip("\n"))


def _code(text: str) -> str:
    mark, text = ticks(text, 1), " ".join(text.split()) or "?"
    return f"`{text}`" if mark == "`" else f"{mark} {text} {mark}"
