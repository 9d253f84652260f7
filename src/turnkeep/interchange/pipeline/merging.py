"""Joins a draft to what the store already holds of that session."""

import shlex
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from turnkeep.engine.view import Scope
from turnkeep.interchange.fields import digest
from turnkeep.interchange.pipeline import session_state
from turnkeep.interchange.pipeline.draft import Draft, Progress
from turnkeep.interchange.pipeline.joining import Recorded
from turnkeep.interchange.pipeline.staging import Staged, Staging
from turnkeep.interchange.reading.source import Source
from turnkeep.model.entries import Boundary, Entry, Jump, Note, now_ms
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message
from turnkeep.storage import bulk
from turnkeep.storage.catalog import NewSession, State
from turnkeep.storage.database import Transaction
from turnkeep.storage.log.reading import Log
from turnkeep.storage.records import Records

RECEIPT = "turnkeep.import"


class Receipt(Struct, array_like=True):
    """What earlier imports put into a session. It holds digests only, so redacted text stays gone."""

    identity: bytes
    progress: Progress = field(default_factory=Progress)
    head: int = 0
    continued_here: bool = False
    details: dict[str, bytes] = field(default_factory=dict)


def receipt_kind(joined: bytes) -> str:
    """A file that joins a session from elsewhere has receipts apart from those of the session's source."""
    return f"{RECEIPT}:{joined.hex()}" if joined else RECEIPT


def receipt_of(scope: Scope, state: State, joined: bytes = b"") -> Receipt | None:
    """Each transaction leaves a receipt with only its own digests, so that none grows with the session."""
    whole = None
    for _, receipt in Records(scope.codec, state.log, receipt_kind(joined), Receipt).items(scope.db):
        if whole:
            whole.progress.numbers.update(receipt.progress.numbers)
            receipt.progress.numbers = whole.progress.numbers
        whole = receipt
    return whole


