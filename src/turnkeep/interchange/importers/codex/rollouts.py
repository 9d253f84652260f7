"""Codex: a rollout, which logs OpenAI Responses items among events that repeat them for display."""

import re
from pathlib import Path

from msgspec.structs import replace

from turnkeep.interchange.fields import (
    Json,
    add_usage,
    as_array,
    as_count,
    as_harness,
    as_name,
    as_object,
    as_text,
    as_time,
    digest,
    home_of,
    injected,
    json_column,
    native_message,
)
from turnkeep.interchange.importers.codex.files import INDEX, Home, records_before, thread_of
from turnkeep.interchange.importers.signatures import origin_of
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.marker import Marker
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Memo, Source
from turnkeep.model.messages import Message, Origin, Text, ToolResult, Usage
from turnkeep.model.values import to_json

_ENVELOPES = {"session_meta", "response_item", "event_msg", "turn_context", "compacted"}
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|recommended_plugins"
    r"|permissions instructions|(?P<of_the_task>skill|subagent_notification|goal_context))>)"
)
# Bookkeeping, and events that only repeat response items for display.
_KNOWN = re.compile(
    r"session_meta|world_state|None|ghost_snapshot|inter_agent_communication_metadata|error|warning"
    r"|(task|turn|item|thread|context|collab)_\w+|\w+_(begin|end|request|update|review_mode|raw_content)"
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)
_AFTER_EDITOR_CONTEXT = "## My request for Codex:"
_SHOWN = re.compile(r"\s*<(turn_aborted|user_shell_command|user_action)>")


def locations() -> list[Path]:
    home = home_of("CODEX_HOME", ".codex")
    return [home / "sessions", home / "archived_sessions"]


def companions() -> list[Path]:
    return [home_of("CODEX_HOME", ".codex") / INDEX]


def is_companion(path: str) -> bool:
    return path.endswith(f"/{INDEX}")


def stamp(path: Path, memo: Memo) -> str:
    return digest(Home.of(path, memo).names.get(thread_of(path))).hex()


def recognises(source: Source) -> bool:
    return any(
        (as_text(record.get("type")) in _ENVELOPES and "payload" in record)
        or record.get("record_type") == "state"
        or _is_legacy_header(record)
        for record in source.having("payload", "record_type", "instructions")
    )


def read(source: Source, intake: Intake) -> None:
    rollout = None
    for line, record in json_objects(source):
        is_header = record.get("type") == "session_meta" or _is_legacy_header(record)
        header = as_object(record.get("payload", record)) if is_header else {}
        if not rollout or (is_header and not rollout.claims(header)):
            if rollout:
                rollout.finish()
            if not is_header:
                source.report(line, "the session's header is missing")
            # The file is named rollout-<time>-<id>.jsonl.
            id = as_text(header.get("id")) or source.path.name.partition(".")[0][-36:]
            draft = intake.begin(id, marker=Marker.of(header), recorded_as=id)
            rollout = _Rollout(draft, id, header)
            source.version = as_text(header.get("cli_version"))
            _take_from_other_files(source, rollout, id, record)
        rollout.feed(line, record)
    if rollout:
        rollout.finish()


def _take_from_other_files(source: Source, rollout: "_Rollout", id: str, record: Json) -> None:
    home, draft, header = Home.of(source.path, source.memo), rollout.draft, as_object(record.get("payload"))
    rollout.name = home.names.get(id, "")
    if header.get("history_mode") not in (None, "legacy", "paginated"):
        source.unknown[f"history mode {header['history_mode']!s:.40}"] += 1
    if home.is_superseded(source.path):
        draft.is_latest = False
    elif header.get("history_base"):
        draft.is_latest = True
    if not (base := header.get("history_base")):
        if as_count(record.get("ordinal")) and record.get("type") == "session_meta":
            source.report(1, f"its first {record['ordinal']} records are in a file that it does not name")
        return
    pieces, broken = home.lineage(header, source.path)
    if broken or not pieces:
        thread = as_object(broken).get("thread_id")
        is_stored = draft.return_to(base)
        outcome = "what was imported before stands in for it" if is_stored else "the session starts after it"
        source.report(1, f"the file with its earlier history (thread {thread!s:.60}) is missing; {outcome}")
        if is_stored:
            return
    for path, end in pieces:
        for earlier in records_before(path, end, source):
            rollout.inherit(earlier)
    rollout.end_inheritance()
    draft.anchor(base)


