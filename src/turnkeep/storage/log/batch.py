"""Many entries for one log, encoded and compressed before the transaction that appends them begins."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

from turnkeep.model.entries import Boundary, Entry, Jump
from turnkeep.model.messages import Message
from turnkeep.storage import catalog, codec, leases
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Transaction
from turnkeep.storage.log import appending, blobs
from turnkeep.storage.log.reading import SEGMENT_ENTRIES, Log, position

# Below this, handing a segment to another thread costs more than compressing it.
_IN_BACKGROUND_FROM = 16 * 1024


class Batch:
    def __init__(self, head: int, compressor: Executor) -> None:
        self.head = head  # the number of the last entry
        self._compressor = compressor
        self._rows: list[tuple[int, int, Callable[[], bytes]]] = []  # last number, count, and data
        self._loose: list[bytes] = []
        self._loose_bytes = 0
        self._is_packed = False
        self._blobs: dict[bytes, bytes] = {}
        self._indexed: list[tuple[int, Entry]] = []

    def add(self, entry: Entry) -> int:
        """Returns the entry's size in bytes."""
        payload, its_blobs = codec.encode_entry(entry)
        size = len(payload)
        self.head += 1
        self._loose.append(payload)
        self._loose_bytes += size
        if its_blobs:
            self._blobs.update(its_blobs)
            size += sum(map(len, its_blobs.values()))
        is_plain = type(entry) is Message and entry.key is None
        if not is_plain and (appending.mark_of(entry) or type(entry) is Jump):
            self._indexed.append((self.head, entry))
        if len(self._loose) >= SEGMENT_ENTRIES or self._loose_bytes >= appending.SEGMENT_BYTES:
            self._is_packed = True
            self.pack()
        return size

    def pack(self) -> None:
        """Turn the entries added since the last segment into rows. A few stay single, to be sealed later."""
        loose, first = self._loose, self.head - len(self._loose) + 1
        self._is_packed = self._is_packed or len(loose) >= appending.PACK_BATCHES_FROM
        if not self._is_packed:
            for number, payload in enumerate(loose, first):
                self._rows.append((number, 1, partial(codec.join_row, [payload], number)))
        elif self._loose_bytes >= _IN_BACKGROUND_FROM:
            row = self._compressor.submit(codec.join_row, loose, first)
            self._rows.append((self.head, len(loose), row.result))
        elif loose:
            data = codec.join_row(loose, first)
            self._rows.append((self.head, len(loose), lambda: data))
        self._loose, self._loose_bytes = [], 0

    def append_to(self, tx: Transaction, namespace: str, state: State) -> None:
        """Append with no lease. Fails with `Conflict` if the log was taken or changed since `state`."""
        self.pack()
        log = state.log
        leases.advance(tx, state, self.head, touch=False)
        catalog.to_be_indexed(tx, log, state.head)
        for last, count, data in self._rows:
            tx.run("INSERT INTO entries VALUES (?, ?, ?)", position(log, last), count, data())
        blobs.store(tx, namespace, log, self._blobs)
        for number, entry in self._indexed:
            appending.index(tx, log, number, [entry])
        if self._is_packed:
            tx.run("UPDATE sessions SET sealed = ? WHERE log = ?", self.head, log)
        if any(isinstance(entry, Jump | Boundary) for _, entry in self._indexed):
            jumps = [number for number, entry in self._indexed if isinstance(entry, Jump)]
            start = Log(tx, namespace, log, state.base).context_start(self.head)
            leases.set_branch(tx, log, start, max(jumps, default=state.last_jump))
