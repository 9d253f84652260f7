"""What a view holds in memory of its session."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from turnkeep.history.conversation import Conversation
from turnkeep.model.entries import Boundary, Entry, Jump, Note
from turnkeep.providers import SentRequest


class Loaded(Struct, kw_only=True):
    conversation: Conversation | None = None
    last_entry: Entry | None = None
    stored_bytes: int = 0  # what the conversation's entries take, uncompressed
    notes: dict[str, Any] = {}
    last_sent: SentRequest | None = None  # only the lease's holder can know that it is still the last
    # An entry written at this revision shows that a database which holds it has had those redactions.
    wrote_at_revision: int = 0

    def forget(self) -> None:
        self.conversation = self.last_sent = None
        self.notes.clear()

    def take_in(self, first: int, entries: Sequence[Entry], size: int, revision: int) -> None:
        """Keep up with a commit of the entries numbered from `first`."""
        self.stored_bytes += size
        if entries:
            self.last_entry, self.wrote_at_revision = entries[-1], revision
        for entry in entries:
            if isinstance(entry, Jump | Boundary):
                self.forget()
                return
            if isinstance(entry, Note):
                self.notes.pop(entry.name, None)
        if self.conversation is not None:
            self.conversation.apply(first, entries)