def _is_legacy_header(record: Json) -> bool:
    return "instructions" in record and "id" in record and "timestamp" in record and "type" not in record


class _Rollout:
    """A request's token count may come before its items, after them, or after its tools' output.

    So the messages of each request are held back until the next request begins.
    """

    def __init__(self, draft: Draft, id: str, header: Json) -> None:
        self.draft = draft
        self._lineage = [id]
        self._copied_from = header.get("forked_from_id")
        # Encrypted reasoning is tied to an account, so a request that names its own scope leaves it out.
        provider = origin_of(as_text(header.get("model_provider")) or "openai", "").provider
        self._origin = Origin(provider, scope="codex")
        self._held: list[Message] = []
        self._reply: Message | None = None
        self._usage: Usage | None = None  # counted, and not yet given to a reply
        self._totals = Usage()
        self._request: object = None
        self._turn_starts: list[int] = []
        self._line = 0
        self._has_usage_records = False
        self._failed: set[str] = set()
        self.name = ""
        details = draft.details
        details.work_in(header.get("cwd"))
        details.created_ms = as_time(header.get("timestamp"))
        if subagent := as_object(header.get("source")).get("subagent"):
            spawn = as_object(as_object(subagent).get("thread_spawn"))
            details.kind, details.parent = "subagent", as_text(spawn.get("parent_thread_id"))
            details.parent = details.parent or as_text(header.get("parent_thread_id"))
            names = (as_text(header.get(key) or spawn.get(key)) for key in ("agent_nickname", "agent_path"))
            details.name(" ".join(filter(None, names)))
        else:
            details.forked_from = as_text(self._copied_from)

    def claims(self, header: Json) -> bool:
        """Whether `header` is this session's own, or that of an ancestor whose history it copied."""
        id = as_text(header.get("id"))
        if id and id == self._copied_from:
            self._lineage.append(id)
            self._copied_from = header.get("forked_from_id")
        return id in self._lineage

    def feed(self, line: int, record: Json) -> None:
        self._line = line
        self.draft.attempt(line, record, self._convert)

    def inherit(self, record: Json) -> None:
        """Take a record of the file that this one goes on from."""
        payload = as_object(record.get("payload"))
        if record.get("type") == "session_meta":
            self._lineage.append(as_text(payload.get("id")))
            if (marker := Marker.of(payload)) and self.draft.details.forked_from == marker.written_as:
                self.draft.details.forked_from = marker.session
        elif payload.get("type") != "thread_name_updated":
            self.feed(1, record)

    def end_inheritance(self) -> None:
        self._settle()
        self._lineage.append(self._lineage[0])

    def finish(self) -> None:
        self._settle()
        self.draft.details.name(self.name, "user")
        if self._usage:
            self.draft.spend(self._request, self._usage, self._origin)
        self.draft.close()

    def _convert(self, record: Json) -> None:
        time_ms, kind = as_time(record.get("timestamp")), record.get("type")
        payload = as_object(record.get("payload", record))
        if (kind == "response_item" or "payload" not in record) and _is_conversation(payload):
            self._hold(payload, time_ms)
            return
        match kind, payload.get("type"):
            case "turn_context", _:
                self._origin = replace(self._origin, model=as_text(payload.get("model")))
                self.draft.details.work_in(payload.get("cwd"))
                self.draft.details.choose(effort=payload.get("effort"))
            case "response_item", "agent_message":
                self._hear(payload, time_ms)
            case "compacted", _:
                self._compact(payload, time_ms)
            case "token_usage_record", _:
                self._count_response(payload, time_ms)
            case "event_msg", "item_completed" | "exec_command_end":
                item = as_object(payload.get("item", payload))
                if item.get("exit_code") or item.get("status") == "failed":
                    self._failed.add(as_text(item.get("call_id") or item.get("id")))
            case "event_msg", "token_count" if self._has_usage_records:
                pass
            case "event_msg", "token_count":
                self._count(as_object(payload.get("info")))
            case "event_msg", "thread_rolled_back":
                self._settle()
                if turns := min(as_count(payload.get("num_turns")), len(self._turn_starts)):
                    self.draft.position = self._turn_starts[-turns]
                    del self._turn_starts[-turns:]
            case "event_msg", "thread_name_updated":
                self.draft.details.name(payload.get("thread_name"), "user")
            case "event_msg", "user_message" | "agent_message" | "agent_reasoning":
                return  # display copies of response items
            case _, inner:
                name = str(inner if kind in ("event_msg", "response_item") else kind)
                if not _KNOWN.fullmatch(name):
                    self.draft.set_aside(name, record, time_ms)
                    return
        self.draft.keep(record, time_ms)

    def _hold(self, item: Json, time_ms: int) -> None:
        if None in item.values():
            item = {key: value for key, value in item.items() if value is not None}
        if item["type"] == "local_shell_call":  # its output is an ordinary function's
            call_id, arguments = item.get("call_id") or item["id"], to_json(item["action"])
            item = {
                "type": "function_call",
                "call_id": call_id,
                "name": "local_shell",
                "arguments": arguments,
            }
        elif item["type"] == "tool_search_call" and "call_id" in item:
            arguments = to_json(item.get("arguments", {}))
            item = {
                "type": "function_call",
                "call_id": item["call_id"],
                "name": "tool_search",
                "arguments": arguments,
            }
        elif item["type"] == "tool_search_output" and "call_id" in item:
            item = {
                "type": "function_call_output",
                "call_id": item["call_id"],
                "output": to_json(item.get("tools", [])),
            }
        elif isinstance(output := item.get("output"), dict):
            item = {**item, "output": as_text(output.get("content")) or to_json(output)}
        elif item["type"] == "function_call" and isinstance(item.get("arguments"), dict):
            item = {**item, "arguments": to_json(item["arguments"])}
        item, has_failed = _with_plain_output(item)
        message = native_message(item, "openai-responses")
        for part in message.parts:
            if type(part) is ToolResult and (has_failed or part.call_id in self._failed):
                part.is_error = True
        message.time_ms = time_ms
        if message.role == "assistant":
            if self._reply and (self._reply.usage or self._held[-1].role != "assistant"):
                self._settle()
            if self._reply:
                self._reply.parts += message.parts
                return
            message.origin, message.fragment = self._origin, False
            self._reply = message
        elif message.role != "tool":
            self._settle()
            self._classify(message)
        self._held.append(message)

    def _hear(self, item: Json, time_ms: int) -> None:
        """What another agent sent to this one, as far as it is not encrypted."""
        texts = [text for block in as_array(item.get("content")) if (text := as_text(block.get("text")))]
        if texts:
            self._settle()
            self._held.append(injected("\n".join(texts), time_ms))

    def _classify(self, message: Message) -> None:
        texts = [part.text for part in message.parts if isinstance(part, Text)]
        found = [_INJECTED.match(text) for text in texts]
        if message.role == "system" or (texts and all(found)):
            as_harness(message).harness = not any(match and match["of_the_task"] for match in found)
            if folder := re.search(r"<cwd>(.*?)</cwd>|Current working directory: (.*)", message.text[:2000]):
                self.draft.details.work_in(folder[1] or folder[2])
        elif texts and _SHOWN.match(texts[0]):
            message.synthetic = True
        elif texts and _AFTER_EDITOR_CONTEXT in texts[0] and not self.draft.details.title:
            typed = texts[0].partition(_AFTER_EDITOR_CONTEXT)[2]
            self.draft.details.name_after(Message("user", [Text(typed)]))

    def _count_response(self, record: Json, time_ms: int) -> None:
        """Unlike the running totals, these are written before the tools run, and so survive a kill."""
        self._has_usage_records = True
        usage, totals = _usage(record.get("usage")), _usage(record.get("thread_token_usage"))
        request = record.get("thread_id"), record.get("response_id"), totals.total_tokens
        origin = replace(self._origin, model=as_text(record.get("model")) or self._origin.model)
        if self._reply and not self._reply.usage:
            self._reply.usage, self._reply.origin, self._request = usage, origin, request
        else:
            self.draft.spend(request, usage, origin, time_ms, in_copies=True)

    def _count(self, info: Json) -> None:
        totals = _usage(info.get("total_token_usage"))
        if totals == self._totals or not totals.total_tokens:
            return
        spent = _usage(info.get("last_token_usage"))
        if not spent.total_tokens:
            spent = add_usage(totals, self._totals, -1)
        self._totals, self._usage = totals, add_usage(self._usage, spent)
        if self._reply and not self._reply.usage:
            self._bill(self._reply)
        elif not self._reply:
            self._request = self._request_name()

    def _bill(self, reply: Message) -> None:
        reply.usage, self._usage, self._request = self._usage, None, self._request_name()

    def _request_name(self) -> object:
        # A fork repeats its ancestors' totals, so these name the same request in both. Stored names were
        # made without cache writes.
        return self._lineage[-1], as_name(replace(self._totals, cache_write_tokens=0))

    def _settle(self) -> None:
        if self._reply and not self._reply.usage and self._usage:
            self._bill(self._reply)
        held, self._held, self._reply = self._held, [], None
        for message in held:
            if message.is_prompt:
                self._turn_starts.append(self.draft.position)
            self.draft.add(message, self._request)

    def _compact(self, payload: Json, time_ms: int) -> None:
        self._settle()
        items = [as_object(item) for item in as_array(payload.get("replacement_history"))]
        summary = as_text(payload.get("message"))
        if not summary and any("encrypted_content" in item for item in items):
            return  # only OpenAI can read this summary, so the earlier history stays in context
        texts = [
            text
            for item in items
            if item.get("role") in ("user", "assistant")
            for block in as_array(item.get("content"))
            if (text := as_text(as_object(block).get("text")))
            if not (found := _INJECTED.match(text)) or found["of_the_task"]
        ]
        if summary and not any(summary in text for text in texts):
            texts.append(summary)
        if texts:
            self.draft.compact(injected("\n\n".join(texts), time_ms))