class Merge:
    def __init__(
        self,
        staging: Staging,
        staged: Staged,
        source: Source,
        receipt: Receipt | None,
        identity: bytes,
        on_close: Callable[["Merge"], None],
        kind: type[Draft] = Draft,
    ) -> None:
        self.staged, self.identity, self.changed = staged, identity, False
        self._staging, self._source, self._on_close = staging, source, on_close
        self._receipt = receipt = receipt or Receipt(identity)
        self._first_head = staged.state.head if staged.state else 0
        self._left_branch = False
        self.remark = ""
        self._bill: session_state.Bill | None = None
        self._joined = b"" if kind is Draft else identity
        if staged.state and not receipt.continued_here and kind is not Recorded:
            receipt.continued_here = _has_moved_on(staging.scope, staged.state, receipt.head)
        self._is_new = not staged.state
        self.draft = kind(
            staged.id, source, receipt.progress, self._first_head, self._take, aside=receipt.continued_here
        )

    def _take(self, draft: Draft) -> None:
        """Called as the draft grows, and when it closes."""
        if draft.closed:
            self._close()
            return
        self._encode()
        # With turns added here, the way back to them has to be in the same transaction.
        if draft.has_content and not self._receipt.continued_here:
            self._prepare(set())
            self._staging.offer(self.staged)

    def _encode(self) -> None:
        entries, self.draft.entries = self.draft.entries, []
        self.changed = self.changed or bool(entries)
        self._left_branch = self._left_branch or Jump in map(type, entries)
        for entry in entries:
            try:
                self.staged.add(entry)
            except InvalidInput as error:
                self._source.report(f"session {self.staged.id}", f"an entry was left out: {error}")
                self.staged.add(Note("", {"type": "gap", "reason": str(error)}))

    def _close(self) -> None:
        draft, receipt = self.draft, self._receipt
        self._encode()
        if receipt.continued_here and self._left_branch:
            self._append(Jump(self._first_head, "return", now_ms()))
            self.remark = (
                f"session {draft.id} was continued here, so its new turns went to a side branch;"
                f" see `turnkeep show {shlex.quote(draft.id)} --branches`"
            )
        spent = [(request, spending.usage) for request, spending in draft.spending.items()]
        details = asdict(draft.details) | {"spending": spent, "created_ms": 0, "updated_ms": 0}
        marks = {name: digest(value) for name, value in details.items() if value}
        fresh = {name for name, mark in marks.items() if receipt.details.get(name) != mark}
        if draft.is_older_copy:
            fresh &= {name for name in marks if name not in receipt.details}
        if draft.details.title_source == "prompt" and draft.lacks_start:
            fresh -= {"title", "title_source"}  # that prompt was not its first
        receipt.details |= {name: marks[name] for name in fresh}
        self.changed = self.changed or bool(fresh)
        if not receipt.continued_here:
            for name, note in draft.details.notes().items():
                if self._left_branch or (name in fresh and note.value != draft.noted_choices):
                    self._append(note)
        if draft.has_content and self.changed and spent:
            self._bill = self._staging.accounts.bill_for(self.staged.state, draft, self._joined.hex())
            if self.staged.state:
                self._bill.write_ahead(self._staging.scope.db, self.staged.state)
        self._prepare(fresh)
        self._on_close(self)

    def _append(self, entry: Entry) -> None:
        self.staged.add(entry)
        self.draft.head += 1

    def _prepare(self, fresh: set[str]) -> None:
        self._receipt.head = self.draft.head
        if not self.staged.state:
            self.staged.new = self._new_session
        self.staged.also = partial(self._save, fresh)

    def _new_session(self) -> NewSession:
        return NewSession(id=self.draft.id, listed=1, **_times(self.draft), **self._columns())

    def _save(self, fresh: set[str], tx: Transaction, log: int) -> None:
        scope, draft = self._staging.scope, self.draft
        receipt, stored_head = self._receipt, self.staged.state.head if self.staged.state else 0
        numbers = receipt.progress.numbers
        if stored_head:
            numbers = dict(takewhile(lambda item: item[1] > stored_head, reversed(numbers.items())))
        part = replace(receipt, progress=replace(receipt.progress, numbers=numbers))
        receipts = Records(scope.codec, log, receipt_kind(self._joined), Receipt)
        rank = max(receipts.ranks(tx).values(), default=0) + 1 if self.staged.state else 0
        receipts.put(tx, str(rank), part, rank)
        if not draft.closed:
            return
        if self.staged.state:
            bulk.describe(
                tx, scope.codec, log, self._updates(fresh, bulk.description_of(tx, scope.codec, log))
            )
        session_state.save(tx, scope.codec, log, draft.details, fresh)
        if self._bill:
            self._bill.write(tx, scope.codec, log)

    def _columns(self) -> dict[str, Any]:
        details = self.draft.details
        return {
            "kind": details.kind,
            "title": details.title,
            "title_source": details.title_source if details.title else "",
            "directory": self._staging.listed_form(details.folders[0]) if details.folders else "",
            "parent_id": details.parent,
            "forked_from": details.forked_from,
            "source": details.source,
        }

    def _updates(self, fresh: set[str], stored: dict[str, Any]) -> dict[str, Any]:
        """What changed at the source, short of a title given here."""
        columns = self._columns()
        sources = {"title_source": "title", "directory": "folders", "parent_id": "parent"}
        updates = {name: value for name, value in columns.items() if sources.get(name, name) in fresh}
        if stored["title_source"] == "user" and not self._is_new:
            updates.pop("title", None)
            updates.pop("title_source", None)
        return updates | {"updated_at": _times(self.draft)["updated_at"]}


def _has_moved_on(scope: Scope, state: State, imported_head: int) -> bool:
    if state.streaming:
        return True
    if state.head <= imported_head:
        return False
    runs = Log(scope.db, scope.codec, state.log, state.base).walk([(imported_head + 1, state.head)])
    return any(isinstance(entry, Message | Jump | Boundary) for run in runs for entry in run.entries)


def _times(draft: Draft) -> dict[str, Any]:
    details = draft.details
    created = details.created_ms or details.updated_ms or draft.file_time_ms
    updated = max(created, details.updated_ms or draft.file_time_ms)
    return {"created_at": created * 1000, "updated_at": updated * 1000}
