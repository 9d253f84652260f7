"""One conversation in one session.

The session's messages hold the content. An entry holds the rest of a Pydantic AI message, the ids of the
messages that fill it in, and `last`: the message at which the session stands once the entry is added.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessagesTypeAdapter

from turnkeep import Message, SessionLog
from turnkeep.integrations._skeletons import fill, hollow
from turnkeep.integrations._stores import damaged, digest
from turnkeep.integrations.pydantic_ai._matching import match
from turnkeep.integrations.pydantic_ai._messages import Json, StatusOf, dump, from_neutral, neutral

NAME = "pydantic-ai"
RECORD = "record"
DETAILS = "details"  # apart from the record, as they may change while a run holds the session
ENTRY = "entry/"
RUNNING = "running"  # there from a run's first write until it saves
_INSTRUCTIONS = "instructions/"

RECORDS = TypeAdapter(ConversationRecord)


def scope_key(scope: str) -> str:
    return f"scope/{digest(scope)}"


def record_from(found: dict[str, Any]) -> ConversationRecord | None:
    return RECORDS.validate_python(found[RECORD] | found.get(DETAILS, {})) if RECORD in found else None


def next_record(record: ConversationRecord, head_id: str | None) -> ConversationRecord:
    fresh = ConversationRecord(conversation_id=record.conversation_id, head_id=head_id)
    return replace(record, head_id=head_id, revision=fresh.revision, updated_at=fresh.updated_at)


def saved_status(record: ConversationRecord) -> StatusOf:
    """A call that a save leaves unanswered is either deferred, or nothing says whether it ran."""
    deferred = record.deferred_tool_requests
    waiting = {call.tool_call_id for call in (*deferred.calls, *deferred.approvals)} if deferred else set()
    return lambda id: "waiting" if id in waiting else "unknown"


class Stored:
    """A conversation as it stood at one version. A write fails with "log_changed" if it has moved since."""

    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self.version = log.version()
        found = log.get(RECORD, DETAILS, RUNNING)
        self.record, self._was_running = record_from(found), RUNNING in found

    def has(self, entry_id: str) -> bool:
        return bool(self.log.get(ENTRY + entry_id))

    def history(self, head_id: str, limit: int | None = None) -> list[ConversationEntry]:
        """Raises `KeyError` if there is no such entry."""
        chain = self._chain(head_id, limit)
        messages = {message.id: message for message in self.log.messages()}
        keys = {entry["instructions"] for _, entry in chain if "instructions" in entry}
        instructions = self.log.get(*keys)
        dumps = []
        for id, entry in chain:
            if not all(source in messages for source in entry["messages"]):
                raise damaged(self.log.id, f"a message of the entry {id}")
            dumps.append(fill(entry["skeleton"], [messages[source] for source in entry["messages"]]))
            if "instructions" in entry:
                dumps[-1]["instructions"] = instructions[entry["instructions"]]
        return [
            ConversationEntry(id=id, parent_id=entry["parent"], message=message)
            for (id, entry), message in zip(
                chain, ModelMessagesTypeAdapter.validate_python(dumps), strict=True
            )
        ]

    def _chain(self, head_id: str | None, limit: int | None = None) -> list[tuple[str, Json]]:
        entries = self.log.entries(ENTRY)
        chain: list[tuple[str, Json]] = []
        while head_id is not None and (limit is None or len(chain) < limit):
            chain.append((head_id, entries.pop(ENTRY + head_id)))
            head_id = chain[-1][1]["parent"]
        return chain[::-1]

    def _last_of(self, entry_id: str | None) -> str:
        return "" if entry_id is None else str(self.log.get(ENTRY + entry_id)[ENTRY + entry_id]["last"])

    def write(
        self,
        record: ConversationRecord,
        new: Sequence[ConversationEntry],
        status_of: StatusOf,
        *,
        running: bool = False,
        dropping: Iterable[str] = (),
    ) -> None:
        """Store `record` and the entries that lead to its head, and have the session's branch follow."""
        anchor = self._last_of(new[0].parent_id if new else record.head_id)
        context = self.log.context()
        ids = ["", *(message.id for message in context)]
        tail = context[ids.index(anchor) :] if anchor in ids else []
        dumps = [dump(entry.message) for entry in new]
        groups = [neutral(message, status_of) for message in dumps]
        wanted = [message for group in groups for message in group]
        found, kept = match(wanted, tail)
        after = replacing = None
        if anchor not in ids:
            after = anchor
        elif kept < len(tail) and self._was_running and tail[kept].role == "tool":
            replacing = tail[kept].id  # the run's own version of a result stands
        elif kept < len(tail):
            after = tail[kept - 1].id if kept else anchor

        def entries(added: list[Message]) -> dict[str, Any]:
            order = {message.id: index for index, message in enumerate([*tail[:kept], *added])}
            fresh = iter(added)
            sources = iter([same.id if same else next(fresh).id for same in found])
            changes: dict[str, Any] = {ENTRY + id: None for id in dropping}
            last = anchor
            for entry, message, group in zip(new, dumps, groups, strict=True):
                own = [next(sources) for _ in group]
                last = max([last, *own], key=lambda id: order.get(id, -1))
                changes |= _entry(entry, message, group, own, last)
            return changes | self._record_entries(record, running)

        missing = [message for message, same in zip(wanted, found, strict=True) if same is None]
        self.log.write(missing, entries=entries, after=after, replacing=replacing, expect=self.version)

    def _record_entries(self, record: ConversationRecord, running: bool) -> dict[str, Any]:
        fields = RECORDS.dump_python(record, mode="json")
        details = {key: fields.pop(key) for key in ("title", "metadata")}
        changes = {RECORD: fields, RUNNING: running or None}
        if self.record is None:
            changes[DETAILS] = details
        elif self.record.scope is not None:
            changes[scope_key(self.record.scope)] = None
        if record.scope is not None:
            changes[scope_key(record.scope)] = {"updated_at": fields["updated_at"]}
        return changes

    def catch_up(self) -> bool:
        """Give entries to the messages that have none: from a killed run, or from the plain API."""
        record = self.record or ConversationRecord(conversation_id=self.log.id, head_id=None)
        context = self.log.context()
        ends_there = self._last_of(record.head_id) == (context[-1].id if context else "")
        if ends_there and not self._was_running:
            return False
        positions = {message.id: index for index, message in enumerate(context)}
        # A rewind or a compaction may have taken the head off the branch.
        head_id, start = None, 0
        for id, entry in self._chain(record.head_id):
            if entry["last"] and entry["last"] not in positions:
                break
            head_id, start = id, positions.get(entry["last"], -1) + 1
        branches = record.branches
        if record.head_id not in (None, head_id):
            branches = [*(tip for tip in branches if tip != record.head_id), record.head_id]
        reply = next((m for m in reversed(context[:start]) if m.role != "tool"), None)
        changes: dict[str, Any] = {}
        last = context[start - 1].id if start else ""
        for message, group in from_neutral(context[start:], reply.tool_calls if reply else []):
            new = ConversationEntry(parent_id=head_id, message=message)
            head_id, last = new.id, group[-1].id if group else last
            # A compaction's summary is part of the context, but no message of the log.
            group = [one for one in group if one.audience != "model"]
            changes |= _entry(new, dump(message), group, [one.id for one in group], last)
        record = replace(next_record(record, head_id), branches=branches, deferred_tool_requests=None)
        self.log.write(entries=changes | self._record_entries(record, False), expect=self.version)
        return True


def _entry(
    entry: ConversationEntry, message: Json, content: list[Message], ids: list[str], last: str
) -> Json:
    stored = {"parent": entry.parent_id, "messages": ids, "last": last}
    changes: Json = {ENTRY + entry.id: stored}
    if instructions := message.get("instructions"):  # every request repeats them
        stored["instructions"] = key = _INSTRUCTIONS + digest(instructions)
        changes[key] = instructions
        message = {**message, "instructions": None}
    stored["skeleton"] = hollow(message, content)
    return changes
