"""Makes entries ready for the end of a log: their ids, and their bytes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turnkeep.engine.view import View
from turnkeep.history.pairing import Pairing
from turnkeep.model.entries import Boundary, Entry, message_id, now_ms
from turnkeep.model.messages import Message, ToolResult
from turnkeep.storage.codec import Filter, decode_own
from turnkeep.storage.failures import failure
from turnkeep.storage.log.batch import Batch


def stamp(view: View, entries: Sequence[Entry], nonce: str) -> list[Message]:
    """Give each message that has no id one, and a time, and tie its results to calls. Returns those."""
    pairing, stamped = None, []
    for number, entry in enumerate(entries, view.state.head + 1):
        message = entry.summary if isinstance(entry, Boundary) else entry
        if not isinstance(message, Message) or message.id:
            continue
        message.time_ms = message.time_ms or now_ms()
        if pairing is None:
            pairing = view.conversation().pairing() if _has_loose_results(entries) else Pairing()
        pairing.link(message, message_id(number, nonce))
        stamped.append(message)
        for part in message.parts:
            if isinstance(part, ToolResult) and view.is_loaded:
                part.late = part.late or view.last_round().is_late(part.call_key)
    return stamped


def unstamp(messages: Iterable[Message]) -> None:
    for message in messages:
        message.id = ""


def _has_loose_results(entries: Sequence[Entry]) -> bool:
    return any(
        isinstance(part, ToolResult) and not part.call_key
        for entry in entries
        if isinstance(entry, Message)
        for part in entry.parts
    )


class Prepared(NamedTuple):
    filter: Filter | None
    batch: Batch
    stored: list[Entry]  # what the bytes decode to: memory never holds the caller's objects
    row_bytes: int
    blob_bytes: int


def prepare(view: View, entries: Sequence[Entry]) -> Prepared:
    filter, batch = view.codec.filter, Batch(view.state.head)
    stored, row_bytes, blob_bytes = [], 0, 0
    try:
        for entry in entries:
            encoded = batch.add(view.scope.storable(entry, filter))
            stored.append(decode_own(encoded))
            row_bytes += len(encoded.payload)
            if encoded.blobs:
                blob_bytes += sum(map(len, encoded.blobs.values()))
        batch.pack()
    except MemoryError as error:
        raise failure("out_of_memory", view.db.label, "this is too large to store now") from error
    return Prepared(filter, batch, stored, row_bytes, blob_bytes)
