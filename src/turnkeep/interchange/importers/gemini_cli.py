"""Gemini CLI: one JSON document, or a log of updates to it that has to be replayed."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_count,
    as_harness,
    as_object,
    as_text,
    as_time,
    file_from_base64,
    file_from_url,
    home_of,
    injected,
    notice,
    rest_of,
    simplest,
    tool_call,
)
from turnkeep.interchange.importers import signatures
from turnkeep.interchange.importers.outputs import keep_whole_output
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.marker import Marker
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source, file_within
from turnkeep.model.messages import File, Message, Opaque, Text, ToolResult, Usage
from turnkeep.model.values import to_json

_MAPPED = frozenset({"type", "timestamp", "content", "thoughts", "tokens", "model", "toolCalls"})
_CONTEXT = ("<session_context>", "This is the Gemini CLI. We are setting up the context")
# Gemini CLI leaves prompts that start so out of the list when it restates it.
_NOT_RESTATED = (*_CONTEXT, "<hook_context>", "/", "?")
_SAVED_OUTPUT = re.compile(r"For full output see: (.*tool-outputs[/\\](?:([\w-]+)[/\\])?.+)")
_WORKSPACE = re.compile(r"Workspace Directories:\**\s*- (.+)|working in the directory: (.+)")
# A message is rewritten as its tools finish, which is over by the time this many more have come.
_UNSETTLED = 200


def locations() -> list[Path]:
    return sorted((home_of("GEMINI_CLI_HOME", "") / ".gemini/tmp").glob("*/chats"))


def recognises(source: Source) -> bool:
    return any(
        ("sessionId" in record and ("projectHash" in record or "startTime" in record))
        or "$set" in record
        or "$rewindTo" in record
        or "$patch" in record
        for record in source.objects
    )


def read(source: Source, intake: Intake) -> None:
    chat = None
    for line, record in json_objects(source):
        if not chat or record.get("sessionId", chat.id) != chat.id:
            if chat:
                chat.finish()
            if "sessionId" not in record:
                source.report(line, "the session's header is missing")
            chat = _Chat(source, intake, record)
        chat.feed(line, record)
    if chat:
        chat.finish()


class _Chat:
    def __init__(self, source: Source, intake: Intake, header: Json) -> None:
        self.id = as_text(header.get("sessionId")) or source.path.name.partition(".")[0]
        is_subagent = header.get("kind") == "subagent"
        # Some releases give a subagent, or the chat after /clear, the id of the session it began in.
        name = f"agent-{self.id}" if is_subagent else self.id
        # `gemini --session-file` copies the messages under a header of its own.
        marker = next(filter(None, map(Marker.of, source.objects)), None)
        self._draft: Draft = intake.begin(
            name,
            identity=(name, header.get("startTime")),
            marker=marker and replace(marker, written_as=name),
            recorded_as=name,
        )
        self._source = source
        self._unsettled: dict[str, tuple[int, Json]] = {}
        self._before: dict[str, int] = {}  # the position ahead of each message
        self._prompts: list[tuple[str, str, int]] = []  # of the model's context: id, text and position ahead
        self._answered: set[str] = set()
        self._line = 0
        details, folder = self._draft.details, source.path.absolute().parent
        details.created_ms = as_time(header.get("startTime"))
        if is_subagent:
            details.kind = "subagent"
            if folder.parent.name == "chats":
                details.parent, folder = folder.name, folder.parent
        if folder.name == "chats" and (root := file_within(folder.parent, ".project_root")):
            details.work_in(root.read_text("utf-8", "replace").strip())

    def feed(self, line: int, record: Json) -> None:
        self._line = line
        self._draft.attempt(line, record, self._apply)

    def finish(self) -> None:
        self._settle()
        self._draft.close()

    def _apply(self, record: Json) -> None:
        if "$rewindTo" in record:
            self._settle()
            self._rewind(self._before[record["$rewindTo"]])
        elif "$patch" in record:
            self._patch(record["$patch"])
        elif "$set" in record or "sessionId" in record:
            changes = record.get("$set", record)
            self._draft.details.name(changes.get("summary"))
            for folder in as_array(changes.get("directories")):
                self._draft.details.work_in(folder)
            if "messages" in changes:
                self._replace(changes["messages"])
            if rest := rest_of(changes, ("messages", "lastUpdated")):
                self._draft.keep(rest)
        else:
            self._put(record)

    def _put(self, record: Json) -> None:
        id = record.get("id")
        if not isinstance(id, str):
            self._draft.set_aside(next(iter(record), ""), record)
        elif id in self._before:
            self._draft.keep(record)
        else:
            self._unsettled[id] = self._line, record
            if "model" in record:  # the copies that a compression makes name none, and must stay unsettled
                self._settle(leave=_UNSETTLED)

    def _patch(self, patch: Json) -> None:
        for update in [*as_array(patch.get("updates")), *[patch] * ("id" in patch)]:
            line, old = self._unsettled.get(update["id"], (0, {}))
            # Most restate a message as the API has it. Only other words make it another message.
            if old and _said(update) not in ("", _said(old)):
                self._unsettled[update["id"]] = line, {**old, "content": update["content"]}
        if unknown := patch.keys() - {"id", "content", "toolCalls", "updates", "removeIds", "orderIds"}:
            self._source.unknown[f"$patch field {min(unknown):.40}"] += 1
        if removed := set(as_array(patch.get("removeIds"))):
            self._remove(removed, {id: rank for rank, id in enumerate(as_array(patch.get("orderIds")))})
        self._draft.keep({"$patch": patch})

    def _remove(self, removed: set[str], order: dict[str, int]) -> None:
        """A compression appends a summary and copies of what it keeps, then removes the originals."""
        self._settle(leave=len(list(takewhile(lambda id: id not in removed, reversed(self._unsettled)))))
        added, self._unsettled = [record for _, record in self._unsettled.values()], {}
        kept = [
            {"id": id, "type": "user", "content": text} for id, text, _ in self._prompts if id not in removed
        ]
        if ending := list(takewhile(removed.__contains__, reversed(self._before))) if not added else []:
            self._rewind(self._before[ending[-1]])
        if len(kept) < len(self._prompts):
            self._replace(sorted([*kept, *added], key=lambda record: order.get(record["id"], -1)))
        else:
            for record in added:
                self._put(record)
        for id in removed:
            self._before.pop(id, None)

    def _settle(self, leave: int = 0) -> None:
        while len(self._unsettled) > leave:
            id = next(iter(self._unsettled))
            self._before[id] = self._draft.position
            self._draft.attempt(*self._unsettled.pop(id), self._add)

    def _rewind(self, position: int) -> None:
        self._draft.position = position
        self._prompts = [prompt for prompt in self._prompts if prompt[2] < position]

    def _replace(self, records: Any) -> None:
        """The whole list is restated at a start, resume, rewind or compaction; its prompts tell which."""
        self._settle()
        old = self._prompts
        new = [(index, record) for index, record in enumerate(records) if _typed_text(record)]

        def agree(known: list[tuple[str, str, int]], given: list[tuple[int, Json]]) -> bool:
            pairs = zip(known, given, strict=False)
            return all(
                id == record.get("id") or text == _typed_text(record) for (id, text, _), (_, record) in pairs
            )

        start = len(records)
        if agree(old, new):
            if len(new) < len(old):
                self._rewind(old[len(new)][2])
            elif not old:
                start = 0
            elif len(new) > len(old):
                start = new[len(old)][0]
        else:
            (_, summary), *kept = new
            tail = old[len(old) - len(kept) :] if 0 < len(kept) <= len(old) else []
            is_kept = bool(tail) and agree(tail, kept)
            message = injected(_typed_text(summary), as_time(summary.get("timestamp")))
            self._prompts = [(summary.get("id", ""), message.text, self._draft.position)]
            self._draft.compact(message, self._draft.first_after(tail[0][2]) if is_kept else 0)
            if is_kept:
                for (_, text, before), (_, copy) in zip(tail, kept, strict=True):
                    self._prompts.append((copy.get("id", ""), text, before))
                    self._before[copy.get("id", "")] = before
            elif kept:
                start = kept[0][0]
        for record in records[start:]:
            self._put(record)

    def _add(self, record: Json) -> None:
        time_ms, before = as_time(record.get("timestamp")), self._draft.position
        match record["type"]:
            case "user":
                messages = self._inputs(record)
            case "gemini":
                messages = self._reply(record)
            case "info" | "error" | "warning" if text := _text_of(record):
                messages = [notice(text)]
            case kind:
                messages = []
                self._draft.set_aside(kind, record, time_ms)
        for message in messages:
            message.time_ms = message.time_ms or time_ms
            message.metadata = message.metadata or rest_of(record, _MAPPED)
            self._draft.add(message, (self._draft.id, record["id"]))
            if message.role == "tool" and (saved := _SAVED_OUTPUT.search(message.text[:1000])):
                folder, project = f"tool-outputs/{saved[2] or ''}", self._source.path.absolute().parent.parent
                keep_whole_output(self._draft, self._source, project, folder.rstrip("/"), saved[1])
        if text := _typed_text(record):
            self._prompts.append((record["id"], text, before))

    def _inputs(self, record: Json) -> list[Message]:
        blocks = _blocks(record["content"])
        responses = [block["functionResponse"] for block in blocks if "functionResponse" in block]
        if responses:
            # Mostly a second copy of results that came with the calls.
            unseen = [block for block in responses if block.get("id") not in self._answered]
            return [Message("tool", [result_of(r.get("id"), [{"functionResponse": r}])]) for r in unseen]
        message = Message("user", [part_of(block) for block in blocks])
        if message.text.startswith(_CONTEXT):
            as_harness(message)
            if folder := _WORKSPACE.search(message.text):
                self._draft.details.work_in((folder[1] or folder[2]).strip())
        elif message.text.startswith("<hook_context>") and message.text.rstrip().endswith("</hook_context>"):
            message.synthetic, message.audience = True, "model"
        return [message]

    def _reply(self, record: Json) -> list[Message]:
        reply = signatures.Reply("google", as_text(record.get("model")))
        for thought in as_array(record.get("thoughts")):
            subject, description = thought.get("subject"), thought.get("description") or ""
            reply.think(f"**{subject}**\n{description}" if subject else description)
        calls = as_array(record.get("toolCalls"))
        for block in _blocks(record.get("content") or []):
            if call := block.get("functionCall"):
                if not calls:
                    reply.call(
                        tool_call(call.get("id"), call["name"], call.get("args")),
                        block.get("thoughtSignature"),
                    )
            elif block.get("thought"):
                reply.think(block.get("text", ""))
            else:
                reply.parts.append(part_of(block))
        results = []
        self._answered = set()
        for call in calls:
            reply.call(tool_call(call.get("id"), call["name"], call.get("args")))
            if call.get("result"):
                result = result_of(call.get("id"), _blocks(call["result"]))
                result.is_error |= call.get("status") in ("error", "cancelled")
                rest = rest_of(call, ("id", "name", "args", "result", "timestamp"))
                results.append(
                    Message("tool", [result], time_ms=as_time(call.get("timestamp")), metadata=rest)
                )
                self._answered.add(result.call_id)
        message = reply.message()
        if counts := as_object(record.get("tokens")):
            prompt, tool, output, thoughts, cached = (
                as_count(counts.get(key)) for key in ("input", "tool", "output", "thoughts", "cached")
            )
            message.usage = Usage(prompt + tool, output + thoughts, cached, 0, thoughts)
        return [message, *results]


def _blocks(content: Any) -> list[Json]:
    blocks = content if isinstance(content, list) else [content]
    return [{"text": block} if isinstance(block, str) else block for block in blocks]


def _text_of(record: Json) -> str:
    return "\n".join(block["text"] for block in _blocks(record.get("content") or []) if "text" in block)


def _typed_text(record: Json) -> str:
    """The text of a prompt or a compaction's summary; empty for any other message."""
    text = _text_of(record) if record.get("type") == "user" else ""
    return "" if text.lstrip().startswith(_NOT_RESTATED) else text


def _said(record: Json) -> str:
    blocks = _blocks(record.get("content") or [])
    return "".join(block["text"] for block in blocks if "text" in block and not block.get("thought")).strip()


def part_of(block: Json) -> Text | File | Opaque:
    if "text" in block:
        return Text(block["text"])
    if media := block.get("inlineData"):
        return file_from_base64(media["data"], media.get("mimeType"))
    if media := block.get("fileData"):
        return file_from_url(media["fileUri"], media.get("mimeType"))
    return Opaque(block)


def result_of(call_id: object, blocks: list[Json]) -> ToolResult:
    parts: list[Text | File | Opaque] = []
    failed = False
    for block in blocks:
        if "functionResponse" not in block:
            parts.append(part_of(block))
            continue
        response = as_object(block["functionResponse"].get("response"))
        failed |= "error" in response
        value = response.get("output", response.get("error")) if len(response) == 1 else None
        parts.append(Text(value if isinstance(value, str) else to_json(response)))
        parts += map(part_of, as_array(block["functionResponse"].get("parts")))
    return ToolResult(str(call_id or ""), simplest(parts), failed)
