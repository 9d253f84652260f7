"""A rollout for Codex."""

import json
import tomllib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

from turnkeep import File, Text
from turnkeep.interchange.fields import Json, as_text, home_of, iso_time
from turnkeep.interchange.handoff.handover import Handover, data_url, file_time, files_in, json_lines, text_in

PROGRAM, MEDIA_TYPES = "codex", ("image/",)


def new_id() -> str:
    return str(uuid4())


def text(handover: Handover) -> str:
    return json_lines(
        {"timestamp": iso_time(time_ms), "type": kind, "payload": payload}
        for time_ms, kind, payload in _records(handover)
    )


def place(handover: Handover) -> Path:
    name = file_time(handover.now_ms, "%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S")
    return home_of("CODEX_HOME", ".codex") / "sessions" / f"{name}-{handover.id}.jsonl"


def arguments(handover: Handover, path: Path) -> list[str]:
    return ["resume", handover.id]


def _records(handover: Handover) -> Iterator[tuple[int, str, Json]]:
    header = {"id": handover.id, "timestamp": iso_time(handover.now_ms), "cwd": handover.directory}
    header |= {"originator": "turnkeep", "cli_version": version("turnkeep"), "source": "cli"}
    yield handover.now_ms, "session_meta", {**header, "model_provider": _provider(), **handover.marker}
    for step in handover.steps:
        if step.content:
            role, kind = ("assistant", "output_text") if step.is_reply else ("user", "input_text")
            content = [_block(part, kind) for part in step.content]
            yield step.time_ms, "response_item", {"type": "message", "role": role, "content": content}
            # Without these copies, Codex neither lists the session nor shows its turns.
            event = "agent_message" if step.is_reply else "user_message"
            yield step.time_ms, "event_msg", {"type": event, "message": text_in(step.content)}
        for call in (one.call for one in step.exchanges):
            item = {"type": "function_call", "call_id": call.id, "name": call.name}
            yield (
                step.time_ms,
                "response_item",
                {**item, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            )
        for one in step.exchanges:
            blocks = [_block(part, "input_text") for part in one.output]
            output = blocks if files_in(one.output) else text_in(one.output)
            item = {"type": "function_call_output", "call_id": one.call.id}
            yield one.time_ms, "response_item", {**item, "output": output}


def _block(part: Text | File, kind: str) -> Json:
    if isinstance(part, Text):
        return {"type": kind, "text": part.text}
    return {"type": "input_image", "image_url": data_url(part)}


def _provider() -> str:
    """Codex lists only the sessions of the provider that it is set to."""
    try:
        with (home_of("CODEX_HOME", ".codex") / "config.toml").open("rb") as file:
            return as_text(tomllib.load(file).get("model_provider")) or "openai"
    except (OSError, ValueError):
        return "openai"
