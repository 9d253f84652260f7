"""A fork is a new log that shares its parent's entries up to a point. Its cost does not depend on them."""

import hashlib
import os

from turnkeep.engine import budget
from turnkeep.engine.branching import active_prompt
from turnkeep.engine.view import LAST_REQUEST, View
from turnkeep.history.pairing import Pairing
from turnkeep.model.entries import CallUpdate, Entry, message_id, now_ms, number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message
from turnkeep.providers import SentRequest
from turnkeep.storage import catalog, identity, leases
from turnkeep.storage.catalog import NewSession
from turnkeep.storage.codec import fingerprint
from turnkeep.storage.database import Conflict, Transaction
from turnkeep.storage.log import appending
from turnkeep.storage.log.batch import Batch
from turnkeep.storage.log.note_places import NOTE_PLACES
from turnkeep.storage.records import Records

_ARGUMENTS = "fork_arguments"


class ForkPlan:
    def __init__(self, source: View, before: str | None, key: str | None, prompt: Message | None) -> None:
        self._source, self._before, self._prompt = source, before, prompt
        self._arguments = fingerprint([before, prompt])
        if key is None:
            self.id = catalog.new_id()
        else:
            # The id follows from the key, so the table's own uniqueness makes the fork idempotent.
            seed = source.state.uid + key.encode("utf-8", "surrogatepass")
            self.id = hashlib.sha256(seed).hexdigest()[: catalog.ID_LENGTH]

    def check_same_arguments(self, log: int) -> None:
        if self._record(log).get(self._source.db) != self._arguments:
            raise InvalidInput(
                f"this key has made the fork {self.id} with other arguments; use a new key",
                code="key_conflict",
            )

    def _record(self, log: int) -> Records[bytes]:
        return Records(self._source.codec, log, _ARGUMENTS, bytes)

    def insert(self, tx: Transaction, token: int) -> int:
        """Write the fork, leased under `token`, and return its log."""
        source, codec = self._source, self._source.codec
        identity.require_log(tx, source.state.log, source.state.uid, source.state.epoch)
        catalog.pin_log(tx, source.state.log)
        parent = View(source.scope, source.id, source.state)
        parent.log = source.log_in(tx)
        base = (
            source.state.head
            if self._before is None
            else number_of(active_prompt(parent, self._before).id) - 1
        )
        if (info := catalog.info_of(tx, codec, source.state.log)) is None:
            raise Conflict
        new = NewSession(
            id=self.id,
            kind=info.kind,
            title=info.title or "",
            title_source=info.title_source or "",
            directory=info.directory or "",
            forked_from=source.id,
            listed=1,
        )
        owner = parent.log.pieces(base, base)[0].log if base else None
        start, last_jump = parent.log.context_start(base), min(base, source.state.last_jump)
        log = catalog.insert(tx, codec, new, catalog.Inheritance(owner, base, start, last_jump))
        catalog.inherit(tx, codec, source.state.log, log, budget.SPENT, NOTE_PLACES)
        if sent := source.last_sent(tx):
            Records(codec, log, LAST_REQUEST, SentRequest).put(tx, "", sent.inherited(base))

        # The parent may be running these calls, or may run them later.
        entries: list[Entry] = [CallUpdate("", "unknown", now_ms())]
        if self._prompt is not None:
            self._prompt.time_ms = now_ms()
            Pairing().link(self._prompt, message_id(base + 2, os.urandom(6).hex()))
            entries.append(source.scope.storable(self._prompt))
        state = catalog.state_of(tx, log)
        assert state is not None
        appending.append(tx, codec, state, Batch(base, entries), live=False)
        leases.grant(tx, source.db, log, token)
        self._record(log).put(tx, "", self._arguments)
        return log
