"""A session as Zed's shared thread: what its action `agent: load thread from clipboard` takes."""

import base64
import io
import json
import uuid
from collections.abc import Sequence

import zstandard

from turnkeep import SessionReader
from turnkeep.interchange.exporters.outline import Step, outline, strict, text_for
from turnkeep.interchange.fields import Json
from turnkeep.interchange.importers.zed.messages import is_wrapped_input
from turnkeep.model.entries import Boundary
from turnkeep.model.messages import File, Part, Reasoning, ToolCall, ToolResult

_NO_RESULT = "No result was recorded. The tool may or may not have taken effect."


def export_zed(reader: SessionReader, *, compactions: bool = True) -> str:
    info, used_ids = reader.info(), set[str]()
    messages: list[Json] = []
    for index, item in enumerate(outline(reader)):
        parts: Sequence[Part] = []
        if not isinstance(item, Boundary):
            if item.message.role == "assistant":
                messages.append({"Agent": _agent(item, used_ids)})
                continue
            parts = item.message.parts
        elif item.summary and compactions:
            messages.append({"Compaction": {"Summary": item.summary.text}})
        elif item.summary:
            parts = item.summary.parts
        if content := _content(parts):
            id = uuid.uuid5(uuid.NAMESPACE_OID, ascii((info.id, index)))
            messages.append({"User": {"id": str(id), "content": content}})
    thread = {
        "title": info.title or info.id,
        "messages": messages,
        "updated_at": info.updated_at.isoformat().replace("+00:00", "Z"),
        "model": None,
        "version": "1.0.0",
    }
    # Zed does not trim the text, so it has no line end.
    return base64.b64encode(zstandard.compress(json.dumps(strict(thread)).encode(), 3)).decode()


def export_for_older_zed(reader: SessionReader) -> str:
    """Builds without compaction refuse a whole thread that has one, so a summary becomes user text."""
    return export_zed(reader, compactions=False)


def _agent(step: Step, used_ids: set[str]) -> Json:
    content: list[Json] = []
    results: Json = {}
    origin = step.message.origin
    is_anthropic = (origin.provider if origin else step.message.format) == "anthropic"
    for part in step.message.parts:
        if isinstance(part, ToolCall):
            id = part.id if part.id and part.id not in used_ids else f"call_{part.key.replace('-', '_')}"
            used_ids.add(id)
            content.append({"ToolUse": _call(id, part)})
            results[id] = _result(id, part, step.results.get(part.key))
        elif not isinstance(part, Reasoning):
            content += [{"Text": text}] if (text := text_for(part)) else []
        elif part.redacted:
            content += [{"RedactedThinking": part.signature}] if is_anthropic and part.signature else []
        elif part.text or is_anthropic:
            content.append(
                {"Thinking": {"text": part.text, "signature": part.signature if is_anthropic else None}}
            )
    return {"content": content, "tool_results": results, "reasoning_details": None}


def _call(id: str, call: ToolCall) -> Json:
    arguments = call.arguments
    return {
        "id": id,
        "name": call.name,
        "raw_input": call.raw_arguments,
        "input": {"type": "json", "value": arguments} if is_wrapped_input(arguments) else arguments,
        "is_input_complete": call.complete,
        "thought_signature": None,
    }


def _result(id: str, call: ToolCall, result: ToolResult | None) -> Json:
    given = result.content if result else _NO_RESULT
    parts = [{"Text": given}] if isinstance(given, str) else _content(given)
    if len(parts) != 1:  # older builds take one part only
        parts = [{"Text": "\n".join(part.get("Text", "[Attached image]") for part in parts)}]
    is_error = result.is_error if result else True
    return {
        "tool_use_id": id,
        "tool_name": call.name,
        "is_error": is_error,
        "content": parts[0],
        "output": None,
    }


def _content(parts: Sequence[Part]) -> list[Json]:
    content: list[Json] = []
    for part in parts:
        if isinstance(part, File) and (image := _png(part)):
            size = {"width": int.from_bytes(image[16:20]), "height": int.from_bytes(image[20:24])}
            content.append({"Image": {"source": base64.b64encode(image).decode(), "size": size}})
        elif text := text_for(part):
            content.append({"Text": text})
    return content


def _png(file: File) -> bytes | None:
    """Zed takes no other kind of image. Converting needs Pillow; without it the image is only named."""
    if not file.data or not file.media_type.startswith("image/"):
        return None
    if file.data.startswith(b"\x89PNG"):
        return file.data
    try:
        from PIL import Image
    except ImportError:
        return None
    output = io.BytesIO()
    try:
        with Image.open(io.BytesIO(file.data), formats=("JPEG", "GIF", "WEBP", "BMP")) as image:
            image.convert("RGBA").save(output, "PNG")
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return output.getvalue()
