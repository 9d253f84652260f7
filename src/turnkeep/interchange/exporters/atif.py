"""A session as an ATIF trajectory."""

import base64
import json
from collections.abc import Sequence
from importlib.metadata import version

from turnkeep import SessionReader
from turnkeep.history.quirks import WEB_IMAGES
from turnkeep.inspection import SessionFacts
from turnkeep.interchange.exporters.outline import Step, outline, strict, text_for
from turnkeep.interchange.fields import Json, iso_time
from turnkeep.model.entries import Boundary
from turnkeep.model.messages import File, Part, Reasoning, ToolCall, ToolResult, Usage

_SOURCES = {"assistant": "agent", "user": "user", "system": "system"}


def export_atif(reader: SessionReader) -> str:
    return json.dumps(strict(_trajectory(reader, set())), indent=2) + "\n"


def _trajectory(reader: SessionReader, ancestors: set[str]) -> Json:
    items = outline(reader)
    steps = [{"step_id": number, **_step(item)} for number, item in enumerate(items, 1)]
    steps = steps or [{"step_id": 1, "source": "system", "message": ""}]  # ATIF wants at least one
    trajectory: Json = {
        "schema_version": "ATIF-v1.7",
        "session_id": reader.id,
        "trajectory_id": reader.id,
        "agent": {"name": "turnkeep", "version": version("turnkeep")},
        "steps": steps,
        "final_metrics": {
            f"total_{name}": sum(step.get("metrics", {}).get(name, 0) for step in steps)
            for name in ("prompt_tokens", "completion_tokens", "cached_tokens")
        }
        | {"total_steps": len(steps)},
    }
    lineage = ancestors | {reader.id}
    children = [child for child in SessionFacts(reader).subagents(recursive=False) if child.id not in lineage]
    if children:
        trajectory["subagent_trajectories"] = [_trajectory(child, lineage) for child in children]
    return trajectory


def _step(item: Step | Boundary) -> Json:
    if isinstance(item, Boundary):
        step: Json = {"timestamp": iso_time(item.time_ms), "source": "system"}
        step["message"] = "The context was compacted." if item.summary else "The context was cleared."
        if item.summary:
            step["observation"] = {"results": [{"content": _content(item.summary.parts)}]}
        kind = "compaction" if item.summary else "pruning"
        return step | {"extra": {"context_management": {"type": kind, "boundary": "replace"}}}
    message = item.message
    step = {"timestamp": iso_time(message.time_ms), "source": _SOURCES[message.role]}
    step["message"] = _content(message.parts, "" if message.role == "assistant" else "\n")
    if message.role != "assistant":
        return step
    optional: Json = {
        "model_name": message.origin and message.origin.model,
        "reasoning_content": "\n\n".join(
            p.text for p in message.parts if isinstance(p, Reasoning) and p.text
        ),
        "tool_calls": [_call(call) for call in message.tool_calls],
        "observation": item.results and {"results": [_result(result) for result in item.results.values()]},
        "metrics": message.usage and _metrics(message.usage),
    }
    return step | {key: value for key, value in optional.items() if value}


def _call(call: ToolCall) -> Json:
    arguments = call.arguments if call.complete else {"unparsed": call.raw_arguments}
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}


def _result(result: ToolResult) -> Json:
    content = result.content if isinstance(result.content, str) else _content(result.content)
    return {"source_call_id": result.call_id, "content": content} | (
        {"extra": {"is_error": True}} if result.is_error else {}
    )


def _metrics(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "extra": {
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
        },
    }


def _content(parts: Sequence[Part], separator: str = "\n") -> str | list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, File) and part.media_type in WEB_IMAGES and (part.data or part.url):
            address = (
                part.url or f"data:{part.media_type};base64,{base64.b64encode(part.data or b'').decode()}"
            )
            blocks.append({"type": "image", "source": {"media_type": part.media_type, "path": address}})
        elif text := text_for(part):
            blocks.append({"type": "text", "text": text})
    if all(block["type"] == "text" for block in blocks):
        return separator.join(block["text"] for block in blocks)
    return blocks
