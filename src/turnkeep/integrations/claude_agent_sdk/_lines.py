"""Which lines of the CLI's transcript are messages. What a line means is the importer's to say."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from turnkeep import Message, ToolResult, UsageFact
from turnkeep.interchange.fields import MALFORMED
from turnkeep.interchange.importers.claude_lines import kept_from, message_of

__all__ = [
    "Line",
    "blocks_of",
    "deferred_in",
    "fact_of",
    "kept_from",
    "message_in",
    "new_line",
    "tool_facts",
    "without",
]

Line = dict[str, Any]


def message_in(line: Any, *, is_main: bool) -> Message | None:
    """None for bookkeeping, and for whatever is not understood. Such a line is stored whole."""
    if is_main and line.get("isSidechain"):
        return None
    try:
        message = message_of(line)
    except MALFORMED:
        return None
    if message and message.role == "assistant":
        message.fragment = True  # a reply is written one block to a line
        for call in message.tool_calls:
            call.status = "unknown"  # the mirror does not say when a tool starts
    return message


def fact_of(line: Line, message: Message) -> UsageFact | None:
    """Each line of a reply repeats its usage, so they share a key, and the last one stands."""
    if message.usage is None or message.origin is None:
        return None
    key = line["message"].get("id") or line.get("uuid")
    return UsageFact(
        key=key[:500] if isinstance(key, str) else "",
        kind="request",
        name=message.origin.model,
        provider=message.origin.provider,
        tokens=message.usage,
        started_at=datetime.now(UTC),
    )


def tool_facts(batch: list[Message | None]) -> list[UsageFact]:
    """For calls that the mirror brings together with their results, which the session never sees running."""
    names = {call.id: call.name for message in batch if message for call in message.tool_calls}
    return [
        UsageFact(
            key=uuid4().hex,
            kind="tool",
            name=names[part.call_id],
            status="failed" if part.is_error else "completed",
            started_at=datetime.now(UTC),
        )
        for message in batch
        if message
        for part in message.parts
        if isinstance(part, ToolResult) and part.call_id in names
    ]


def deferred_in(line: Line) -> str | None:
    """The id of the call that a hook has put off."""
    attachment = line.get("attachment")
    is_deferral = isinstance(attachment, dict) and attachment.get("type") == "hook_deferred_tool"
    return str(line["attachment"].get("toolUseID")) if is_deferral else None


def blocks_of(line: Line) -> list[dict[str, Any]]:
    content = line["message"].get("content") if isinstance(line.get("message"), dict) else None
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def new_line(role: str, content: Any, after: list[Line]) -> Line:
    """The least that the CLI accepts."""
    parent = next(
        (one["uuid"] for one in reversed(after) if one.get("uuid") and not one.get("isSidechain")), None
    )
    return {
        "parentUuid": parent,
        "isSidechain": False,
        "type": role,
        "uuid": str(uuid4()),
        "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "message": {"role": role, "content": content},
    }


def without(pairs: list[tuple[Message | None, Line]], gone: Collection[str]) -> list[Line]:
    """Less the lines of these messages, the first of a prompt sent twice, and their descendants."""
    newest = {message.id: line for message, line in pairs if message}
    dropped: set[object] = set()
    lines = []
    for message, line in pairs:
        is_gone = message is not None and (message.id in gone or newest[message.id] is not line)
        if is_gone or any(
            line.get(key) in dropped for key in ("parentUuid", "logicalParentUuid", "leafUuid")
        ):
            dropped.add(line.get("uuid") or "")
        else:
            lines.append(line)
    return lines
