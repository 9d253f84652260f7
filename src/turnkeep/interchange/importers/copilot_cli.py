"""GitHub Copilot CLI: a folder for each session, with a log of events."""

import re
from collections import deque
from pathlib import Path

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_count,
    as_harness,
    as_object,
    as_text,
    as_time,
    file_from_base64,
    home_of,
    injected,
    notice,
    rest_of,
    tool_call,
)
from turnkeep.interchange.importers import signatures
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import File, Message, Origin, Text, ToolResult, Usage

_KNOWN = re.compile(
    r"abort|assistant\.(turn_\w+|reasoning)|tool\.(execution_start|user_requested)"
    r"|(hook|model|permission|subagent|skill)\..*"
    r"|session\.(start|resume|shutdown|info|warning|truncation|task_complete"
    r"|(compaction|usage)_.*|.*_changed?)"
)
# Characters of earlier prompts in one summary. Every summary repeats them, so they need a bound.
_MAX_REPEATED = 100_000


def locations() -> list[Path]:
    return [home_of("COPILOT_HOME", ".copilot") / "session-state"]


def is_companion(path: str) -> bool:
    return bool(re.search(r"/session-state/[^/]+/(?!events\.jsonl$)", path))


def recognises(source: Source) -> bool:
    return any(
        record.get("type") in ("session.start", "user.message") and "data" in record
        for record in source.objects[:5]
    )


def read(source: Source, intake: Intake) -> None:
    header = as_object(next(iter(source.objects), {}).get("data"))
    id = as_text(header.get("sessionId")) or source.path.absolute().parent.name
    source.version = as_text(header.get("copilotVersion"))
    threads = {"": _Thread(intake.begin(id, recorded_as=id))}
    for line, record in json_objects(source):
        agent = as_text(record.get("agentId") or as_object(record.get("data")).get("parentToolCallId"))
        if agent not in threads:
            threads[agent] = _Thread(draft := intake.begin(f"agent-{agent}", identity=(id, agent)))
            draft.details.kind, draft.details.parent = "subagent", threads[""].draft.id
        threads[agent].draft.attempt(line, record, threads[agent].convert)
    for thread in threads.values():
        thread.draft.details.work_in(as_object(header.get("context")).get("cwd"))
        thread.finish()


class _Thread:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._summarised: int | None = None
        self._unclaimed: dict[str, tuple[Json, int]] = {}  # usage, by the id of its request
        self._prompts: deque[tuple[int, str]] = deque()  # the latest, with their positions
        self._prompts_length = 0

    def finish(self) -> None:
        for name, (counts, time_ms) in self._unclaimed.items():
            origin = Origin("", as_text(counts.get("model")))
            self.draft.spend((name, time_ms), _usage(counts), origin, time_ms, in_copies=True)
        self.draft.close()

    def convert(self, record: Json) -> None:
        kind, data, time_ms = record["type"], as_object(record.get("data")), as_time(record.get("timestamp"))
        if message := self._message(kind, data):
            message.time_ms = time_ms
            message.metadata = rest_of(data, ("content", "toolRequests", "result", "attachments"))
            position = self.draft.add(message)
            if message.is_prompt:
                self._remember(position, data["content"])
            return
        if kind == "session.usage_record":
            self._unclaimed[as_text(data["usage"].get("apiCallId")) or str(record.get("id"))] = (
                data["usage"],
                time_ms,
            )
        elif kind == "session.compaction_complete" and data.get("success") and data.get("summaryContent"):
            counts = as_object(data.get("compactionTokensUsed"))
            if all(_usage(counts) != _usage(other) for other, _ in self._unclaimed.values()):
                self._unclaimed[str(record.get("id"))] = counts, time_ms
            # It summarises in the background, and keeps what was said meanwhile.
            kept = 0 if self._summarised is None else self.draft.first_after(self._summarised)
            self.draft.compact(injected(self._summary(data["summaryContent"], kept), time_ms), kept)
        elif kind == "session.compaction_start":
            self._summarised = self.draft.position
        elif kind == "session.context_cleared":
            self.draft.compact(None, 0, time_ms)
            self._prompts, self._prompts_length = deque(), 0
        elif not _KNOWN.fullmatch(kind):
            self.draft.set_aside(kind, record, time_ms)
            return
        self.draft.keep(record, time_ms)

    def _remember(self, position: int, prompt: str) -> None:
        self._prompts.append((position, text := f"<user_message>\n{prompt}\n</user_message>\n"))
        self._prompts_length += len(text)
        while self._prompts_length > _MAX_REPEATED:
            self._prompts_length -= len(self._prompts.popleft()[1])

    def _summary(self, summary: str, kept: int) -> str:
        """Copilot sends the summarised prompts along with it, and writes down only the summary."""
        prompts = "".join(text for position, text in self._prompts if not kept or position < kept)
        return f"The user's messages so far:\n{prompts}\nA summary:\n{summary}" if prompts else summary

    def _message(self, kind: str, data: Json) -> Message | None:
        match kind:
            case "user.message":
                files = [_attachment(as_object(one)) for one in as_array(data.get("attachments"))]
                is_typed = not data.get("isAutopilotContinuation") and data.get("source") in (None, "user")
                return Message("user", [Text(data["content"]), *files], synthetic=not is_typed)
            case "assistant.message":
                return self._reply(data)
            case "tool.execution_complete":
                text = as_object(data.get("result")).get("content") or as_object(data.get("error")).get(
                    "message"
                )
                failed = not data.get("success") or as_object(data.get("shellExecution")).get("exitCode")
                return Message("tool", [ToolResult(data["toolCallId"], text or "", bool(failed))])
            case "system.message":
                return as_harness(Message("system", [Text(data["content"])]))
            case "system.notification":
                return injected(data["content"])
            case "session.error":
                return notice(data["message"])
        return None

    def _reply(self, data: Json) -> Message:
        reply = signatures.Reply("", as_text(data.get("model")))
        if data.get("reasoningText"):
            reply.think(data["reasoningText"])
        if data.get("content"):
            reply.parts.append(Text(data["content"]))
        for call in as_array(data.get("toolRequests")):
            reply.call(tool_call(call["toolCallId"], call["name"], call.get("arguments")))
        message = reply.message()
        counts, _ = self._unclaimed.pop(as_text(data.get("apiCallId")), (data, 0))
        message.usage = _usage(counts)  # older releases give only the reply's own `outputTokens`
        return message


def _attachment(given: Json) -> Text | File:
    name = as_text(given.get("displayName") or given.get("path"))
    if as_text(given.get("data")):
        return file_from_base64(given["data"], given.get("mimeType"), name)
    return Text(f"[Attached: {name}]\n{as_text(given.get('text'))}".rstrip())


def _usage(counts: Json) -> Usage:
    names = ("input", "output", "cacheRead", "cacheWrite", "reasoning")
    given, output, read, written, reasoning = (as_count(counts.get(f"{name}Tokens")) for name in names)
    return Usage(given, output, read, written, reasoning)
