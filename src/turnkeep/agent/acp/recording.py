"""Writes what another agent reports into a session, as ordinary messages."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from turnkeep import Message, Reply, Session, SessionReader, Text, ToolCall, ToolResult, Usage
from turnkeep.agent.acp import content
from turnkeep.agent.acp.content import Json
from turnkeep.agent.digest import digest

# The updates that make up a conversation. An agent sends these again when it loads a session.
HISTORY = (
    "user_message_chunk",
    "agent_message_chunk",
    "agent_thought_chunk",
    "tool_call",
    "tool_call_update",
    "plan",
)
_LINK, _CALLS, _LATEST = "acp.link", "acp.calls", "acp.latest"
_ANNOUNCED = "acp.announced"
_CALL_FIELDS = ("title", "name", "kind", "status", "content", "locations", "rawInput", "rawOutput")
_BRIEFING_LENGTH = 40_000
_MAX_TOKENS = 2**40


@dataclass
class Link:
    """The agent's own session behind a recording, and whether it knows the conversation so far."""

    agent_id: str
    briefed: bool = True

    @staticmethod
    def of(session: SessionReader) -> "Link | None":
        return session.entries.get(_LINK, type=Link)


@dataclass
class _Call:
    key: str
    fields: Json
    finished: bool = False


class _CutShort(Exception):
    pass


