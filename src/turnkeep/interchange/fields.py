"""Forgiving readers for the fields of foreign records, and builders of neutral parts."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from turnkeep.interchange.reading.lazy import LazyArray
from turnkeep.model.messages import File, Message, Opaque, Text, ToolCall, Usage
from turnkeep.model.values import from_json, to_json
from turnkeep.providers.anthropic.parsing import usage_of
from turnkeep.providers.registry import format_named
from turnkeep.providers.shapes import Malformed

Json = dict[str, Any]

# What converting a record of an unexpected shape raises.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError)

DIGEST_BYTES = 10
_USUAL = (None, "standard")
_MAX_COUNT = 2**40
_LAST_MS = 253402300799000  # the end of year 9999
_format = cache(format_named)
_pack = msgspec.msgpack.Encoder().encode


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_array(value: object) -> Sequence[Any]:
    return value if type(value) is list or type(value) is LazyArray else ()


def as_count(value: object) -> int:
    if type(value) is int:
        return value if 0 < value < _MAX_COUNT else 0
    if value is None:
        return 0
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 14:
        return int(value)
    return int(value) if isinstance(value, float) and 0 < value < _MAX_COUNT else 0


def as_cost(value: object) -> Decimal | None:
    """A source's price in dollars. Tools write 0 for a model whose price they do not know."""
    return Decimal(str(value)) if isinstance(value, (int, float)) and 0 < value < 10**5 else None


def as_time(value: object) -> int:
    """Milliseconds since 1970 from ISO 8601 text, seconds or milliseconds; 0 for anything else."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return as_time(as_count(value))
        value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000
    elif not isinstance(value, int | float):
        return 0
    elif value < 10**11:
        value *= 1000
    return round(value) if 0 < value < _LAST_MS else 0


def iso_time(time_ms: int) -> str:
    return (
        datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


def json_column(value: object) -> Any:
    """The value in a column of JSON text, or None if it holds none."""
    try:
        return from_json(value) if isinstance(value, str | bytes) else None
    except ValueError:
        return None


def json_file(path: Path) -> Json:
    """A tool's settings. Empty if there are none, or they are not plain JSON."""
    try:
        return as_object(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}


def rest_of(record: Json, known: Iterable[str]) -> Json:
    """The fields that have no neutral home, to be kept beside the message or session."""
    rest = record.copy()
    for key in known:
        rest.pop(key, None)
    if LazyArray in map(type, rest.values()):
        return {key: list(value) if type(value) is LazyArray else value for key, value in rest.items()}
    return rest


def digest(*values: object) -> bytes:
    try:
        data = _pack(values)
    except (UnicodeError, OverflowError):  # lone surrogates, or integers beyond 64 bits
        data = ascii(values).encode()
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def native_message(item: Json, format: str) -> Message:
    """One message in a provider's own shape, which then goes back to that provider unchanged."""
    try:
        # `providers.parse` would first copy the item, which nothing else refers to.
        return _format(format).parse(item)
    except Malformed as error:
        raise ValueError(f"{error.field} {error.problem}") from None


def tool_call(id: object, name: str, arguments: object) -> ToolCall:
    """A call whose `arguments` are an object, JSON text, or free text."""
    id = str(id or "")
    if isinstance(arguments, str):
        if isinstance(json_column(arguments), dict):
            return ToolCall(id, name, arguments)
        return ToolCall(id, name, arguments, complete=False) if arguments.strip() else ToolCall(id, name)
    if arguments is None:
        return ToolCall(id, name)
    return ToolCall(id, name, to_json(arguments), complete=isinstance(arguments, dict))


def file_from_base64(data: str, media_type: object, name: str | None = None) -> File:
    return File(as_text(media_type) or "application/octet-stream", base64.b64decode(data + "=="), name)


def file_from_url(url: str, media_type: object = None, name: str | None = None) -> File:
    """The content of a data URL. Any other address is kept as it is and never fetched."""
    if not url.startswith("data:"):
        return File(as_text(media_type) or "application/octet-stream", None, name, url)
    header, _, data = url[5:].partition(",")
    media_type = header.partition(";")[0] or media_type
    if header.endswith(";base64"):
        return file_from_base64(data, media_type, name)
    return File(as_text(media_type) or "text/plain", unquote_to_bytes(data), name)


def simplest(parts: list[Text | File | Opaque]) -> str | list[Text | File | Opaque]:
    """A tool's output as a string, if it is one text."""
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else parts or ""


def as_harness(message: Message) -> Message:
    """Mark what a tool tells its model about itself, which another agent should not be told."""
    message.synthetic, message.audience, message.harness = True, "model", True
    return message


def notice(text: str, time_ms: int = 0) -> Message:
    """Something that the tool showed its user and no model saw."""
    return Message("system", [Text(text)], time_ms=time_ms, synthetic=True, audience="display")


def injected(text: str, time_ms: int = 0) -> Message:
    """User-role text that no person typed, such as a summary or a command's output."""
    return Message("user", [Text(text)], time_ms=time_ms, synthetic=True)


def usage_with_cache(
    fresh: object, output: object, read: object, written: object, reasoning: int = 0
) -> Usage:
    """Usage from a source whose input count leaves cached tokens out."""
    read, written = as_count(read), as_count(written)
    return Usage(as_count(fresh) + read + written, as_count(output), read, written, reasoning)


def anthropic_usage(counts: object) -> Usage | None:
    if not isinstance(counts, dict) or not counts:
        return None
    get = counts.get
    steps = get("iterations")
    is_one_step = not steps or (type(steps) is list and len(steps) == 1 and _is_plain_step(steps[0]))
    if not is_one_step or get("speed") not in _USUAL or get("service_tier") not in _USUAL:
        return usage_of(counts)  # it knows every case, and takes several times as long
    read, written = as_count(get("cache_read_input_tokens")), as_count(get("cache_creation_input_tokens"))
    details, creation = get("output_tokens_details"), get("cache_creation")
    return Usage(
        as_count(get("input_tokens")) + read + written,
        as_count(get("output_tokens")),
        read,
        written,
        as_count(details.get("thinking_tokens")) if type(details) is dict else 0,
        min(written, as_count(creation.get("ephemeral_1h_input_tokens"))) if type(creation) is dict else 0,
    )


def _is_plain_step(step: object) -> bool:
    return type(step) is dict and step.get("type") == "message"


def add_usage(first: Usage | None, second: Usage, sign: int = 1) -> Usage:
    pairs = zip(msgspec.structs.astuple(first or Usage()), msgspec.structs.astuple(second), strict=True)
    sums: list[Any] = [
        other or one if type(one) is str else max(0, one + sign * other) for one, other in pairs
    ]
    return Usage(*sums)


def as_name(usage: Usage) -> tuple[int, ...]:
    """The counts that go into a request's stored name, which must not change when `Usage` gains a field."""
    return msgspec.structs.astuple(usage)[:5]


def home_of(variable: str, default: str) -> Path:
    """A tool's folder: the environment `variable`, or else `default` under the user's home."""
    return Path(os.environ.get(variable) or Path.home() / default).expanduser()
