"""The transcript as Markdown."""

import re
from collections.abc import Iterator

from turnkeep import SessionReader
from turnkeep.history.transcript import marker_of
from turnkeep.model.messages import File, Message, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.model.values import printable

_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.MULTILINE)


def export_markdown(reader: SessionReader) -> str:
    info = reader.info()
    facts = [f"- Session: {_code(info.id)}", f"- Started: {info.created_at:%Y-%m-%d %H:%M} UTC"]
    if info.directory:
        facts.append(f"- Directory: {_code(info.directory)}")
    blocks = [f"# {' '.join((info.title or info.id).split())}", "\n".join(facts)]
    names: dict[str, str] = {}
    speaker = ""
    for message in reader.transcript(markers=True):
        if (heading := _heading(message)) and (heading != speaker or message.role != "assistant"):
            blocks.append(f"## {heading}")
            speaker = heading
        names.update((call.key, call.name) for call in message.tool_calls)
        blocks += [block for part in message.parts for block in _blocks(part, names)]
        if message.interrupted:
            blocks.append("*The reply was interrupted.*")
    return printable("\n\n".join(blocks)) + "\n"


def _heading(message: Message) -> str:
    if marker := marker_of(message):
        return "Context compacted" if marker == "compaction" else "Context cleared"
    return "" if message.role == "tool" else message.role.capitalize()


def _blocks(part: Part, names: dict[str, str]) -> Iterator[str]:
    if isinstance(part, Reasoning):
        if part.text.strip():
            yield "\n".join(
                f"> {line}".rstrip() for line in ("**Reasoning**", "", *part.text.strip().split("\n"))
            )
    elif isinstance(part, ToolCall):
        yield f"**Call** {_code(part.name)}" + ("" if part.status == "finished" else f" ({part.status})")
        yield _fenced(part.raw_arguments, "json")
    elif isinstance(part, ToolResult):
        yield f"**{'Error' if part.is_error else 'Result'}** {_code(names.get(part.call_key, part.call_id))}"
        yield _fenced(part.text, "text")
        for inner in () if isinstance(part.content, str) else part.content:
            yield from () if isinstance(inner, Text) else _blocks(inner, names)
    elif isinstance(part, File):
        yield f"*Attachment:* {_code(part.name or part.url or part.media_type)}"
    elif part.text.strip():
        yield _closed(part.text.strip("\n"))


def _ticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, text = _ticks(text, 1), " ".join(text.split()) or "?"
    return f"`{text}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def _fenced(text: str, language: str) -> str:
    fence = _ticks(text, 3)
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def _closed(text: str) -> str:
    """A code block left open, as by an interrupted reply, would swallow the rest of the document."""
    open_fence = ""
    for fence, rest in _FENCE.findall(text):
        if not open_fence:
            open_fence = "" if fence[0] == "`" and "`" in rest else fence
        elif fence.startswith(open_fence) and not rest.strip():
            open_fence = ""
    return f"{text}\n{open_fence}" if open_fence else text
