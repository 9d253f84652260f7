"""A chat for Gemini CLI."""

import hashlib
import os
import re
from itertools import count
from pathlib import Path
from uuid import uuid4

from turnkeep import File, Text
from turnkeep.interchange.fields import Json, as_object, as_text, home_of, iso_time, json_file
from turnkeep.interchange.handoff.handover import (
    Exchange,
    Handover,
    base64_of,
    file_time,
    files_in,
    json_lines,
    text_in,
)

PROGRAM, MEDIA_TYPES = "gemini", ("image/", "application/pdf")
# On resuming, Gemini CLI drops a prompt that starts so.
_NOT_RESTATED = ("<session_context>", "<hook_context>", "/", "?")


def new_id() -> str:
    return str(uuid4())


def text(handover: Handover) -> str:
    now = iso_time(handover.now_ms)  # it deletes a session whose header is old
    header = {"sessionId": handover.id, "startTime": now, "lastUpdated": now, "summary": handover.title}
    header["projectHash"] = hashlib.sha256(os.fsencode(handover.directory)).hexdigest()
    records: list[Json] = []
    for step in handover.steps:
        parts = list(map(_part, step.content))
        typed = text_in(step.content).lstrip()
        if not step.is_reply and (not typed or typed.startswith(_NOT_RESTATED)):
            parts.insert(0, {"text": "[Prompt]\n"})
        record = {"id": new_id(), "timestamp": iso_time(step.time_ms), "content": parts}
        records.append({**record, "type": "gemini" if step.is_reply else "user"})
        if step.exchanges:
            records[-1]["toolCalls"] = list(map(_call, step.exchanges))
    records[0] |= handover.marker
    return json_lines([header, *records])


def place(handover: Handover) -> Path:
    name = file_time(handover.now_ms, "session-%Y-%m-%dT%H-%M")
    return _project(handover.directory) / "chats" / f"{name}-{handover.id[:8]}.jsonl"


def arguments(handover: Handover, path: Path) -> list[str]:
    return ["--resume", handover.id]


def _project(directory: str) -> Path:
    """Its folder for that directory. A new one gets the mark by which Gemini CLI adopts it."""
    home = home_of("GEMINI_CLI_HOME", "") / ".gemini"
    known = as_object(json_file(home / "projects.json").get("projects"))
    if slug := as_text(known.get(directory)):
        return home / "tmp" / slug
    stem = re.sub("[^a-z0-9]+", "-", os.path.basename(directory).lower()).strip("-") or "project"
    for number in count():
        folder = home / "tmp" / (f"{stem}-{number}" if number else stem)
        mark = folder / ".project_root"
        if not folder.exists() and folder.name not in known.values():
            folder.mkdir(parents=True)
            mark.write_bytes(os.fsencode(directory))
        if mark.is_file() and mark.read_bytes().strip() == os.fsencode(directory):
            break
    return folder


def _call(one: Exchange) -> Json:
    named = {"id": one.call.id, "name": one.call.name}
    response = {**named, "response": {"error" if one.is_error else "output": text_in(one.output)}}
    return {
        **named,
        "args": one.call.arguments,
        "status": "error" if one.is_error else "success",
        "timestamp": iso_time(one.time_ms),
        "result": [{"functionResponse": response}, *map(_part, files_in(one.output))],
    }


def _part(part: Text | File) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    return {"inlineData": {"mimeType": part.media_type, "data": base64_of(part)}}
