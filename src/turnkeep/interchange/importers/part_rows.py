"""What opencode and ZCode share: sessions of messages of parts, with call and result in one part."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_object,
    as_text,
    as_time,
    digest,
    file_from_url,
    json_column,
    rest_of,
    simplest,
    tool_call,
)
from turnkeep.interchange.importers import signatures
from turnkeep.interchange.pipeline.details import todos_from
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.reading.database import Database, Row, quoted
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import File, Message, Opaque, Text, ToolResult, Usage
from turnkeep.model.values import to_json

_IDS = ("sessionID", "messageID")
_KNOWN_TABLES = re.compile(
    r"todo|permission|input_history|\w+_usage|session_(share|input|entry|target|context_epoch)"
)
_KNOWN_PARTS = (
    "text",
    "tool",
    "step-start",
    "step-finish",
    "patch",
    "snapshot",
    "compaction",
    "retry",
    "agent",
    "timeline",
)


class Stored(Struct):
    """A message of the source, with its parts."""

    id: str
    info: Json
    parts: list[Json]

    def part(self, kind: str) -> Json | None:
        return next((part for part in self.parts if part.get("type") == kind), None)

    @property
    def time_ms(self) -> int:
        return as_time(as_object(self.info.get("time")).get("created"))


class Decoder:
    """Turns stored messages into neutral ones."""

    def __init__(
        self,
        draft: Draft,
        source: Source,
        usage_of: Callable[[Json], Usage],
        attachment: Callable[[Json], Text | File],
    ) -> None:
        self.draft, self._source = draft, source
        self.starts: dict[str, int] = {}  # the position ahead of each message
        self._usage_of = usage_of
        self._attachment = attachment

    def replay(
        self, stored: Sequence[Stored], active: Sequence[Stored], add: Callable[[Stored], None]
    ) -> None:
        """Add the active branch, then hang each other message after the one stored before it."""
        draft, ends = self.draft, {}

        def put(item: Stored) -> None:
            self.starts[item.id] = draft.position
            record = {"info": item.info, "parts": item.parts}
            draft.attempt(f"message {item.id}", record, lambda _: add(item))
            ends[item.id] = draft.position

        for item in active:
            put(item)
        tip, choices = draft.position, dict(draft.details.choices)
        draft.position = 0
        for item in stored:
            if item.id not in ends:
                put(item)
            draft.position = ends[item.id]
        draft.position, draft.details.choices = tip, choices

    def messages(self, item: Stored) -> list[Message]:
        for part in item.parts:
            if part.get("type") not in (*_KNOWN_PARTS, "reasoning", "file", "subtask"):
                self._source.not_understood(f"part {part.get('type')}", part)
        if item.info["role"] == "assistant":
            steps = _steps(item.parts)
            messages = [message for step in steps for message in self._step(item, step, len(steps) == 1)]
        else:
            messages = [self._input(item)]
        first = messages[0]
        first.metadata = {"id": item.id, **rest_of(item.info, ("role", *_IDS)), **(first.metadata or {})}
        return messages

    def _input(self, item: Stored) -> Message:
        message, others, typed = Message("user", [], time_ms=item.time_ms), [], False
        for part in item.parts:
            if part.get("type") == "text" and not part.get("ignored"):
                message.parts.append(Text(part["text"]))
                typed |= not part.get("synthetic")
            elif part.get("type") == "file":
                message.parts.append(self._attachment(part))
                typed = True
            elif part.get("type") == "subtask":
                message.parts.append(Text(part["prompt"]))
                others.append(part)
                typed = True
            else:
                others.append(part)
        message.synthetic = not typed
        if not message.parts:
            message.parts += [Text(part["text"]) for part in others if part.get("type") == "text"]
            message.audience = "display"
        message.metadata = {"parts": others} if others else None
        return message

    def _step(self, item: Stored, parts: list[Json], is_whole: bool) -> list[Message]:
        info = item.info
        provider, model = (
            as_text(info.get(f"{key}ID") or info.get(f"{key}Id")) for key in ("provider", "model")
        )
        reply, others, results = signatures.Reply(provider, model), [], []
        tools = {part.get("callID") or id(part): part for part in parts if part.get("type") == "tool"}
        tokens = info.get("tokens") if is_whole else None
        for part in parts:
            native = as_object(part.get("metadata"))
            match part.get("type"):
                case "text" if not part.get("ignored"):
                    reply.parts.append(Text(part["text"]))
                case "reasoning":
                    _think(reply, part.get("text", ""), native)
                case "tool" if tools[part.get("callID") or id(part)] is part:
                    state = part["state"]
                    call = tool_call(part.get("callID"), part["tool"], state.get("input") or state.get("raw"))
                    reply.call(call, as_object(native.get("google")).get("thoughtSignature"))
                    if state.get("status") in ("completed", "error"):
                        results.append(self._result(call.id, state, item.time_ms))
                case kind:
                    if kind == "step-finish" and not tokens:
                        tokens = part.get("tokens")
                    others.append(rest_of(part, _IDS))
        message = reply.message()
        message.time_ms, message.metadata = item.time_ms, {"parts": others} if others else None
        message.usage = self._usage_of(tokens) if isinstance(tokens, dict) and tokens else None
        message.stop_reason = as_text(info.get("finish")) or None
        message.interrupted = bool(info.get("error")) or "completed" not in as_object(info.get("time"))
        if not message.parts and not message.interrupted:
            message.audience = "display"
        return [message, *results]

    def _result(self, call_id: str, state: Json, time_ms: int) -> Message:
        failed = state["status"] == "error"
        output = state.get("error" if failed else "output", "")
        parts: list[Text | File | Opaque] = [Text(output if isinstance(output, str) else to_json(output))]
        parts += map(self._attachment, as_array(state.get("attachments")))
        return Message(
            "tool",
            [ToolResult(call_id, simplest(parts), failed)],
            time_ms=as_time(as_object(state.get("time")).get("end")) or time_ms,
            metadata=rest_of(state, ("status", "input", "output", "error", "attachments")),
        )


def inline_attachment(part: Json) -> Text | File:
    """A file part's inline content. A path is named and never read."""
    url, name = as_text(part.get("url")), as_text(part.get("filename")) or None
    if url.startswith(("data:", "http://", "https://")):
        return file_from_url(url, part.get("mime"), name)
    return Text(f"[Attached file: {name or url}]")


