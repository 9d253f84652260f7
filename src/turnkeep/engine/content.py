"""Turns what a caller gives, a prompt or a tool's output, into messages and parts."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import msgspec

from turnkeep import providers
from turnkeep.model.deltas import is_json_object
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import File, Message, Opaque, Part, Text, ToolCall, ToolResult
from turnkeep.model.sizes import ROOM, text_size
from turnkeep.model.values import from_json, plain, to_json
from turnkeep.providers.messages import check_renderable

Content = str | Text | File | Sequence[str | Text | File | Mapping[str, Any]]

_FORMAT_OF_BLOCK = {
    "image_url": "openai-chat",
    "input_audio": "openai-chat",
    "file": "openai-chat",
    "input_text": "openai-responses",
    "input_image": "openai-responses",
    "input_file": "openai-responses",
}
_BEDROCK_MEDIA = frozenset({"image", "document", "video", "cachePoint", "guardContent"})
# What is kept of an output past the limit. Storing takes several copies, and no model reads this much.
_KEPT_CHARACTERS = 16 * 2**20


def prompt_from(content: Content, key: str | None = None) -> Message:
    """A user's message from text, neutral parts, or one provider's content blocks."""
    items = [content] if isinstance(content, str | Text | File) else content
    if not isinstance(items, list | tuple):
        raise InvalidInput(f"a prompt is text or a list of parts, not a {type(content).__name__}")
    if any(isinstance(item, Text | File) for item in items) or all(isinstance(item, str) for item in items):
        message = Message("user", [_prompt_part(index, item) for index, item in enumerate(items)])
    else:
        message = _from_blocks(plain(items))
    message.key = None if key is None else checked_id(key, "a message key")
    return message


def _from_blocks(items: list[Any]) -> Message:
    """The blocks tell their format. Gemini's and Bedrock's are those with no `type`."""
    blocks = [item for item in items if type(item) is dict]
    text: dict[str, str] = {}
    if any("type" in block for block in blocks) or not blocks:
        format = next(
            filter(None, (_FORMAT_OF_BLOCK.get(str(one.get("type"))) for one in blocks)), "anthropic"
        )
        text["type"] = "input_text" if format == "openai-responses" else "text"
    else:
        format = "bedrock" if any(_BEDROCK_MEDIA & block.keys() for block in blocks) else "gemini"
    content = [{**text, "text": item} if type(item) is str else item for item in items]
    return providers.parse([{"role": "user", "parts" if format == "gemini" else "content": content}], format)[
        0
    ]


def _prompt_part(index: int, item: object) -> Part:
    if isinstance(item, str):
        return Text(str.__str__(item))
    if isinstance(item, File) and not isinstance(item.data, bytes | bytearray | memoryview | None):
        raise InvalidInput(
            f"part {index} of the prompt has a {type(item.data).__name__} as its data;"
            " give the file's bytes, not base64 or a path"
        )
    if isinstance(item, Text | File):
        return item
    raise InvalidInput(
        f"part {index} of the prompt is a {type(item).__name__}; beside Text and File, give only str"
    )


def messages_from(messages: Sequence[Any], format: str | None) -> list[Message]:
    """A provider's own messages, or with no format `Message`s, ready to be added."""
    if not isinstance(messages, list | tuple):
        raise InvalidInput(f"append() takes a list of messages, not a {type(messages).__name__}")
    if format is None:
        return [neutral_copy(*item) for item in enumerate(messages)]
    return providers.parse(messages, format)


def neutral_copy(index: int, message: object) -> Message:
    """A caller's own `Message`, cut loose from any session it came from."""
    if not isinstance(message, Message):
        raise InvalidInput(
            f"message {index} is a {type(message).__name__}; name its format, as in format='anthropic'"
        )
    try:
        fields = plain(msgspec.to_builtins(message, builtin_types=(bytes,)))
        copy = msgspec.convert(fields, Message, builtin_types=(bytes,))
    except (TypeError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidInput(f"message {index} cannot be stored: {error}") from None
    copy.id, copy.interrupted, copy.live = "", copy.interrupted or copy.live, False
    for part in copy.parts:
        if isinstance(part, ToolCall):
            part.complete = part.complete and (not part.raw_arguments or is_json_object(part.raw_arguments))
            part.decision = None
            part.status = "pending" if part.status in ("pending", "waiting", "skipped") else "unknown"
        elif isinstance(part, ToolResult):
            part.call_key, part.late = "", False
    check_renderable(copy)
    return copy


def result_of(call: ToolCall, output: object, is_error: bool) -> ToolResult:
    """A tool's output as a result. The effect has happened, so no output is refused."""
    content: str | list[Text | File | Opaque] | None = _as_parts(output)
    is_json = False
    if content is None:
        content, is_json = (str.__str__(output), False) if isinstance(output, str) else _as_text(output)
        if len(content) > ROOM // 4 and (size := text_size(content)) > ROOM:
            notice = f"\n[Cut off: the output had {size:,} bytes, which is past the store's limit.]"
            content, is_json = content[:_KEPT_CHARACTERS] + notice, False
    return ToolResult(call.id, content, is_error, is_json, call_key=call.key)


def _as_parts(output: object) -> list[Text | File | Opaque] | None:
    items = output if isinstance(output, list | tuple) else [output]
    if not any(isinstance(item, Text | File) for item in items):
        return None
    parts: list[Text | File | Opaque] = []
    room = ROOM
    for item in items:
        part = item if _is_sound(item) else Text(item if isinstance(item, str) else _as_text(item)[0])
        size = text_size(part.text) if isinstance(part, Text) else len(part.data or b"")
        if size > room:
            part, size = Text(f"[Left out: a part of {size:,} bytes, which is past the store's limit.]"), 0
        parts.append(part)
        room -= size
    return parts


def _is_sound(item: object) -> TypeGuard[Text | File]:
    if not isinstance(item, Text | File):
        return False
    try:
        msgspec.convert(
            plain(msgspec.to_builtins(item, builtin_types=(bytes,))), type(item), builtin_types=(bytes,)
        )
    except (TypeError, ValueError, RecursionError, msgspec.ValidationError):
        return False
    return True


def _as_text(output: object) -> tuple[str, bool]:
    if isinstance(output, bytes | bytearray) and len(output) > ROOM:
        return _abridged(output[:1000]), False
    try:
        text = to_json(output)
        plain(from_json(text))  # checks the nesting
        return text, True
    except (InvalidInput, RecursionError):
        return described(output), False
    except MemoryError:
        return _abridged(output), False


def _abridged(output: object) -> str:
    import reprlib

    brief = reprlib.Repr()
    brief.maxstring, brief.maxlevel = 2**14, 3
    return f"{brief.repr(output)}\n[Cut off: the output is past the store's limit, or the memory at hand.]"


def described(value: object) -> str:
    try:
        return f"{type(value).__name__}: {value}" if isinstance(value, Exception) else str(value)
    except Exception:
        return f"<a {type(value).__name__} that cannot be shown as text>"
