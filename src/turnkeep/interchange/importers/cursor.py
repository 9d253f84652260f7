"""Cursor's agent transcripts: prompts, replies and calls, with no results, times or usage."""

import re
from functools import partial
from pathlib import Path

from turnkeep.interchange.fields import Json, as_harness, as_object, tool_call
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Message, Opaque, Part, Text, ToolResult

_TYPED = re.compile(r"<user_query>\s*(.*)</user_query>", re.DOTALL)
_NO_RESULT = "[Cursor does not record what a tool returned.]"


def locations() -> list[Path]:
    return sorted((Path.home() / ".cursor/projects").glob("*/agent-transcripts"))


def recognises(source: Source) -> bool:
    return any(
        record.keys() == {"role", "message"} and isinstance(as_object(record["message"]).get("content"), list)
        for record in source.objects
    )


def read(source: Source, intake: Intake) -> None:
    folder = source.path.absolute().parent
    draft = intake.begin(source.path.name.partition(".")[0])
    if folder.name == "subagents":
        draft.details.kind, draft.details.parent = "subagent", folder.parent.name
    for line, record in json_objects(source):
        if record.get("role") in ("user", "assistant"):
            draft.attempt(line, record, partial(_add, draft))
        else:
            draft.set_aside(record.get("type"), record)
    draft.close()


def _add(draft: Draft, record: Json) -> None:
    parts: list[Part] = []
    for block in record["message"]["content"]:
        if block["type"] == "tool_use":
            parts.append(
                tool_call(block.get("id") or f"call_{len(parts)}", block["name"], block.get("input"))
            )
        else:
            parts.append(Text(block["text"]) if block["type"] == "text" else Opaque(block))
    message = Message(record["role"], parts)
    if message.role == "user" and (typed := _TYPED.search(message.text)):
        if not draft.details.title:
            draft.details.name_after(Message("user", [Text(typed[1])]))
    elif message.role == "user" and message.text.startswith("<user_info>"):
        as_harness(message)
    draft.add(message)
    for call in message.tool_calls:  # with none, a model would be told that each was interrupted
        draft.add(Message("tool", [ToolResult(call.id, _NO_RESULT)], synthetic=True))