def session_rows(
    source: Source, database: Database, order: str, part_order: str
) -> Iterator[tuple[Row, "Rows"]]:
    """Each session, parents first as a rule, with a way to read its other rows."""
    tables = [table for table in ("session", "session_v2") if database.has(table, "id")]
    # An upgrade copies sessions to the newer table, and leaves the older one frozen.
    rows = {
        row["id"]: row for table in tables for row in database.select(table, "1 ORDER BY time_created, rowid")
    }
    for row in rows.values():
        source.version = as_text(row.get("version")) or source.version
        yield row, Rows(source, database, row["id"], order, part_order)
    known = " UNION ALL ".join(f"SELECT id FROM {table}" for table in tables)
    for table in database.tables:
        if "message" not in table or not database.has(table, "session_id"):
            continue
        [row] = database.rows(f"SELECT count(*) AS n FROM {quoted(table)} WHERE session_id NOT IN ({known})")
        if row["n"]:
            source.report("", f"{row['n']:,} messages belong to no session and were left out")


class Rows:
    """The rows of one session."""

    def __init__(self, source: Source, database: Database, session: str, order: str, part_order: str) -> None:
        self._source, self._database, self._session = source, database, session
        self._order, self._part_order = order, part_order

    def of(self, table: str, order: str = "rowid") -> list[Row]:
        if not self._database.has(table, "session_id"):
            return []
        return list(
            self._database.select(table, f"session_id = ? ORDER BY {order}", self._session, raw="data")
        )

    def stamp(self, session: Row) -> bytes | None:
        """It changes with any row of the session. None where rows do not say when they last changed."""
        database, facts = self._database, list[Row]()
        for table in database.tables:
            if database.has(table, "session_id"):
                is_dated = database.has(table, "time_updated")
                if not is_dated and ("message" in table or table == "part"):
                    return None
                sql = f"SELECT count(*), {'total(time_updated % 1000000007)' if is_dated else 0}"
                facts += database.rows(f"{sql} FROM {quoted(table)} WHERE session_id = ?", self._session)
        return digest(session, facts)

    def began_at(self) -> object:
        if not self._database.has("message", "time_created"):
            return None
        sql = "SELECT min(time_created) AS time FROM message WHERE session_id = ?"
        return next(self._database.rows(sql, self._session))["time"]

    def messages(self, draft: Draft) -> list[Stored]:
        stored = {}
        for row in self.of("message", self._order):
            # Without its own data a message is judged by its parts.
            info = self.data(draft, "message", row) or {}
            info.setdefault(
                "time", {"created": row.get("time_created"), "completed": row.get("time_updated")}
            )
            stored[row["id"]] = Stored(row["id"], info, [])
        for row in self.of("part", self._part_order):
            if part := self.data(draft, "part", row):
                if row["message_id"] in stored:
                    stored[row["message_id"]].parts.append(part)
                else:
                    self._source.report(f"part {row['id']}", "its message is missing; it was set aside")
                    draft.keep(part)
        for item in stored.values():
            is_reply = any(item.part(kind) for kind in ("tool", "reasoning", "step-start"))
            item.info.setdefault("role", "assistant" if is_reply else "user")
        return list(stored.values())

    def keep_others(self, draft: Draft) -> None:
        """Keep the session's rows of every other table, and take its todos."""
        for table in self._database.tables:
            if table not in ("message", "part", "session_message"):
                for row in self.of(table, "1"):
                    data = {"data": json_column(row["data"]) or row["data"]} if "data" in row else {}
                    if not _KNOWN_TABLES.fullmatch(table):
                        self._source.not_understood(f"table {table}", row | data)
                    draft.keep({"table": table, **row, **data})
        if self._database.has("todo", "position") and (todos := self.of("todo", "position")):
            draft.details.todos = todos_from(todos)

    def data(self, draft: Draft, table: str, row: Row) -> Json | None:
        data = json_column(row["data"])
        if isinstance(data, dict):
            return data
        self._source.report(f"{table} {row['id']}", "its data is not a JSON object; it was set aside")
        draft.keep({"table": table, **row})
        return None


