"""Pydantic AI's `ConversationStore`. A conversation is a session."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelResponse

from turnkeep import InvalidInput, SessionBusy, StorageError
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Sessions
from turnkeep.integrations.kit._memos import recent_memos
from turnkeep.integrations.kit._stores import AnyStore, destroy, until_unchanged
from turnkeep.integrations.pydantic_ai._capability import Saving, Settings
from turnkeep.integrations.pydantic_ai._conversation import (
    DETAILS,
    ENTRY,
    NAME,
    RECORD,
    RECORDS,
    Stored,
    deferred_ids,
    record_from,
    scope_key,
)
from turnkeep.integrations.pydantic_ai._usage import fact_of

_RECENT_HEADS = 1024


class TurnkeepConversationStore(ConversationStore):
    """Load and save with it as with any conversation store, or let `capability()` save during the run."""

    def __init__(self, store: AnyStore) -> None:
        self._sessions = Sessions(store, NAME)
        self._store, self._log = self._sessions.store, self._sessions.log
        # The base class asks for a history by its head alone, just after reading the record that names it.
        self._owners: dict[str, str] = {}
        self._memo = recent_memos()
        self._lock = threading.Lock()

    def capability(
        self,
        *,
        scope: str | None = None,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
    ) -> AbstractCapability[Any]:
        """Holds the lease for each run, and saves its messages and tool results as they happen.

        `scope` is that of `save`. A busy conversation raises `SessionBusy` after `wait` seconds. A `key`
        names one request, so give that capability to the run, not to the agent.
        """
        return Saving(self._sessions, Settings(scope, wait, key, metadata, parent))

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await off_loop(lambda: until_unchanged(lambda: self._caught_up(conversation_id)))

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        return await off_loop(lambda: self._read_records(scope, limit))

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        return [] if head_id is None else await off_loop(lambda: self._history(head_id, limit))

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        await off_loop(
            lambda: until_unchanged(lambda: self._write(record, [*new_entries], expected_revision))
        )

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def attempt() -> ConversationRecord:
            return self._write_details(conversation_id, details, expected_revision, expected or {})

        return await off_loop(lambda: until_unchanged(attempt))

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Destroy the conversation's session for good. A fork has its own copy of what it shares."""

        def delete() -> None:
            self._stored_at(conversation_id, expected_revision)
            destroy(self._store, conversation_id)

        await off_loop(delete)

    def _caught_up(self, id: str) -> ConversationRecord | None:
        stored = Stored(self._log(id))
        try:
            if stored.catch_up():
                stored = Stored(self._log(id))
        except SessionBusy:
            # A live run will save its own messages. But a worker lends its session to the turn that it runs.
            if self._sessions.recorder(id) is None:
                with suppress(SessionBusy), self._store.resume(id) as session:
                    Stored(session.log(NAME)).catch_up()
                stored = Stored(self._log(id))
        except StorageError as error:
            if error.code != "read_only":
                raise
        if stored.record:
            with self._lock:
                if len(self._owners) > _RECENT_HEADS:
                    self._owners.clear()
                self._owners |= {
                    head: id for head in (stored.record.head_id, *stored.record.branches) if head
                }
        return stored.record

    def _read_records(self, scope: str | None, limit: int | None) -> list[ConversationRecord]:
        found = self._store.find_entries(NAME, RECORD if scope is None else scope_key(scope))
        ids = sorted(found, key=lambda id: datetime.fromisoformat(found[id]["updated_at"]), reverse=True)
        records = (record_from(self._store.log(id, NAME).get(RECORD, DETAILS)) for id in ids[:limit])
        return [record for record in records if record]

    def _history(
        self, head_id: str, limit: int | None, likely_in: str | None = None
    ) -> list[ConversationEntry]:
        owner = likely_in or self._owners.get(head_id)
        if owner is None or not self._log(owner).get(ENTRY + head_id):
            owner = next(iter(self._store.find_entries(NAME, ENTRY + head_id)), None)
        if owner is None:
            raise KeyError(head_id)
        return Stored(self._log(owner)).history(head_id, limit, self._memo(owner))

    def _stored_at(self, id: str, revision: str | None) -> Stored:
        stored = Stored(self._log(id))
        if (stored.record and stored.record.revision) != revision:
            raise ConversationConflict(id)
        return stored

    def _write(self, record: ConversationRecord, new: list[ConversationEntry], revision: str | None) -> None:
        stored = self._stored_at(record.conversation_id, revision)
        parents = [entry.parent_id for entry in new] + [record.head_id]
        if parents[1:] != [entry.id for entry in new]:
            if record.head_id not in {None, *(entry.id for entry in new)} and not stored.has(
                record.head_id or ""
            ):
                raise ConversationConflict(record.conversation_id)
            raise InvalidInput("new entries must each follow the one before, and end at the record's head")
        # What a fork copies has been paid for. A reply with no tokens was made up, or posted by a browser.
        replies = (entry.message for entry in new if isinstance(entry.message, ModelResponse))
        usage = [fact for fact in map(fact_of, replies) if fact.tokens.total_tokens]
        if parents[0] is not None and not stored.has(parents[0]):
            try:
                new = [*self._history(parents[0], None, record.forked_from), *new]
            except KeyError:
                raise ConversationConflict(record.conversation_id) from None
        # A call that a save leaves unanswered is either deferred, or nothing says whether it ran.
        stored.write(record, new, "unknown", dict.fromkeys(deferred_ids(record), "waiting"), usage=usage)

    def _write_details(
        self, id: str, details: ConversationDetails, revision: str, expected: ConversationDetails
    ) -> ConversationRecord:
        stored = self._stored_at(id, revision)
        if not stored.record or any(getattr(stored.record, key) != value for key, value in expected.items()):
            raise ConversationConflict(id)
        record = replace(stored.record, **details)
        fields = RECORDS.dump_python(record, mode="json", include={"title", "metadata"})
        try:
            stored.log.write(entries={DETAILS: fields}, expect=stored.version)
        except SessionBusy:  # a title may come in mid-run
            self._store.control(id).entries.put(NAME, DETAILS, fields)
        if "title" in details:
            self._store.control(id).update(title=record.title)
        return record
