"""Lists of a provider's own messages: reading them, giving them back, checking and converting them."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.context import Context
from turnkeep.history.media import text_of
from turnkeep.history.pairing import Pairing
from turnkeep.history.repairs import Repair
from turnkeep.history.rounds import join_fragments
from turnkeep.model.deltas import is_json_object
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.base import StreamFolder
from turnkeep.providers.options import HistoryOptions
from turnkeep.providers.registry import FORMATS, format_named
from turnkeep.providers.request import History, build_history
from turnkeep.providers.shapes import Malformed


def parse(messages: Iterable[Any], format: str) -> list[Message]:
    """One neutral message for each given one. Nothing refers to the caller's data."""
    source = format_named(format)
    if type(messages) is not list and (
        isinstance(messages, str | bytes | Mapping)
        or hasattr(messages, "model_dump")
        or not isinstance(messages, Iterable)
    ):
        raise InvalidInput(f"messages must be a list, not a {type(messages).__name__}; put one in [ ]")
    parsed: list[Message] = []
    for item in messages:
        try:
            value = source.copy_of(item)
            if type(value) is not dict:
                raise Malformed("", "an object", value)
            parsed.append(source.parse(value))
        except Malformed as error:
            where = error.under(f"messages[{len(parsed)}]").field
            raise InvalidInput(f"{where} {error.problem} (format {format!r})") from None
        except InvalidInput as error:
            raise type(error)(f"messages[{len(parsed)}]: {error}", code=error.code) from None
    return parsed


def items(messages: list[Message], format: str) -> list[dict[str, Any]]:
    """The messages with no repair: as given if they came in this format, else plainly converted."""
    target = format_named(format)
    if (given := target.as_given(messages)) is not None:
        return given
    messages = join_fragments(messages)
    portable = [message if message.format in target.formats else _portable(message) for message in messages]
    kept = [message for message in portable if message.parts or message.format in target.formats]
    return target.renderer(target, target.default_quirks, None).render(kept)


def check_renderable(message: Message) -> None:
    """For a message that no parser made. One that cannot be rendered would block its session for good."""
    for call in message.tool_calls:
        if call.complete and call.raw_arguments.strip() and not is_json_object(call.raw_arguments):
            raise InvalidInput(f"the arguments of the call {call.id!r:.60} are no JSON object")
    if message.format in FORMATS:
        try:
            items([message], message.format)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidInput(
                f"a message does not hold what its format {message.format!r} needs ({error!r:.80});"
                " leave `format` and `wire` out"
            ) from None


def _portable(message: Message) -> Message:
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolResult) and isinstance(part.content, list):
            parts.append(replace(part, content=[kept for one in part.content if (kept := _content(one))]))
        elif isinstance(part, ToolResult | ToolCall):
            parts.append(part)
        elif not isinstance(part, Reasoning) and (kept := _content(part)):
            parts.append(kept)
    return replace(message, parts=parts)


def _content(part: Text | File | Opaque) -> Text | File | None:
    if isinstance(part, Opaque):
        return Text(part.text) if part.text else None
    if isinstance(part, File):
        if part.data is None and not part.url:
            return Text(notices.file_left_out(part, "its data is missing"))
        if (text := text_of(part)) is not None:
            return Text(notices.file_as_text(part, text))
    return part


def stream(format: str) -> StreamFolder:
    source = format_named(format)
    return source.folder(source)


def without_reasoning(message: Message) -> Message:
    """The message with no reasoning, and nothing that is valid only beside it."""
    if not any(type(part) is Reasoning for part in message.parts):
        return message
    if message.format in FORMATS:
        return format_named(message.format).without_reasoning(message)
    return replace(message, parts=[part for part in message.parts if type(part) is not Reasoning])


def convert(messages: Iterable[Any], source: str, target: str, **options: Unpack[HistoryOptions]) -> History:
    """Render one provider's messages as a valid request for another, or for the same.

    A repair's `message_id` is the index of the given message. Options are those of `Session.history`.
    """
    parsed = parse(messages, source)
    pairing = Pairing()
    for index, message in enumerate(parsed):
        pairing.link(message, str(index))
        message.irregular = True  # no store has looked at it
        for call in message.tool_calls:
            call.status = "skipped" if message.halted else "unknown"  # nothing else says whether it ran
    return build_history(Context(parsed, head=len(parsed)), target, **options)


def check(messages: Iterable[Any], format: str, **options: Unpack[HistoryOptions]) -> list[Repair]:
    """The repairs that these messages would need before the provider accepts them. Empty if none."""
    return convert(messages, format, format, **options).repairs
