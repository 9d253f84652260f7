"""What one line of Claude Code's transcript means. The importer and the Claude Agent SDK adapter share it."""

import re
from typing import Any

from turnkeep.interchange.fields import Json, anthropic_usage, as_array, as_object, as_text, native_message
from turnkeep.model.messages import Message, Origin, Text

_NOT_TYPED = re.compile(
    r"\s*(\[Request interrupted|<(command-name|local-command-\w+|bash-(input|stdout|stderr)|ide_\w+"
    r"|task-notification|system-reminder|user-prompt-submit-hook|teammate-message)\b)"
)
# Attachments in which Claude Code tells its model about itself. Any other that the model saw is conversation.
_HARNESS = re.compile(
    r"environment|model|date(_change)?|session_context|remote_session_change|instructions|nested_memory"
    r"|companion_intro|command_permissions|output_style\w*|(plan|auto)_mode\w*|hook_\w+|\w*token\w*|budget_usd"
    r"|\w+_(delta|listing|reminder|snapshot)|\w*skills?"
)


def message_of(record: Json) -> Message | None:
    """None for bookkeeping. Raises one of `fields.MALFORMED` for a line of an unexpected shape.

    A reply is written one block to a line, and each line repeats its `message.id` and usage.
    """
    kind = record.get("type")
    if kind == "assistant":
        return reply_of([record])
    is_attachment = "attachment" in record
    attached = is_attachment and attached_input(record)
    if kind != "user" and not attached:
        return None
    content = attached or record["message"]["content"]
    message = native_message({"role": "user", "content": content}, "anthropic")
    if record.get("isCompactSummary"):
        message.synthetic = True
    elif record.get("isMeta") or (
        is_attachment and as_object(record["attachment"]).get("type") not in (None, "queued_command")
    ):
        message.synthetic, message.audience = True, "model"
    elif message.role == "user":
        message.synthetic = all(isinstance(p, Text) and _NOT_TYPED.match(p.text) for p in message.parts)
    return message


def reply_of(pieces: list[Json]) -> Message:
    """The reply that these lines make up."""
    first, last = pieces[0], pieces[-1]["message"]
    blocks: list[Any] = []
    for piece in pieces:
        content = piece["message"]["content"]
        new = [{"type": "text", "text": content}] if isinstance(content, str) else content
        blocks += [block for block in new if block not in blocks] if blocks else new
    message = native_message({"role": "assistant", "content": blocks}, "anthropic")
    message.stop_reason = as_text(last.get("stop_reason")) or None
    if last.get("model") == "<synthetic>" or first.get("isApiErrorMessage"):
        message.synthetic = True
        message.audience = "display" if first.get("isApiErrorMessage") else "all"
    else:
        message.origin = Origin("anthropic", as_text(last.get("model")))
        message.usage = anthropic_usage(last.get("usage"))
    return message


def kept_from(record: Json) -> str | None:
    """For a compaction's boundary, the uuid of the first line that stays in context, or "". Else None."""
    if record.get("subtype") != "compact_boundary":
        return None
    about = as_object(record.get("compactMetadata"))
    listed = as_array(as_object(about.get("preservedMessages")).get("uuids"))
    return as_text(as_object(about.get("preservedSegment")).get("headUuid") or next(iter(listed), ""))


def attached_input(record: Json) -> Any:
    """What an attachment gave the model: a prompt typed during a turn, or a file mentioned with @."""
    attachment = record.get("attachment")
    if not isinstance(attachment, dict):
        return None
    kind = as_text(attachment.get("type"))
    if kind == "queued_command":
        return attachment.get("prompt")
    if _HARNESS.fullmatch(kind):
        return None
    blocks: list[Any] = []
    for piece in as_array(record.get("rendered")):
        content = as_object(piece).get("content")
        blocks += [{"type": "text", "text": content}] if as_text(content) else as_array(content)
    file = as_object(as_object(attachment.get("content")).get("file"))
    if not blocks and kind == "file" and (text := as_text(file.get("content"))):  # older releases
        blocks.append({"type": "text", "text": f"[Attached file: {attachment.get('filename')}]\n{text}"})
    return blocks
