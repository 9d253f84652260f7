"""Qwen Code: lines linked by `parentUuid` as in Claude Code, which hold Gemini's parts."""

import re
from pathlib import Path

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_count,
    as_object,
    as_text,
    as_time,
    home_of,
    injected,
    rest_of,
    tool_call,
)
from turnkeep.interchange.importers import signatures
from turnkeep.interchange.importers.gemini_cli import part_of, result_of
from turnkeep.interchange.importers.outputs import keep_whole_output
from turnkeep.interchange.importers.tree import json_objects, parents_first, report_gap
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Message, Origin, Usage

_MAPPED = ("type", "message", "parentUuid", "sessionId", "timestamp", "cwd", "model", "usageMetadata")
_SAVED_OUTPUT = re.compile(r"Tool output was too large.{0,40}\n.{0,40}saved to: .*[/\\](\w+)[/\\](.+)")


def locations() -> list[Path]:
    return [home_of("QWEN_HOME", ".qwen") / "projects"]


def is_companion(path: str) -> bool:
    return "/.qwen/projects/" in path and not path.endswith(".jsonl")


def recognises(source: Source) -> bool:
    return any(
        "uuid" in record and ("parts" in as_object(record.get("message")) or "systemPayload" in record)
        for record in source.objects[:5]
    )


def read(source: Source, intake: Intake) -> None:
    chats: dict[tuple[str, str], _Chat] = {}
    for line, record in parents_first(json_objects(source), "uuid", "parentUuid"):
        key = as_text(record.get("sessionId")), as_text(record.get("agentId"))
        if key not in chats:
            chats[key] = _Chat(source, intake, record, *key)
        chats[key].feed(line, record)
    for chat in chats.values():
        chat.finish()


class _Chat:
    def __init__(self, source: Source, intake: Intake, first: Json, session: str, agent: str) -> None:
        id = f"agent-{agent}" if agent else session or source.path.name.partition(".")[0]
        self._draft = intake.begin(id, identity=(session, id), recorded_as=id)
        self._source, source.version = source, as_text(first.get("version"))
        self._ends: dict[str, int] = {}
        self._unclaimed: list[tuple[Json, int]] = []  # responses that are reported, and no reply's so far
        details = self._draft.details
        details.work_in(first.get("cwd"))
        details.forked_from = as_text(as_object(first.get("forkedFrom")).get("sessionId"))
        if agent:
            details.kind, details.parent = "subagent", session

    def feed(self, line: int, record: Json) -> None:
        draft, parent = self._draft, as_text(record.get("parentUuid"))
        if parent in self._ends:
            draft.position = self._ends[parent]
        elif parent:
            draft.keep(report_gap(self._source, line, parent, at_start=not draft.position))
        elif "parentUuid" in record:
            draft.position = 0
        draft.attempt(line, record, self._convert)
        if uuid := as_text(record.get("uuid")):
            self._ends[uuid] = draft.position

    def finish(self) -> None:
        for event, time_ms in self._unclaimed:  # summaries, titles and the like
            origin = Origin("", as_text(event.get("model")))
            name = event.get("response_id"), event.get("event.timestamp")
            self._draft.spend(name, _reported(event), origin, time_ms, in_copies=True)
        self._draft.close()

    def _convert(self, record: Json) -> None:
        time_ms, kind = as_time(record.get("timestamp")), record.get("type")
        if kind == "system":
            return self._note(record, as_object(record.get("systemPayload")), time_ms)
        if kind not in ("user", "assistant", "tool_result"):
            return self._draft.set_aside(kind, record, time_ms)
        for message in _messages(record["message"], as_text(record.get("model"))):
            message.time_ms, message.metadata = time_ms, rest_of(record, _MAPPED)
            message.synthetic = kind == "user" and record.get("provenance", "real_user") != "real_user"
            if counts := as_object(record.get("usageMetadata")):
                names = ("prompt", "candidates", "cachedContent", "thoughts", "total")
                message.usage = _usage(*(counts.get(f"{name}TokenCount") for name in names))
                same = [one for one in self._unclaimed[-8:] if _reported(one[0]) == message.usage]
                if same:
                    self._unclaimed.remove(same[-1])
            self._draft.add(message, (record.get("uuid"), time_ms))
            if message.role == "tool" and (saved := _SAVED_OUTPUT.match(message.text[:1000])):
                self._keep_output(*saved.groups())
        return None

    def _keep_output(self, folder: str, name: str) -> None:
        path = self._source.path.absolute()
        home = next((one.parent for one in path.parents[2:4] if one.name == "projects"), path.parent)
        keep_whole_output(self._draft, self._source, home / "tmp", folder, name)

    def _note(self, record: Json, payload: Json, time_ms: int) -> None:
        draft, event = self._draft, as_object(payload.get("uiEvent"))
        # A subagent's requests are counted from its own file. Those that tend Qwen's memory have none.
        is_own = (as_text(event.get("subagent_name")) or "managed-").startswith("managed-")
        if event.get("event.name") == "qwen-code.api_response" and is_own:
            self._unclaimed.append((event, time_ms))
        elif record.get("subtype") == "custom_title":
            draft.details.name(
                payload.get("customTitle"), "generated" if payload.get("titleSource") == "auto" else "user"
            )
        elif history := as_array(payload.get("compressedHistory")):
            summary, *kept = [message for content in history for message in _messages(content, "")]
            draft.compact(injected(summary.text, time_ms))
            for message in kept:  # the transcript has them already
                message.time_ms, message.audience = time_ms, "model"
                draft.add(message)
        draft.keep(record, time_ms)


def _messages(content: Json, model: str) -> list[Message]:
    blocks = content["parts"]
    if content.get("role") != "model":
        responses = [block for block in blocks if "functionResponse" in block]
        results = [
            Message("tool", [result_of(one["functionResponse"].get("id"), [one])]) for one in responses
        ]
        others = [part_of(block) for block in blocks if "functionResponse" not in block]
        return results + [Message("user", list(others))] * bool(others)
    reply = signatures.Reply("", model)
    for block in blocks:
        if call := block.get("functionCall"):
            reply.call(tool_call(call.get("id"), call["name"], call.get("args")))
        elif block.get("thought"):
            reply.think(block.get("text", ""))
        else:
            reply.parts.append(part_of(block))
    return [reply.message()]


def _reported(event: Json) -> Usage:
    names = ("input", "output", "cached_content", "thoughts", "total")
    return _usage(*(event.get(f"{name}_token_count") for name in names))


def _usage(*counts: object) -> Usage:
    prompt, output, cached, thoughts, total = map(as_count, counts)
    # Whether output includes thoughts depends on the provider; the total tells.
    return Usage(prompt, output + thoughts * (total == prompt + output + thoughts), cached, 0, thoughts)
