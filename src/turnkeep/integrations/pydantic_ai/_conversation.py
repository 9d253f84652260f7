"""One conversation in one session.

The session's messages hold the content. An entry holds the rest of a Pydantic AI message, the ids of the
messages that fill it in, and `last`: the message at which the session stands once the entry is added.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessagesTypeAdapter

from turnkeep import Message, SessionLog, ToolCall, UsageFact
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._memos import Memo
from turnkeep.integrations.kit._skeletons import fill, hollow
from turnkeep.integrations.kit._stores import damaged, digest
from turnkeep.integrations.pydantic_ai._copying import copied
from turnkeep.integrations.pydantic_ai._matching import match
from turnkeep.integrations.pydantic_ai._messages import Json, Unanswered, dump, from_neutral, is_held, neutral

NAME = "pydantic-ai"
RECORD = "record"
DETAILS = "details"  # apart from the record, as they may change while a run holds the session
ENTRY = "entry/"
RUNNING = "running"  # there from a run's first write until it saves
_INSTRUCTIONS = "instructions/"
_FEW = 32

RECORDS = TypeAdapter(ConversationRecord)


def scope_key(scope: str) -> str:
    return f"scope/{digest(scope)}"


def record_from(found: dict[str, Any]) -> ConversationRecord | None:
    return RECORDS.validate_python(found[RECORD] | found.get(DETAILS, {})) if RECORD in found else None


def next_record(record: ConversationRecord, head_id: str | None) -> ConversationRecord:
    fresh = ConversationRecord(conversation_id=record.conversation_id, head_id=head_id)
    return replace(record, head_id=head_id, revision=fresh.revision, updated_at=fresh.updated_at)


def deferred_ids(record: ConversationRecord) -> list[str]:
    deferred = record.deferred_tool_requests
    return [call.tool_call_id for call in (*deferred.calls, *deferred.approvals)] if deferred else []


def _still_deferred(record: ConversationRecord, calls: list[ToolCall]) -> DeferredToolRequests | None:
    held, deferred = {call.id for call in calls if is_held(call)}, record.deferred_tool_requests
    if deferred is None or not held:
        return None
    return replace(
        deferred,
        calls=[call for call in deferred.calls if call.tool_call_id in held],
        approvals=[call for call in deferred.approvals if call.tool_call_id in held],
    )


class Stored:
    """A conversation as it stood at one version. A write fails with "log_changed" if it has moved since."""

    def __init__(self, log: SessionLog, recorder: Recorder | None = None) -> None:
        self.log, self._recorder = log, recorder
        self.version = log.version()
        found = log.get(RECORD, DETAILS, RUNNING)
        self.record, self._was_running = record_from(found), RUNNING in found

    def has(self, entry_id: str) -> bool:
        return bool(self.log.get(ENTRY + entry_id))

    def history(
        self, head_id: str, limit: int | None = None, memo: Memo | None = None
    ) -> list[ConversationEntry]:
        """Raises `KeyError` if there is no such entry. With a `memo`, each is read and filled in once."""
        context = self.log.context()
        known: dict[str, ConversationEntry] = memo.beside(context) if memo else {}
        known |= self._filled(self._unknown(head_id, limit, known), context)
        chain: list[ConversationEntry] = []
        id: str | None = head_id
        while id is not None and (limit is None or len(chain) < limit):
            if id not in known:  # only the newest were asked for before
                known |= self._filled(self._chain(id), context)
            chain.append(copied(known[id]) if memo else known[id])
            id = chain[-1].parent_id
        return chain[::-1]

    def _unknown(self, head_id: str, limit: int | None, known: Collection[str]) -> list[tuple[str, Json]]:
        """The entries back to a known one. A few are fetched one by one, and more with all the others."""
        chain: list[tuple[str, Json]] = []
        id: str | None = head_id
        while id is not None and id not in known and len(chain) != limit:
            if not known or len(chain) == _FEW:
                return self._chain(head_id, limit)
            chain.append((id, self.log.get(ENTRY + id)[ENTRY + id]))
            id = chain[-1][1]["parent"]
        return chain

    def _filled(self, chain: list[tuple[str, Json]], context: list[Message]) -> dict[str, ConversationEntry]:
        messages = {message.id: message for message in context}
        if not all(source in messages for _, entry in chain for source in entry["messages"]):
            messages = {message.id: message for message in self.log.messages()}
        instructions = self.log.get(*{entry["instructions"] for _, entry in chain if "instructions" in entry})
        dumps = []
        for id, entry in chain:
            if not all(source in messages for source in entry["messages"]):
                raise damaged(self.log.id, f"a message of the entry {id}")
            dumped = fill(entry["skeleton"], [messages[source] for source in entry["messages"]])
            if "instructions" in entry:
                dumped["instructions"] = instructions[entry["instructions"]]
            dumps.append(dumped)
        return {
            id: ConversationEntry(id=id, parent_id=entry["parent"], message=message)
            for (id, entry), message in zip(
                chain, ModelMessagesTypeAdapter.validate_python(dumps), strict=True
            )
        }

    def _chain(self, head_id: str | None, limit: int | None = None) -> list[tuple[str, Json]]:
        entries = self.log.get(f"{ENTRY}{head_id}") if limit == 1 else self.log.entries(ENTRY)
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
        status: Unanswered,
        calls: Mapping[str, str] | None,
        *,
        usage: Sequence[UsageFact] = (),
        running: bool = False,
        dropping: Iterable[str] = (),
    ) -> None:
        """Store `record` and the entries that lead to its head, and have the session's branch follow.

        New calls have `status`, unless `calls` gives another. Calls that are stored already can only be held.
        """
        anchor = self._last_of(new[0].parent_id if new else record.head_id)
        context = self.log.context()
        ids = ["", *(message.id for message in context)]
        tail = context[ids.index(anchor) :] if anchor in ids else []
        dumps = [dump(entry.message) for entry in new]
        groups = [neutral(message, status) for message in dumps]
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
        new_calls = {call.id for message in missing for call in message.tool_calls}
        earlier = (
            call for message in context[: len(context) - len(tail) + kept] for call in message.tool_calls
        )
        may_wait = (
            {c.id for c in earlier if c.status in ("pending", "unknown") and not c.approved} if calls else ()
        )
        calls = {
            id: to
            for id, to in (calls or {}).items()
            if id in new_calls or (to == "waiting" and id in may_wait and after is None)
        }
        self._write(missing, entries=entries, after=after, replacing=replacing, calls=calls, usage=usage)

    def _write(self, messages: Sequence[Message] = (), **options: Any) -> None:
        if self._recorder:
            self._recorder.write(messages, **options)
        else:
            self.log.write(messages, expect=self.version, **options)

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
        told: set[str] = set()  # the calls of the last reply that the entries answer
        for id, entry in self._chain(record.head_id):
            if entry["last"] and entry["last"] not in positions:
                break
            head_id, start = id, positions.get(entry["last"], -1) + 1
            is_request = entry["skeleton"].get("kind") == "request"
            told = (
                told | {part.get("tool_call_id") for part in entry["skeleton"]["parts"]}
                if is_request
                else set()
            )
        branches = record.branches
        if record.head_id not in (None, head_id):
            branches = [*(tip for tip in branches if tip != record.head_id), record.head_id]
        reply = next((m for m in reversed(context[:start]) if m.role != "tool"), None)
        changes: dict[str, Any] = {}
        last = context[start - 1].id if start else ""
        calls = [call for call in reply.tool_calls if call.id not in told] if reply else []
        for message, group in from_neutral(context[start:], calls):
            new = ConversationEntry(parent_id=head_id, message=message)
            head_id, last = new.id, group[-1].id if group else last
            # A compaction's summary is part of the context, but no message of the log.
            group = [one for one in group if one.audience != "model"]
            changes |= _entry(new, dump(message), group, [one.id for one in group], last)
        deferred = _still_deferred(record, calls)
        record = replace(next_record(record, head_id), branches=branches, deferred_tool_requests=deferred)
        self._write(entries=changes | self._record_entries(record, False))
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
