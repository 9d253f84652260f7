"""`conversations.json` of a Claude account export."""

from functools import partial
from pathlib import Path

from turnkeep.interchange.fields import Json, as_array, as_object, as_text, as_time, rest_of, tool_call
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Message, Opaque, Reasoning, Role, Text, ToolResult
from turnkeep.model.values import to_json

_ROLES: dict[str, Role] = {"human": "user", "assistant": "assistant"}


def locations() -> list[Path]:
    return []


def recognises(source: Source) -> bool:
    return any("uuid" in one and "chat_messages" in one for one in source.objects)


def read(source: Source, intake: Intake) -> None:
    for line, chat in json_objects(source):
        if not as_text(chat.get("uuid")):
            source.report(line, "a value that is no conversation was left out")
            continue
        draft = intake.begin(chat["uuid"])
        draft.details.name(chat.get("name"))
        draft.details.created_ms = as_time(chat.get("created_at"))
        ends: dict[str, int] = {}
        for given in map(as_object, as_array(chat.get("chat_messages"))):
            if parent := as_text(given.get("parent_message_uuid")):  # older exports list branches in a row
                draft.position = ends.get(parent, 0)
            id = as_text(given.get("uuid"))
            draft.attempt(f"message {id:.60}", given, partial(_add, draft, source))
            ends[id] = draft.position
        draft.position = ends.get(as_text(chat.get("current_leaf_message_uuid")), draft.position)
        draft.close()


def _add(draft: Draft, source: Source, given: Json) -> None:
    """One of its replies holds a whole turn: text, calls and their results."""
    role = _ROLES[given["sender"]]
    messages, call_id = [Message(role, [])], ""
    for file in as_array(given.get("attachments")):
        text = f"[Attached file: {file.get('file_name')}]\n{as_text(file.get('extracted_content'))}"
        messages[0].parts.append(Text(text))
    for block in as_array(given.get("content")) or [{"type": "text", "text": given["text"]}]:
        parts = messages[-1].parts
        match block["type"]:
            case "text" | "voice_note":
                parts += [Text(block["text"])] if block["text"] else []
            case "thinking":
                parts.append(Reasoning(block["thinking"]))
            case "tool_use":
                call_id = as_text(block.get("id")) or f"call_{len(messages)}_{len(parts)}"
                parts.append(tool_call(call_id, block["name"], block.get("input")))
            case "tool_result":
                texts = [
                    as_text(as_object(one).get("text")) or to_json(one)
                    for one in as_array(block.get("content"))
                ]
                result = ToolResult(
                    block.get("tool_use_id") or call_id, "\n".join(texts), bool(block.get("is_error"))
                )
                messages += [Message("tool", [result]), Message(role, [])]
            case kind:
                source.not_understood(f"block {kind}", block)
                parts.append(Opaque(block))
    messages[-1].parts += [
        Text(f"[Attached file: {one.get('file_name')}]") for one in as_array(given.get("files"))
    ]
    messages[0].metadata = rest_of(given, ("text", "content", "sender", "created_at", "attachments"))
    if messages[-1].parts and role == "user" and not draft.details.title:
        draft.details.name_after(Message("user", [Text(as_text(given.get("text")))]))
    for message in messages:
        if message.parts:
            message.time_ms = as_time(given.get("created_at"))
            draft.add(message)
