"""opencode's newer table, `session_message`, put into the shape of its older `message` and `part`."""

from turnkeep.interchange.fields import Json, as_array, as_object, as_text
from turnkeep.interchange.importers.part_rows import Stored

_SWITCHES = ("agent-switched", "model-switched", "location-switched", "idle")


def is_bookkeeping(kind: str, data: Json) -> bool:
    return kind in _SWITCHES or (kind == "compaction" and data.get("status", "completed") != "completed")


def as_stored(id: str, kind: str, data: Json) -> Stored | None:
    """None for a kind that is not known."""
    info = {"role": "user", "time": data.get("time")}
    match kind:
        case "user":
            files = [_file(as_object(file)) for file in as_array(data.get("files"))]
            return Stored(id, info, [{"type": "text", "text": data["text"]}, *files])
        case "synthetic" | "skill" | "system":
            info["harness"] = kind == "system"
            return Stored(id, info, [{"type": "text", "text": data["text"], "synthetic": True}])
        case "shell":
            output = as_object(data.get("output")).get("output") or data.get("output") or ""
            text = f"The user ran `{data['command']}`:\n```\n{output}\n```"
            return Stored(id, info, [{"type": "text", "text": text, "synthetic": True}])
        case "compaction":  # the turns that it keeps are text too
            text = "\n\n".join(filter(None, (data["summary"], data.get("recent"))))
            info |= {"role": "assistant", "summary": True, "tokens": data.get("tokens")}
            info["time"] = {"completed": 0, **as_object(data.get("time"))}
            return Stored(id, info, [{"type": "text", "text": text}])
        case "assistant":
            model = as_object(data.get("model"))
            info = {key: value for key, value in data.items() if key not in ("content", "model")}
            info |= {"role": "assistant", "providerID": model.get("providerID"), "modelID": model.get("id")}
            return Stored(id, info, [_part(part, model) for part in data["content"]])
    return None


def _part(part: Json, model: Json) -> Json:
    if part.get("type") == "reasoning":
        native = part.get("providerMetadata") or {as_text(model.get("providerID")): part.get("state")}
        return {"type": "reasoning", "text": part.get("text", ""), "metadata": native}
    if part.get("type") != "tool":
        return part
    given = part["state"]
    content = list(map(as_object, as_array(given.get("content"))))
    text = "\n".join(item["text"] for item in content if "text" in item)
    files = [item for item in content if item.get("type") == "file"] + [*as_array(given.get("attachments"))]
    state = {"status": given.get("status"), "input": given.get("input")}
    state["time"] = {"end": as_object(part.get("time")).get("completed")}
    state["attachments"] = list(map(_file, files))
    if given.get("status") == "error":
        state["error"] = "\n".join(filter(None, (as_object(given.get("error")).get("message"), text)))
    else:
        state["output"] = text if content else given.get("result") or given.get("structured") or ""
    native = as_object(part.get("provider")).get("metadata") or {"google": part.get("providerState")}
    return {
        "type": "tool",
        "callID": part.get("id"),
        "tool": part["name"],
        "state": state,
        "metadata": native,
    }


def _file(file: Json) -> Json:
    url = f"data:{file.get('mime')};base64,{file['data']}" if "data" in file else file.get("uri")
    return {"type": "file", "url": url, "mime": file.get("mime"), "filename": file.get("name")}
