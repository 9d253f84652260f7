"""The input ledger: what a person has sent, and the conversation has not yet taken in."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.engine import access, prompts
from turnkeep.engine.content import Content, neutral_copy, prompt_from
from turnkeep.engine.view import View
from turnkeep.engine.writer import Step
from turnkeep.model.entries import Damage, now_ms
from turnkeep.model.errors import InvalidInput, InvalidState, NotFound
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import Message, Part
from turnkeep.state import checks
from turnkeep.state.shared_context import SharedContexts
from turnkeep.storage import catalog
from turnkeep.storage.codec import Damaged, fingerprint
from turnkeep.storage.database import Source, Transaction

Delivery = Literal["now", "steer", "queue"]
Status = Literal["admitted", "promoted", "cancelled", "discarded", "failed"]


class Input(Struct, frozen=True, kw_only=True):
    """Something a person sent. Once it is promoted, `message_id` names the prompt that it became."""

    id: str
    text: str
    parts: list[Part]
    delivery: Delivery
    status: Status
    admitted_at: datetime
    reason: str | None = None
    message_id: str | None = None


class _Stored(Struct, array_like=True):
    prompt: Message
    delivery: Delivery
    digest: bytes  # of what was first admitted, so that a retry is known even after an edit
    time_ms: int
    position: int = 0
    status: Status = "admitted"
    reason: str | None = None
    message_id: str | None = None

    def shown(self, id: str) -> Input:
        return Input(
            id=id,
            text=self.prompt.text,
            parts=self.prompt.parts,
            delivery=self.delivery,
            status=self.status,
            admitted_at=catalog.time_of(self.time_ms * 1000),
            reason=self.reason,
            message_id=self.message_id,
        )


class _ChangedMeanwhile(Exception):
    """Another worker edited or settled the input between its reading and its promotion."""


class Inputs:
    """`session.inputs`. An input is admitted, then promoted or settled, and then never changes."""

    def __init__(self, view: View) -> None:
        self._view = view
        # Two kinds, so that reading the queue costs nothing for all that went before.
        self._pending = view.records("input", _Stored)
        self._settled = view.records("settled_input", _Stored)

    def pending(self, delivery: Delivery | None = None) -> list[Input]:
        """The admitted inputs, in order."""
        if delivery is not None:
            _delivery(delivery)

        def report(id: str, error: Damaged) -> None:
            self._view.report([Damage(0, 0, f"the pending input {id!r}: {error.reason}")])

        found = self._pending.items(self._view.db, report)
        return [stored.shown(id) for id, stored in found if delivery in (None, stored.delivery)]

    def settled(self) -> list[Input]:
        """The promoted, cancelled, discarded and failed inputs, in the order of their admission."""
        return [stored.shown(id) for id, stored in self._settled.items(self._view.db)]

    def get(self, id: str) -> Input:
        return self._require(self._view.db, id).shown(id)

    def admit(self, text: Content, id: str | None = None, delivery: Delivery = "queue") -> Input:
        """Store an input, text or parts, at the end of the queue. The same one again changes nothing."""
        key = catalog.new_id() if id is None else checked_id(id, "an input's id")
        return self._admit(key, _prompt(text), delivery)

    def _admit(self, key: str, prompt: Message, delivery: Delivery, first: Step | None = None) -> Input:
        """`first` runs in the same transaction, unless the input is a repeat."""
        new = _Stored(prompt, _delivery(delivery), fingerprint(prompt)[:8], now_ms())

        def work(tx: Transaction) -> Input:
            if known := self._find(tx, key):
                if known.digest != new.digest:
                    raise InvalidInput(
                        f"input {key!r} was admitted with other content; edit it, or use a new id",
                        code="key_conflict",
                    )
                return known.shown(key)
            if first:
                first(tx)
            self._keep(tx, key, replace(new, position=self._pending.last_rank(tx) + 1))
            catalog.count_inputs(tx, self._view.state.log, +1)
            return new.shown(key)

        return self._view.write("input", work)

    def edit(self, id: str, text: Content | None = None, *, delivery: Delivery | None = None) -> Input:
        """Change the content or the delivery of an admitted input. It keeps its place."""
        prompt = None if text is None else _prompt(text)
        if delivery is not None:
            _delivery(delivery)

        def work(tx: Transaction) -> Input:
            old = _admitted(id, self._require(tx, id), "edited")
            edited = replace(prompt, key=old.prompt.key) if prompt else old.prompt
            new = replace(old, prompt=edited, delivery=delivery or old.delivery)
            self._keep(tx, id, new)
            return new.shown(id)

        return self._view.write("input", work)

    def reorder(self, ids: Sequence[str]) -> list[Input]:
        """Move these admitted inputs to the front, in this order. Returns the whole queue."""
        if not isinstance(ids, list | tuple) or len({checked_id(id, "an input's id") for id in ids}) < len(
            ids
        ):
            raise InvalidInput("reorder() takes a list of ids, each at most once")

        def work(tx: Transaction) -> list[Input]:
            pending = dict(self._pending.items(tx))
            front = {id: pending.get(id) or _admitted(id, self._require(tx, id), "moved") for id in ids}
            queue = front | pending
            for position, (id, stored) in enumerate(queue.items(), 1):
                if stored.position != position:
                    self._keep(tx, id, replace(stored, position=position))
            return [stored.shown(id) for id, stored in queue.items()]

        return self._view.write("input", work)

    def promote(self, id: str, *, attach: Sequence[str] = ()) -> Message:
        """Add the input to the conversation as a prompt, in one transaction. A repeat returns that prompt.

        `attach` names pending shared contexts, as for `add_user`.
        """
        writer = access.leased(self._view)
        with writer.lock:
            while True:
                stored = self._require(writer.db, id)
                if stored.message_id is not None:
                    return writer.message(stored.message_id)
                try:
                    return self._promote(id, _admitted(id, stored, "promoted"), attach)
                except _ChangedMeanwhile:
                    continue

    def _promote(self, id: str, seen: _Stored, attach: Sequence[str]) -> Message:
        writer, prompt = access.leased(self._view), neutral_copy(0, seen.prompt)

        def settle(tx: Transaction) -> None:
            # Compared as bytes, because NaN equals nothing.
            if fingerprint(self._pending.get(tx, id)) != fingerprint(seen):
                raise _ChangedMeanwhile
            self._close(tx, id, replace(seen, status="promoted", message_id=prompt.id))

        if prompt.key is not None and (known := prompts.with_key(writer, prompt.key)):
            prompt = known  # the conversation has it already, so there is no append to settle it in
            writer.write("input", settle)
            return known
        if attach:
            return SharedContexts(writer)._add_prompt(prompt, attach, settle)
        return prompts.add(writer, [prompt], settle)[0]

    def cancel(self, id: str, reason: str | None = None) -> Input:
        """The person took the input back."""
        return self._settle(id, "cancelled", reason)

    def discard(self, id: str, reason: str | None = None) -> Input:
        """The host dropped the input, as when it clears the queue."""
        return self._settle(id, "discarded", reason)

    def fail(self, id: str, reason: str | None = None) -> Input:
        """The input could not be started."""
        return self._settle(id, "failed", reason)

    def _settle(self, id: str, status: Status, reason: str | None) -> Input:
        if reason is not None:
            checks.of_type(reason, str, "a reason")

        def work(tx: Transaction) -> Input:
            stored = self._require(tx, id)
            if stored.status != status:
                stored = replace(_admitted(id, stored, status), status=status, reason=reason)
                self._close(tx, id, stored)
            return stored.shown(id)

        return self._view.write("input", work)

    def _has_pending(self, source: Source, delivery: Delivery) -> bool:
        found = self._pending.items(source, on_damage=lambda *_: None)
        return any(stored.delivery == delivery for _, stored in found)

    def _keep(self, tx: Transaction, id: str, stored: _Stored) -> None:
        self._pending.put(tx, id, stored, stored.position)

    def _close(self, tx: Transaction, id: str, stored: _Stored) -> None:
        self._pending.delete(tx, id)
        self._settled.put(tx, id, stored, stored.time_ms)
        catalog.count_inputs(tx, self._view.state.log, -1)

    def _find(self, source: Source, id: str) -> _Stored | None:
        # In the order that an input travels, so that one settled between the two reads is still found.
        return self._pending.get(source, id) or self._settled.get(source, id)

    def _require(self, source: Source, id: str) -> _Stored:
        if (stored := self._find(source, checked_id(id, "an input's id"))) is None:
            raise NotFound(
                f"session {self._view.id!r} has no input {id!r}; take an id from inputs.pending()",
                code="input_not_found",
            )
        return stored


def _admitted(id: str, stored: _Stored, verb: str) -> _Stored:
    if stored.status != "admitted":
        raise InvalidState(
            f"input {id!r} is {stored.status} and cannot be {verb}; admit a new one", code="input_settled"
        )
    return stored


def _prompt(content: Content) -> Message:
    return neutral_copy(0, prompt_from(content))  # refuses now what could not be promoted later


def _delivery(delivery: Delivery) -> Delivery:
    return checks.one_of(delivery, get_args(Delivery), "delivery")