def describe(draft: Draft, session: Json) -> None:
    """Take a session's metadata from its row, or from the `info` of an export."""
    details, times = draft.details, as_object(session.get("time"))
    if not as_text(session.get("title")).startswith(("New session - ", "Child session - ")):
        details.name(session.get("title"), "user" if session.get("title_source") == "custom" else "generated")
    details.work_in(session.get("directory"))
    details.created_ms = as_time(session.get("time_created") or times.get("created"))
    details.updated_ms = as_time(session.get("time_updated") or times.get("updated"))
    details.parent = as_text(session.get("parent_id") or session.get("parentID"))
    details.kind = "subagent" if details.parent else "chat"
    draft.keep({"table": "session", **session})


def _steps(parts: list[Json]) -> list[list[Json]]:
    """Older releases put every request of a turn in one message."""
    steps: list[list[Json]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and any(p.get("type") == "step-finish" for p in steps[-1]):
            steps.append([])
        steps[-1].append(part)
    return steps


def _think(reply: signatures.Reply, text: Any, native: Json) -> None:
    if openai := as_object(native.get("openai")):
        reply.think_as_openai(text, openai.get("itemId"), openai.get("reasoningEncryptedContent"))
        return
    signed = as_object(native.get("anthropic") or native.get("bedrock") or native.get("google"))
    redacted = signed.get("redactedData")
    reply.think(
        text, signed.get("signature") or signed.get("thoughtSignature") or redacted, redacted=bool(redacted)
    )
