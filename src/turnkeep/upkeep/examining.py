"""Checks one log, its session and its records against each other, and knows how to mend what is derived."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turnkeep.engine.view import View
from turnkeep.model.entries import Jump
from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import Message
from turnkeep.model.reports import Problem
from turnkeep.search import indexing
from turnkeep.search.passages import documents, message_of, passages_of
from turnkeep.storage import catalog, search_index, statuses
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec, Damaged
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.log import batch, rewriting, streams
from turnkeep.storage.log.reading import MAX_NUMBER, SEGMENT_ENTRIES, Log, position
from turnkeep.storage.maintenance import inspection, lineage
from turnkeep.storage.maintenance.inspection import Derived, LogRow

Fix = Callable[[Transaction], None]


class Fault(NamedTuple):
    problem: Problem
    fix: Fix | None = None


def damage(check: str, message: str, session_id: str | None = None) -> Fault:
    return Fault(Problem(check=check, message=message, session_id=session_id, remedy="salvage"))


def warning(check: str, message: str, session_id: str | None = None) -> Fault:
    return Fault(Problem(check=check, message=message, session_id=session_id, is_error=False))


def damaged_records(source: Source, codec: Codec, log: int) -> Iterator[str]:
    for record in rewriting.records(source, codec.namespace, log):
        try:
            record.value(codec, object)
        except Damaged as error:
            yield f"{record.described(codec)} is damaged ({error.reason})"


class Examination:
    """`source` must not change while this runs: give it a snapshot, or a transaction that holds the locks."""

    def __init__(self, db: Database, codec: Codec, source: Source, row: LogRow) -> None:
        self._db, self._codec, self._source, self._row = db, codec, source, row
        self._log = Log(source, codec, row.log, row.base)
        self.state: State | None = None
        self.info: SessionInfo | None = None
        self._derived = Derived(set(), set())
        self._searchable: set[int] = set()
        self._has_messages = False

    @property
    def session_id(self) -> str | None:
        return self.info.id if self.info else None

    def faults(self) -> Iterator[Fault]:
        source, log = self._source, self._row.log
        self.state = catalog.state_of(source, log)
        self.info = catalog.info_of(source, self._codec, log)
        last = max(lineage.last_entry(source, log), self._row.base)
        broken = [*self._ownership(last), *self._checksums(last)]
        yield from broken
        if not broken:  # what is derived from damaged entries can be neither judged nor rebuilt
            yield from self._links(last)
            yield from self._index()

    def _damage(self, check: str, message: str) -> Fault:
        if self.info:
            return damage(check, message, self.info.id)
        return damage(check, f"log {self._row.log}: {message}")

    def _mendable(self, check: str, message: str, fix: Fix) -> Fault:
        return Fault(replace(self._damage(check, message).problem, remedy="repair"), fix)

    def _ownership(self, last: int) -> Iterator[Fault]:
        row, state = self._row, self.state
        if state is None and not lineage.heirs(self._source, row.log):
            yield self._damage("links", "its session is missing")
        if state and self.info:
            found = catalog.find(self._source, row.namespace, self.info.id)
            if state.base != row.base or found is None or found.log != row.log:
                yield self._damage("links", "its row does not match its log's")
            if state.head > last:
                yield self._damage("checksums", f"entries {last + 1} to {state.head} are missing")
        if row.base or row.parent is not None:
            parent = inspection.log_row(self._source, row.parent) if row.parent else None
            if (
                parent is None
                or parent.namespace != row.namespace
                or not parent.base < row.base <= lineage.last_entry(self._source, parent.log)
            ):
                yield self._damage("links", "the history that it was forked from is missing")

    def _checksums(self, last: int) -> Iterator[Fault]:
        source, row = self._source, self._row
        # A garbled position must not send this through billions of entries that never were.
        if (
            last - row.base
            > (held := sum(SEGMENT_ENTRIES for _ in rewriting.rows(source, row.log))) + 100_000
        ):
            yield self._damage("checksums", f"a row claims to hold entry {last}")
            last = row.base + held
        for first, entries in self._log.walk([(row.base + 1, last)] if last > row.base else [], notes=True):
            for number, entry in enumerate(entries, first):
                if isinstance(entry, Jump):
                    self._derived.jumps.add((number, entry.to, entry.reason))
                elif mark := batch.mark_of(entry):
                    self._derived.marks.add((number, self._codec.name(mark)))
                self._has_messages |= isinstance(entry, Message)
                said = message_of(number, entry)
                if said and said.audience != "model" and passages_of(said, {}):
                    self._searchable.add(number)
        for found in self._log.damage:
            yield self._damage(
                "checksums", f"entries {found.first} to {found.last} are damaged ({found.reason})"
            )
        if rows := streams.load(source, self._codec, row.log)[1]:
            yield self._damage("checksums", f"{rows} of the deltas of its unfinished reply are damaged")
        texts = inspection.damaged_texts(source, self._codec, row.log) if self._codec.encrypts else ()
        for message in (*damaged_records(source, self._codec, row.log), *texts):
            yield self._damage("checksums", message)

    def _links(self, last: int) -> Iterator[Fault]:
        source, row = self._source, self._row
        if is_stale := inspection.derived(source, row.log) != self._derived:
            fix = partial(inspection.replace_derived, log=row.log, rows=self._derived)
            yield self._mendable("links", "its jumps and marks do not match its entries", fix)
        used = rewriting.blobs_used(source, self._codec, row.log) or set()
        if unclaimed := used - rewriting.blobs_claimed(source, self._codec, row.log):
            claim = partial(inspection.claim_blobs, codec=self._codec, log=row.log, digests=unclaimed)
            yield self._mendable("links", "it has no claim on some of its blobs", claim)
        if self.state and not is_stale and (columns := self._wrong_columns(self.state, last)):
            message = f"its {', '.join(columns)} must be {', '.join(map(str, columns.values()))}"
            yield self._mendable(
                "links", message, partial(inspection.set_columns, log=row.log, columns=columns)
            )

    def _wrong_columns(self, state: State, last: int) -> dict[str, int | str]:
        right: dict[str, int | str] = {"head": last, "context_start": self._log.context_start(last)}
        # These two only save work, so any value on the safe side will do.
        last_jump = max(self._log.jumps(last), default=0)
        if state.last_jump != last_jump and not last_jump <= state.last_jump <= state.base:
            right["last_jump"] = last_jump
        if not state.base <= state.sealed <= last:
            right["sealed"] = state.base
        if self._has_messages:
            right["listed"] = 1
        wrong = {name: value for name, value in right.items() if getattr(state, name) != value}
        return wrong or self._wrong_status(state)

    def _wrong_status(self, state: State) -> dict[str, int | str]:
        """Under a writer, or with a stop pending, the status may be ahead of the log."""
        if not state.status or state.token or state.streaming or state.stopping:
            return {}
        if statuses.worked_out(self._source, self._codec, state) == state.status:
            return {}
        # A call that runs in the background may lie before the last round.
        whole = View.fold(self._log.read(self._log.branch(state.head, state.context_start)))
        return {} if whole.status == state.status else {"status": whole.status}

    def _index(self) -> Iterator[Fault]:
        row = self._row
        up_to = inspection.indexed_up_to(self._source, row.namespace, row.log)
        held = {at & MAX_NUMBER for at in search_index.positions(self._db, self._source, row.log)}
        if wrong := held ^ {number for number in self._searchable if number <= up_to}:
            fix = partial(search_index.start_over, self._db, namespace=row.namespace, log=row.log)
            yield self._mendable(
                "index", f"the search index is wrong about {len(wrong)} of its messages", fix
            )

    def share_of_index_checksum(self) -> int:
        """To be called once `faults` has found no error."""
        row = self._row
        up_to = inspection.indexed_up_to(self._source, row.namespace, row.log)
        last = min(up_to, max(self._searchable, default=0))
        return sum(
            search_index.share_of_checksum(
                position(row.log, document.number), self._codec.index_keys(document.keys(row.namespace))
            )
            for span in indexing.steps(row.base, last)
            for document in documents(self._log, [span])
        )
