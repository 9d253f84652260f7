"""A session for pi."""

import re
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

from turnkeep import File, Text
from turnkeep.interchange.fields import Json, home_of, iso_time
from turnkeep.interchange.handoff.handover import Handover, base64_of, json_lines

PROGRAM, MEDIA_TYPES = "pi", ("image/",)
_ZEROS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_NO_USAGE = {**_ZEROS, "totalTokens": 0, "cost": {**_ZEROS, "total": 0}}  # pi crashes on a reply with none


def new_id() -> str:
    return str(uuid4())


def text(handover: Handover) -> str:
    header = {"type": "session", "version": 3, "id": handover.id, "timestamp": iso_time(handover.now_ms)}
    lines: list[Json] = []
    for message in _messages(handover):
        links = {"id": f"{len(lines):08x}", "parentId": lines[-1]["id"] if lines else None}
        lines.append(
            {"type": "message", **links, "timestamp": iso_time(message["timestamp"]), "message": message}
        )
    return json_lines([{**header, "cwd": handover.directory, **handover.marker}, *lines])


def place(handover: Handover) -> Path:
    folder = re.sub(r"[/\\:]", "-", handover.directory.removeprefix("/"))
    name = f"{re.sub('[:.]', '-', iso_time(handover.now_ms))}_{handover.id}.jsonl"
    return home_of("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions" / f"--{folder}--" / name


def arguments(handover: Handover, path: Path) -> list[str]:
    return ["--session", handover.id]


def _messages(handover: Handover) -> Iterator[Json]:
    for step in handover.steps:
        message: Json = {
            "role": "user",
            "content": list(map(_block, step.content)),
            "timestamp": step.time_ms,
        }
        if step.is_reply:
            message |= {
                "role": "assistant",
                "usage": _NO_USAGE,
                "stopReason": "toolUse" if step.exchanges else "stop",
            }
        message["content"] += [
            {"type": "toolCall", "id": one.call.id, "name": one.call.name, "arguments": one.call.arguments}
            for one in step.exchanges
        ]
        yield message
        for one in step.exchanges:
            result = {"role": "toolResult", "toolCallId": one.call.id, "toolName": one.call.name}
            content = list(map(_block, one.output))
            yield {**result, "content": content, "isError": one.is_error, "timestamp": one.time_ms}


def _block(part: Text | File) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image", "mimeType": part.media_type, "data": base64_of(part)}
