"""One run's writes. Entries saved on the way give way at the end to those of the framework's own `save`."""

import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import AgentRunResult, RunUsage
from pydantic_ai import messages as ai
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_core import PydanticSerializationError

from turnkeep import Session
from turnkeep.aio import off_loop
from turnkeep.integrations.pydantic_ai._conversation import NAME, RUNNING, Stored, next_record, saved_status
from turnkeep.integrations.pydantic_ai._messages import dump, neutral


class Journal:
    def __init__(self, session: Session, scope: str | None, given: list[ai.ModelMessage]) -> None:
        self._session, self._log, self._scope = session, session.log(NAME), scope
        self._lock = threading.Lock()
        stored = Stored(self._log)
        if stored.catch_up():
            stored = Stored(self._log)
        record = stored.record
        if record and scope not in (None, record.scope):
            raise ConversationConflict(session.id)
        history = stored.history(record.head_id) if record and record.head_id else []
        self._history = _continued(session.id, history, given)
        self._known = {mark for entry in self._history for mark in _marks(entry.message)}
        head_id = self._history[-1].id if self._history else None
        self._before = record and replace(record, head_id=head_id)
        self._record = self._before or ConversationRecord(
            conversation_id=session.id, head_id=None, scope=scope
        )
        self._provisional: list[str] = []

    def keep(self, messages: list[ai.ModelMessage], usage: RunUsage) -> None:
        """Save those of the run's messages that are new."""
        with self._lock:
            entries, head_id = [], self._record.head_id
            for message in _new(messages, self._known):
                entries.append(ConversationEntry(parent_id=head_id, message=message))
                head_id = entries[-1].id
            if not entries:
                return
            record = replace(
                next_record(self._record, head_id), usage=copy(usage), deferred_tool_requests=None
            )
            Stored(self._log).write(record, entries, lambda id: "pending", running=True)
            self._record = record
            self._provisional += [entry.id for entry in entries]
            self._known.update(mark for entry in entries for mark in _marks(entry.message))

    def start(self, messages: list[ai.ModelMessage], usage: RunUsage, call_id: str) -> bool:
        """False for a call that the model did not make, such as one tool's call to another."""
        self.keep(messages, usage)
        with self._lock:
            calls = (call for call in self._session.open_calls if call.status != "running")
            if (call := next((call for call in calls if call.id == call_id), None)) is None:
                return False
            if not self._provisional:
                self._log.write(entries={RUNNING: True})
            # An unknown call gets here only if it was deferred, or the caller kept it unanswered on purpose.
            self._session.start_tool(call, rerun=True)
            return True

    def finish(self, call_id: str, part: ai.ToolReturnPart) -> None:
        part = replace(part, tool_call_id=call_id)
        try:
            request = dump(ai.ModelRequest(parts=[part]))
        except PydanticSerializationError:  # the effect has happened, so no output is refused
            request = dump(ai.ModelRequest(parts=[replace(part, content=str(part.content))]))
        with self._lock:
            self._log.write(neutral(request, lambda id: "unknown"))

    async def save_result(self, result: AgentRunResult[Any]) -> None:
        """Let the framework work out the entries, as if nothing had been saved since the run began."""
        # The lease and the check at the start have done the work of the revision.
        before = self._before and replace(self._before, revision=result.conversation.revision)  # type: ignore[arg-type]
        planner = _Planner(before, self._history, self._write)
        await planner.save(result, scope=self._scope)

    def _write(self, record: ConversationRecord, entries: Sequence[ConversationEntry]) -> None:
        with self._lock:
            Stored(self._log).write(record, entries, saved_status(record), dropping=self._provisional)


class _Planner(InMemoryConversationStore):
    """Shows `save` one record and its history, and hands on what it would write."""

    def __init__(
        self, record: ConversationRecord | None, history: list[ConversationEntry], write: Any
    ) -> None:
        super().__init__()
        self._record, self._by_id, self._write = record, {entry.id: entry for entry in history}, write

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return self._record

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return self._by_id[entry_id]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        await off_loop(lambda: self._write(record, new_entries))


def _mark(part: Any) -> object:
    if (timestamp := getattr(part, "timestamp", None)) is None:
        return repr(part)
    return part.part_kind, timestamp, getattr(part, "tool_call_id", None)


def _marks(message: ai.ModelMessage) -> list[object]:
    """What a message is known by, though a run copies messages and merges requests."""
    if isinstance(message, ai.ModelResponse):
        return [(message.timestamp, message.run_id, *(call.tool_call_id for call in message.tool_calls))]
    return [_mark(part) for part in message.parts]


def _new(messages: list[ai.ModelMessage], known: set[object]) -> list[ai.ModelMessage]:
    new: list[ai.ModelMessage] = []
    for message in reversed(messages):
        if known.isdisjoint(_marks(message)):
            new.append(message)
            continue
        if isinstance(message, ai.ModelRequest) and (
            parts := [p for p in message.parts if _mark(p) not in known]
        ):
            new.append(replace(message, parts=parts))
        break
    return new[::-1]


def _continued(
    id: str, history: list[ConversationEntry], given: list[ai.ModelMessage]
) -> list[ConversationEntry]:
    """The stored entries that the run carries on from. It may not pass over a reply or a tool's result."""
    marks = {mark for message in given for mark in _marks(message)}
    seen = len(history)
    while seen and marks.isdisjoint(_marks(history[seen - 1].message)):
        seen -= 1
    if given and not seen:
        return history  # the caller has rewritten it all, which a save turns into a branch
    passed_over = (part for entry in history[seen:] for part in entry.message.parts)
    if not all(isinstance(part, ai.UserPromptPart | ai.SystemPromptPart) for part in passed_over):
        raise ConversationConflict(
            id,
            message=f"Conversation {id!r} has gone on beyond the history given to this run."
            " Load it again, or call `branch` to go back on purpose.",
        )
    return history[:seen]
