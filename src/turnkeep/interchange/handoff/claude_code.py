"""A transcript for Claude Code."""

import re
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

from turnkeep import File, Text
from turnkeep.interchange.fields import Json, home_of, iso_time
from turnkeep.interchange.handoff.handover import Handover, base64_of, json_lines

PROGRAM, MEDIA_TYPES = "claude", ("image/", "application/pdf")
_LONGEST_FOLDER = 200


def new_id() -> str:
    return str(uuid4())


def text(handover: Handover) -> str:
    lines: list[Json] = []
    for role, content, time_ms in _messages(handover):
        message = {"role": role, "content": content}
        if role == "assistant":  # lines with the same id, or none, are taken for one reply
            message["id"] = f"msg_{uuid4().hex}"
        line = {"parentUuid": lines[-1]["uuid"] if lines else None, "isSidechain": False, "type": role}
        line |= {"message": message, "uuid": new_id(), "timestamp": iso_time(time_ms)}
        lines.append(line | {"cwd": handover.directory, "sessionId": handover.id})
    lines[0] |= handover.marker
    return json_lines([*lines, {"type": "ai-title", "aiTitle": handover.title, "sessionId": handover.id}])


def place(handover: Handover) -> Path:
    projects = home_of("CLAUDE_CONFIG_DIR", ".claude") / "projects"
    return projects / _folder(handover)[:_LONGEST_FOLDER] / f"{handover.id}.jsonl"


def arguments(handover: Handover, path: Path) -> list[str]:
    # Claude Code ends a longer folder's name with a hash of its own, and would not find it by id.
    return ["--resume", handover.id if len(_folder(handover)) <= _LONGEST_FOLDER else str(path)]


def _folder(handover: Handover) -> str:
    # JavaScript counts a character beyond U+FFFF as two.
    return re.sub("[^a-zA-Z0-9]", lambda match: "-" * (1 + (match[0] > "\uffff")), handover.directory)


def _messages(handover: Handover) -> Iterator[tuple[str, list[Json], int]]:
    for step in handover.steps:
        calls = [
            {"type": "tool_use", "id": one.call.id, "name": one.call.name, "input": one.call.arguments}
            for one in step.exchanges
        ]
        yield "assistant" if step.is_reply else "user", [*map(_block, step.content), *calls], step.time_ms
        for one in step.exchanges:
            result = {"type": "tool_result", "tool_use_id": one.call.id, "is_error": one.is_error}
            yield "user", [{**result, "content": list(map(_block, one.output))}], one.time_ms


def _block(part: Text | File) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
    return {"type": "image" if part.media_type.startswith("image/") else "document", "source": source}
