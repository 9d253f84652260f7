"""pi: a header, then entries linked by `parentId` (version 1 is a plain list)."""

from pathlib import Path
from typing import Any

from turnkeep.interchange.fields import (
    Json,
    as_cost,
    as_object,
    as_text,
    as_time,
    file_from_base64,
    home_of,
    injected,
    json_column,
    rest_of,
    simplest,
    tool_call,
    usage_with_cache,
)
from turnkeep.interchange.importers import signatures
from turnkeep.interchange.importers.tree import json_objects, parents_first, report_gap
from turnkeep.interchange.marker import Marker
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import File, Message, Opaque, Part, Text, ToolResult, Usage

_MAPPED = frozenset(
    {"role", "content", "timestamp", "provider", "model", "stopReason", "toolCallId", "isError", "output"}
)
_KNOWN = (
    "session",
    "session_info",
    "model_change",
    "thinking_level_change",
    "label",
    "custom",
    "message system",
)
_ROLES = {"user", "assistant", "toolResult", "bashExecution"}


def locations() -> list[Path]:
    return [home_of("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"]


def recognises(source: Source) -> bool:
    return any(
        (record.get("type") == "session" and "id" in record and "cwd" in record)
        or (
            record.get("type") == "message"
            and as_text(as_object(record.get("message")).get("role")) in _ROLES
        )
        for record in source.objects
    )


def read(source: Source, intake: Intake) -> None:
    # Some builds put a record of their own ahead of the header.
    first = next((record for record in source.objects if record.get("type") in ("session", "message")), {})
    session = _Session(source, intake, first) if first.get("type") == "session" else None
    for line, record in parents_first(json_objects(source), "id", "parentId"):
        if record.get("type") == "session" and (not session or record.get("id") != session.id):
            if session:
                session.draft.close()
            session = _Session(source, intake, record)
        elif not session:
            source.report(line, "the session's header is missing")
            # The file is named <time>_<id>.jsonl.
            session = _Session(source, intake, {"id": source.path.name.partition(".")[0].rpartition("_")[2]})
        session.feed(line, record)
    if session:
        session.draft.close()


class _Session:
    def __init__(self, source: Source, intake: Intake, header: Json) -> None:
        self.id = header.get("id")
        self.draft: Draft = intake.begin(str(self.id), marker=Marker.of(header), recorded_as=str(self.id))
        if parent := as_text(header.get("parentSession")):
            self.draft.details.forked_from = parent.removesuffix(".jsonl").rpartition("_")[2]
        source.version = f"format {header.get('version', 1)!s:.20}"
        self.draft.details.work_in(header.get("cwd"))
        self.draft.details.created_ms = as_time(header.get("timestamp"))
        self._source = source
        self._ends: dict[str, int] = {}
        self._starts: dict[str | int, int] = {}  # the position ahead of each entry, by id and by index
        self._count = 0

    def feed(self, line: int, record: Json) -> None:
        draft, id = self.draft, as_text(record.get("id"))
        if id in self._ends:
            return
        if parent := as_text(record.get("parentId")):
            if parent in self._ends:
                draft.position = self._ends[parent]
            else:
                draft.keep(report_gap(self._source, line, parent, at_start=not draft.position))
        elif "parentId" in record:
            draft.position = 0
        self._starts[id] = self._starts[self._count] = draft.position
        self._count += 1
        draft.attempt(line, record, self._convert)
        if id:
            self._ends[id] = draft.position

    def _convert(self, record: Json) -> None:
        draft, time_ms = self.draft, as_time(record.get("timestamp"))
        if "usage" in record and (usage := _usage(record)):  # of a summary
            draft.spend((record.get("id"), time_ms), usage, None, time_ms, in_copies=True)
        match record.get("type"):
            case "message" if message := _message(record["message"]):
                message.time_ms = time_ms or as_time(record["message"].get("timestamp"))
                message.metadata = rest_of(record["message"], _MAPPED) or None
                costs = as_object(record["message"]["usage"].get("cost")) if message.usage else None
                draft.add(message, cost=as_cost(costs.get("total")) if costs else None)
            case "compaction":
                kept = self._starts.get(
                    record.get("firstKeptEntryId") or record.get("firstKeptEntryIndex", -1)
                )
                summary = injected(record["summary"], time_ms)
                summary.metadata = rest_of(record, ("type", "summary", "timestamp"))
                draft.compact(summary, 0 if kept is None else draft.first_after(kept))
            case "branch_summary":
                draft.add(injected(f"Summary of a branch that was left:\n\n{record['summary']}", time_ms))
            case "custom_message":
                message = _custom(record)
                message.time_ms, message.metadata = time_ms, rest_of(record, _MAPPED)
                draft.add(message)
            case kind:
                if kind == "session_info":
                    draft.details.name(record.get("name"), "user")
                origin = signatures.origin_of(as_text(record.get("provider")), as_text(record.get("modelId")))
                draft.details.use_model(origin.provider, origin.model)
                if level := as_text(record.get("thinkingLevel")):
                    draft.details.choices.update(thinking=level != "off", effort=level)
                kind = f"message {record['message']['role']}" if kind == "message" else kind
                if kind in _KNOWN:
                    draft.keep(record, time_ms)
                else:
                    draft.set_aside(kind, record, time_ms)


def _message(data: Json) -> Message | None:
    match data["role"]:
        case "user":
            return Message("user", list(_content(data["content"])))
        case "assistant":
            return _reply(data)
        case "toolResult":
            content = simplest(_content(data.get("content") or ""))
            return Message("tool", [ToolResult(data["toolCallId"], content, bool(data.get("isError")))])
        case "bashExecution":
            message = injected(f"The user ran `{data['command']}`:\n```\n{data.get('output') or ''}\n```")
            message.audience = "display" if data.get("excludeFromContext") else "all"
            return message
        case "custom" | "hookMessage":
            return _custom(data)
    return None


def _custom(data: Json) -> Message:
    parts: list[Part] = list(_content(data["content"]))
    return Message("user", parts, synthetic=True, audience="all" if data.get("display") else "model")


def _content(blocks: Any) -> list[Text | File | Opaque]:
    return [Text(blocks)] if isinstance(blocks, str) else [_block(block) for block in blocks]


def _block(block: Json) -> Text | File | Opaque:
    match block.get("type"):
        case "text":
            return Text(block["text"])
        case "image":
            return file_from_base64(block["data"], block.get("mimeType"))
    return Opaque(block)


def _reply(data: Json) -> Message:
    reply = signatures.Reply(as_text(data.get("provider")), as_text(data.get("model")))
    blocks = data["content"]
    for block in [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks:
        match block.get("type"):
            case "thinking":
                signature = as_text(block.get("thinkingSignature"))
                item = as_object(json_column(signature)) if signature.startswith("{") else {}
                if item.get("type") == "reasoning":
                    reply.think_as_openai(
                        block.get("thinking", ""), item.get("id"), item.get("encrypted_content")
                    )
                else:
                    reply.think(block.get("thinking", ""), signature, redacted=bool(block.get("redacted")))
            case "toolCall":
                reply.call(
                    tool_call(block["id"], block["name"], block.get("arguments")),
                    block.get("thoughtSignature"),
                )
            case _:
                reply.parts.append(_block(block))
    message = reply.message()
    message.stop_reason = as_text(data.get("stopReason")) or None
    message.interrupted = message.stop_reason in ("aborted", "error")
    message.usage = _usage(data)
    return message


def _usage(data: Json) -> Usage | None:
    if not (counts := as_object(data.get("usage"))):
        return None
    return usage_with_cache(
        counts.get("input"), counts.get("output"), counts.get("cacheRead"), counts.get("cacheWrite")
    )