class Recording:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.link = Link.of(session)
        self.prompts_in_flight = 0
        self._reply: Reply | None = None
        self._open = ExitStack()
        self._message_id: object = None
        self._prompt: list[Json] = []
        self._calls: dict[str, _Call] = {}
        self._terminals: dict[str, str] = {}
        self._announced: dict[str, Json] = session.entries.get(_ANNOUNCED) or {}
        self.add_announced_calls()  # left by a proxy that was killed

    def relink(self, link: Link) -> None:
        self.session.entries.put(_LINK, "", link)
        self.link = link

    def briefing(self) -> str:
        """The conversation so far, for an agent that has lost it."""
        text = digest(self.session.transcript(), _BRIEFING_LENGTH)
        return (
            text and f"This conversation began in an earlier session. Its transcript so far:\n\n{text}\n\n---"
        )

    def add_prompt(self, blocks: list[Json]) -> None:
        self.end_message()
        self.session.append([Message("user", [content.part_of(block) for block in blocks])])

    def take(self, update: Json) -> None:
        kind, block = update.get("sessionUpdate"), update.get("content")
        if kind in HISTORY[:3] and isinstance(block, dict):
            self._take_chunk(kind, update.get("messageId"), block)
        elif kind in ("tool_call", "tool_call_update") and isinstance(update.get("toolCallId"), str):
            self._take_call(update)
        elif kind in ("plan", "usage_update"):
            self.session.entries.put(_LATEST, kind, update)
        elif kind == "session_info_update" and isinstance(update.get("title", False), str | None):
            self.session.update(title=update["title"], title_source="generated")

    def _take_chunk(self, kind: str, message_id: object, block: Json) -> None:
        is_user = kind == "user_message_chunk"
        if is_user and self.prompts_in_flight:
            return  # an echo of what is stored already
        if (self._reply if is_user else self._prompt) or message_id != self._message_id:
            self.end_message()
        self.add_announced_calls()
        self._message_id = message_id
        if is_user:
            self._prompt.append(block)
        elif isinstance(part := content.part_of(block), Text):
            self._reply = self._reply or self._open.enter_context(self.session.reply())
            self._reply.write(part.text, reasoning=kind == "agent_thought_chunk")
        else:
            self.end_message()
            self.session.append([Message("assistant", [part], fragment=True)])

    def _take_call(self, update: Json) -> None:
        self._end_text()
        id, call = update["toolCallId"], self._calls.get(update["toolCallId"])
        fields = {name: update[name] for name in _CALL_FIELDS if update.get(name) is not None}
        if call is None or (call.finished and update["sessionUpdate"] == "tool_call"):
            earlier = self._announced.get(id)
            fields = {"name": _name_of(update, earlier), **(earlier or {}), **fields}
            # Agents announce a call before its input has arrived, and a stored message never changes.
            is_pending = fields.get("status", "pending") == "pending"
            if is_pending and not (earlier and update.get("rawInput")):
                self._announced[id] = fields
                self.session.entries.put(_ANNOUNCED, "", self._announced)
                return
            call = self._add_call(id, fields)
        call.fields.update(fields)
        saved = self._save(call)
        if fields.get("status") in ("completed", "failed") and not call.finished:
            self.session.finish_tool(call.key, _output_of(saved), is_error=fields["status"] == "failed")
            call.finished = True

    def _add_call(self, id: str, fields: Json) -> _Call:
        arguments = fields.get("rawInput")
        if not isinstance(arguments, dict):  # some agents say what they run only in the title
            arguments = {
                name: fields[name] for name in ("rawInput", "title", "locations") if fields.get(name)
            }
        # Unknown, not pending: the agent runs it, so whoever resumes the session must not.
        part = ToolCall(id, str(fields["name"]), json.dumps(arguments, ensure_ascii=False), status="unknown")
        [message] = self.session.append([Message("assistant", [part], fragment=True)])
        if self._announced.pop(id, None):
            self.session.entries.put(_ANNOUNCED, "", self._announced)
        self._calls[id] = _Call(message.tool_calls[0].key, fields)
        return self._calls[id]

    def add_announced_calls(self) -> None:
        """No more of their input will come."""
        for id, fields in list(self._announced.items()):
            self._save(self._add_call(id, fields))

    def take_permission_request(self, call: Json) -> None:
        if isinstance(id := call.get("toolCallId"), str) and id in self._announced:
            self._take_call({**call, "sessionUpdate": "tool_call_update"})
            if id in self._announced:
                self._save(self._add_call(id, self._announced[id]))

    def count(self, reported: Json) -> None:
        """The usage in a prompt's result."""
        names = ("input", "output", "cachedRead", "cachedWrite", "thought", "total")
        counts = (reported.get(f"{name}Tokens") for name in names)
        fresh, output, read, written, thought, total = (
            int(count) if isinstance(count, int | float) and 0 < count < _MAX_TOKENS else 0
            for count in counts
        )
        # Whether input includes cached tokens, and output thoughts, depends on the agent; the total tells.
        beyond = total - fresh - output
        if read + written > fresh or beyond >= read + written:
            fresh, beyond = fresh + read + written, beyond - read - written
        if fresh or output:
            self.session.usage.record(
                Usage(fresh, output + thought * (beyond >= thought), read, written, thought)
            )

    def take_terminal_output(self, terminal_id: str, output: str) -> None:
        self._terminals[terminal_id] = output
        for call in self._calls.values():
            if any(item.get("terminalId") == terminal_id for item in _content_of(call.fields)):
                self._save(call)

    def _save(self, call: _Call) -> Json:
        """A terminal dies with the client, so its output is kept in its place."""
        items = [
            content.tool_text(self._terminals.get(str(item.get("terminalId")), "[Terminal output.]"))
            if item.get("type") == "terminal"
            else item
            for item in _content_of(call.fields)
        ]
        saved = {**call.fields, "content": items}
        self.session.entries.put(_CALLS, call.key, saved)
        return saved

    def end_message(self, *, interrupted: bool = False) -> None:
        self._end_text(interrupted)
        self.add_announced_calls()

    def _end_text(self, interrupted: bool = False) -> None:
        self._reply = None
        with suppress(_CutShort), self._open:
            if interrupted:
                raise _CutShort
        if self._prompt:
            blocks, self._prompt = self._prompt, []
            self.add_prompt(blocks)

    def replay(self) -> Iterator[Json]:
        calls = dict(self.session.entries.items(_CALLS))

        def view(call: ToolCall, result: ToolResult | None) -> Json:
            saved = calls.get(call.key, {})
            ending = content.outcome(call, result)
            if result is None:
                return {
                    "title": call.name,
                    **saved,
                    **ending,
                    "content": _content_of(saved) + ending["content"],
                }
            return {"title": call.name, **ending, **saved}

        yield from content.replay(self.session.transcript(), view)
        yield from (update for _, update in self.session.entries.items(_LATEST))

    def copy_to(self, fork: Session) -> None:
        entries = self.session.entries
        fork.entries.write(
            {(name, key): value for name in (_CALLS, _LATEST) for key, value in entries.items(name)}
        )

    def close(self) -> None:
        with self.session:
            self.end_message(interrupted=self.prompts_in_flight > 0)


def _name_of(update: Json, earlier: Json | None) -> str:
    """The protocol has only kinds. Claude gives a tool's name apart, and opencode as the first title."""
    match update:
        case {"_meta": {"claudeCode": {"toolName": str(name)}}} if name:
            return name
        case {"title": str(title), "rawInput": _} if not earlier and re.fullmatch(r"[a-z_]+", title):
            return title
    return str(update.get("kind") or "tool")


def _content_of(fields: Json) -> list[Json]:
    items = fields.get("content")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _output_of(fields: Json) -> object:
    texts = []
    for item in _content_of(fields):
        if item.get("type") == "diff":
            texts.append(f"[Edited {item.get('path')}]")
        elif isinstance(item.get("content"), dict):
            texts.append(getattr(content.part_of(item["content"]), "text", "[Attachment.]"))
    return "\n".join(texts) or fields.get("rawOutput", "")