def _with_plain_output(item: Json) -> tuple[Json, bool]:
    """Codex wraps a command's output in JSON with its exit code. Also gives whether the command failed."""
    if not (output := item.get("output")):
        return item, False
    blocks = [as_object(block) for block in as_array(output)]
    failed, texts = False, [output] if isinstance(output, str) else [as_text(b.get("text")) for b in blocks]
    for index, text in enumerate(texts):
        wrapped = as_object(json_column(text)) if text.startswith("{") and '"exit_code"' in text else {}
        code = as_object(wrapped.get("metadata", wrapped)).get("exit_code")
        if code and isinstance(wrapped.get("output"), str):
            failed, text = True, f"Exit code: {code}\n{wrapped['output']}"
            if blocks:
                blocks[index] = {**blocks[index], "text": text}
            item = {**item, "output": blocks or text}
        elif stated := _EXIT_CODE.search(text[:200].partition("Output:")[0]):
            failed |= stated[1] != "0"
    return item, failed


def _is_conversation(item: Json) -> bool:
    kind = as_text(item.get("type"))
    return kind in ("message", "reasoning") or kind.endswith(("_call", "_output"))


def _usage(counts: object) -> Usage:
    get = as_object(counts).get
    return Usage(
        as_count(get("input_tokens")),
        as_count(get("output_tokens")),
        as_count(get("cached_input_tokens")),
        as_count(get("cache_write_input_tokens")),
        as_count(get("reasoning_output_tokens")),
    )
