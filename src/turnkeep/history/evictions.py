"""Takes single parts out of the model's view and leaves the structure around them whole."""

from collections.abc import Callable

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

Paths = set[tuple[int, ...]]


def without_evicted(
    messages: list[Message], evictions: dict[str, Paths], without_reasoning: Callable[[Message], Message]
) -> list[Message]:
    return [
        _evict(message, evictions[message.id], without_reasoning) if message.id in evictions else message
        for message in messages
    ]


def _evict(message: Message, paths: Paths, without_reasoning: Callable[[Message], Message]) -> Message:
    parts: list[Part] = []
    loses_reasoning = False
    for index, part in enumerate(message.parts):
        if (index,) not in paths:
            if isinstance(part, ToolResult) and isinstance(part.content, list):
                content = [
                    _stand_in(one) if (index, at) in paths else one for at, one in enumerate(part.content)
                ]
                part = replace(part, content=content)
        elif isinstance(part, ToolResult):
            part = replace(part, content=notices.EVICTED, is_json=False)
        elif isinstance(part, ToolCall):
            part = replace(part, raw_arguments="{}")
        elif isinstance(part, Reasoning):
            loses_reasoning = True
        else:
            part = _stand_in(part)
        parts.append(part)
    message = replace(message, parts=parts)
    return without_reasoning(message) if loses_reasoning else message


def _stand_in(part: Text | File | Opaque) -> Text:
    if isinstance(part, File):
        return Text(notices.file_left_out(part, "it was removed from the context"))
    return Text(notices.EVICTED, part.wire if isinstance(part, Text) else None)
