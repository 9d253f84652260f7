"""A file for `opencode import`. Only opencode itself writes to its database."""

import os
import secrets
from importlib.metadata import version
from itertools import count
from pathlib import Path

import platformdirs

from turnkeep import File, Text
from turnkeep.interchange.fields import Json, as_array, as_object, as_text, home_of, json_file
from turnkeep.interchange.handoff.handover import Exchange, Handover, data_url, files_in, json_lines, text_in
from turnkeep.model.entries import now_ms

PROGRAM, MEDIA_TYPES = "opencode", ("image/", "application/pdf")
_NO_TOKENS = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}


def new_id() -> str:
    return _id("ses", ~(now_ms() * 4096))  # its sessions' ids fall with time


def text(handover: Handover) -> str:
    provider, model = _model(handover)
    # Its messages' ids rise with time, and its own next one has to come after these.
    ticks = count(handover.now_ms * 4096 - sum(1 + len(s.content) + len(s.exchanges) for s in handover.steps))
    messages, prompt = [], ""
    for step in handover.steps:
        id = _id("msg", next(ticks))
        info: Json = {"id": id, "sessionID": handover.id, "agent": "build", "time": {"created": step.time_ms}}
        if step.is_reply:
            info |= {"role": "assistant", "parentID": prompt, "providerID": provider, "modelID": model}
            info |= {"mode": "build", "path": dict.fromkeys(("cwd", "root"), handover.directory), "cost": 0}
            info |= {"tokens": _NO_TOKENS, "finish": "tool-calls" if step.exchanges else "stop"}
            info["time"]["completed"] = step.time_ms
        else:
            prompt = id
            info |= {"role": "user", "model": {"providerID": provider, "modelID": model}}
        own = {"sessionID": handover.id, "messageID": id}
        parts = [*map(_part, step.content), *(_tool(one, own) for one in step.exchanges)]
        messages.append({"info": info, "parts": [{"id": _id("prt", next(ticks)), **own, **p} for p in parts]})
    session: Json = {
        "id": handover.id,
        "slug": "turnkeep",
        "title": handover.title,
        "version": version("turnkeep"),
    }
    session |= {"time": dict.fromkeys(("created", "updated"), handover.now_ms), "metadata": handover.marker}
    return json_lines([{"info": session, "messages": messages}])


def place(handover: Handover) -> Path:
    return platformdirs.user_cache_path("turnkeep") / f"{handover.id}.json"


def arguments(handover: Handover, path: Path) -> list[str]:
    return ["--session", handover.id]


def loading_arguments(path: Path) -> list[str]:
    return ["import", str(path)]


def _id(prefix: str, tick: int) -> str:
    return f"{prefix}_{tick % 2**48:012x}{secrets.token_hex(7)}"


def _model(handover: Handover) -> tuple[str, str]:
    """opencode goes on with the model that the messages name, and fails if it is not set up."""
    folders = Path(handover.directory), home_of("XDG_CONFIG_HOME", ".config") / "opencode"
    files = [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]
    for path in [*map(Path, filter(None, [os.environ.get("OPENCODE_CONFIG")])), *files]:
        provider, _, model = as_text(json_file(path).get("model")).partition("/")
        if model:
            return provider, model
    state = json_file(home_of("XDG_STATE_HOME", ".local/state") / "opencode/model.json")
    for recent in map(as_object, as_array(state.get("recent"))):
        return as_text(recent.get("providerID")), as_text(recent.get("modelID"))
    handover.remarks.append("opencode's own model was not found: choose one in it, or add -m PROVIDER/MODEL")
    origin = next((one.origin for one in reversed(handover.originals) if one.origin), None)
    return (origin.provider, origin.model) if origin else ("unknown", "unknown")


def _tool(one: Exchange, own: Json) -> Json:
    state: Json = {"input": one.call.arguments, "time": {"start": one.time_ms, "end": one.time_ms}}
    if one.is_error:
        state |= {"status": "error", "error": text_in(one.output)}
    else:
        files = [{"id": _id("prt", 0), **own, **_part(file)} for file in files_in(one.output)]
        state |= {"status": "completed", "output": text_in(one.output), "attachments": files}
        state |= {"title": one.call.name, "metadata": {}}
    return {"type": "tool", "tool": one.call.name, "callID": one.call.id, "state": state}


def _part(part: Text | File) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "file", "mime": part.media_type, "url": data_url(part), "filename": part.name or "file"}
