"""Entries for one log, encoded and compressed before the transaction that appends them begins."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from turnkeep.history.conversation import Conversation
from turnkeep.history.turns import bears_on_status, opens_round, status_after
from turnkeep.model.entries import Boundary, Entry, Jump, Note
from turnkeep.model.messages import Message
from turnkeep.model.turn import TurnStatus
from turnkeep.storage.codec import Codec, Encoded, encode_entry, join_row
from turnkeep.storage.database import Transaction
from turnkeep.storage.log import blobs
from turnkeep.storage.log.reading import CONTEXT_MARK, SEGMENT_ENTRIES, key_mark, note_mark, position

if TYPE_CHECKING:
    from concurrent.futures import Executor

SEGMENT_BYTES = 512 * 1024
_INSERT = "INSERT INTO entries VALUES (?, ?, ?)"
# A batch this long goes straight into segments.
_PACK_FROM = 8
# Below this, handing a segment to another thread costs more than compressing it.
_IN_BACKGROUND_FROM = 16 * 1024


class Batch:
    """The entries that follow entry `head`. A `compressor` packs large segments while more are added."""

    def __init__(
        self, head: int, entries: Iterable[Entry] = (), compressor: "Executor | None" = None
    ) -> None:
        self.head = head  # the number of the last entry
        self.last_jump = 0
        self.is_packed = self.has_message = self.moves_context = False
        self.first_prompt: Message | None = None
        self.status: TurnStatus | None = None  # for a writer that knows better than the entries
        self._round: list[Entry] = []  # those that the status depends on
        self._round_is_whole = False
        self._compressor = compressor
        self._rows: list[tuple[int, int, bytes | Callable[[], bytes]]] = []  # last number, count, and data
        self._loose: list[bytes] = []
        self._loose_bytes = 0
        self._blobs: dict[bytes, bytes] = {}
        self._indexed: list[tuple[int, Entry]] = []
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> Encoded:
        payload, own_blobs = encoded = encode_entry(entry)
        self.head += 1
        self._loose.append(payload)
        self._loose_bytes += len(payload)
        if own_blobs:
            self._blobs.update(own_blobs)
        if type(entry) is Message:
            self.has_message, is_indexed = True, entry.key is not None
            if self.first_prompt is None and entry.is_prompt:
                self.first_prompt = entry
        elif type(entry) is Jump:
            self.moves_context, self.last_jump, is_indexed = True, self.head, True
            self._round, self._round_is_whole = [], False
        else:
            self.moves_context |= type(entry) is Boundary
            is_indexed = bool(mark_of(entry))
        if opens_round(entry):
            self._round, self._round_is_whole = [entry], True
        elif bears_on_status(entry):
            self._round.append(entry)
        if is_indexed:
            self._indexed.append((self.head, entry))
        if is_full(len(self._loose), self._loose_bytes):
            self.is_packed = True
            self.pack()
        return encoded

    def status_after(self, before: Conversation | TurnStatus | None) -> TurnStatus | None:
        """The turn's status once these are added, if it can be told without reading the log."""
        if self.status or self._round_is_whole:
            return self.status or status_after(None, self._round)
        if isinstance(before, Conversation):
            return None if self.last_jump else status_after(before, self._round)
        return None if self._round else before

    def pack(self) -> None:
        """Turn the entries added since the last segment into rows. A few stay single, to be sealed later."""
        if not self._loose:
            return
        loose, first = self._loose, self.head - len(self._loose) + 1
        self.is_packed = self.is_packed or len(loose) >= _PACK_FROM
        if not self.is_packed:
            self._rows += [(at, 1, join_row([payload], at)) for at, payload in enumerate(loose, first)]
        else:
            join = partial(join_row, loose, first)
            apart = self._loose_bytes >= _IN_BACKGROUND_FROM and self._compressor
            self._rows.append((self.head, len(loose), apart.submit(join).result if apart else join()))
        self._loose, self._loose_bytes = [], 0

    def insert(self, tx: Transaction, codec: Codec, log: int) -> None:
        """Only the rows. For a log that has a session, `appending.append` is the way."""
        self.pack()
        for last, count, data in self._rows:
            tx.run(
                _INSERT,
                position(log, last),
                count,
                codec.encrypt(data() if callable(data) else data, log, last),
            )
        if self._blobs:
            blobs.store(tx, codec, log, self._blobs)
        for number, entry in self._indexed:
            index(tx, codec, log, number, entry)


def index(tx: Transaction, codec: Codec, log: int, number: int, entry: Entry) -> None:
    """Insert the row that is derived from this entry, if it has one."""
    if isinstance(entry, Jump):
        tx.run("INSERT INTO jumps VALUES (?, ?, ?)", position(log, number), entry.to, entry.reason)
    elif mark := mark_of(entry):
        tx.run("INSERT INTO marks VALUES (?, ?, ?)", log, codec.name(mark), number)


def mark_of(entry: Entry) -> str | None:
    if isinstance(entry, Message):
        return None if entry.key is None else key_mark(entry.key)
    if isinstance(entry, Note):
        return note_mark(entry.name) if entry.name else None
    return CONTEXT_MARK if isinstance(entry, Boundary) else None


def is_full(entries: int, size: int) -> bool:
    return entries >= SEGMENT_ENTRIES or size >= SEGMENT_BYTES
