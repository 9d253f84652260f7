"""A conversation as bounded plain text, for a model that cannot be given the messages themselves."""

from collections.abc import Iterator, Sequence

from turnkeep import File, Message, Opaque, Text, ToolCall, ToolResult

_TOOL_TEXT = 1500


def digest(messages: Sequence[Message], limit: int) -> str:
    """What is cut is the middle: the start holds the task, and the end the state of the work."""
    return shortened("\n\n".join(line for message in messages for line in _lines(message)), limit)


def shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[{len(text) - limit:,} characters left out]\n{text[head - limit :]}"


def _lines(message: Message) -> Iterator[str]:
    speaker = "Note" if message.synthetic else message.role.capitalize()
    for part in message.parts:
        if isinstance(part, Text | Opaque) and part.text.strip():
            yield f"{speaker}: {part.text}"
        elif isinstance(part, File):
            yield f"{speaker} attached {part.name or part.media_type}"
        elif isinstance(part, ToolCall):
            state = "" if part.status == "finished" else f" ({part.status})"
            yield f"Tool call{state}: {part.name} {shortened(part.raw_arguments, _TOOL_TEXT)}"
        elif isinstance(part, ToolResult):
            yield f"Tool {'error' if part.is_error else 'result'}: {shortened(part.text, _TOOL_TEXT)}"
