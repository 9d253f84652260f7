"""`Store.redact`: tell the live writers, rewrite each log that holds a secret, then wipe the file."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnkeep.engine.view import Scope
from turnkeep.engine.write_filter import Notice
from turnkeep.history.transcript import title_from
from turnkeep.model.deltas import Delta, PutHead, PutPart
from turnkeep.model.entries import Entry, Eviction
from turnkeep.model.errors import InvalidInput, StorageError
from turnkeep.model.messages import Message, Reasoning
from turnkeep.model.reports import Finding, Redaction
from turnkeep.scrubbing import entries
from turnkeep.scrubbing.finders import Finder
from turnkeep.scrubbing.scrubber import Scrubber
from turnkeep.storage import catalog, changes, leases, search_index
from turnkeep.storage.codec import (
    NOTICE,
    Damaged,
    Escaped,
    encode_entry,
    resolve,
    to_column,
)
from turnkeep.storage.database import Conflict, Source, Transaction
from turnkeep.storage.log import batch, blobs, rewriting, streams
from turnkeep.storage.log.reading import SEGMENT_ENTRIES
from turnkeep.storage.log.rewriting import StoredRow
from turnkeep.storage.maintenance import lineage, redacting
from turnkeep.storage.records import NAMESPACE_ITSELF, Records
from turnkeep.upkeep import wiping

Step = Callable[[Transaction], None]


def redact(scope: Scope, finders: Sequence[Finder], dry_run: bool) -> Redaction:
    if not finders:
        raise InvalidInput("there is nothing to redact; give the text, or secrets=True")
    scope.codec.unlock(scope.db)
    report, dropped = Redaction(findings=[], left=[]), dict[str, list[int]]()
    notice = Notice.of(finders)
    if not dry_run:
        _tell_writers(scope, notice)
    is_owed = False
    for log, id in _logs(scope):
        sweep = _Sweep(scope, finders, log, id, dropped)
        if sweep.look(report) and not dry_run:
            if not is_owed:
                scope.db.write("redact", partial(wiping.owe, scope))
                is_owed = True
            sweep.rewrite()
    if not dry_run:
        _tell_writers(scope, notice)  # some may have begun since, and loaded what was still there
        try:
            wiping.settle(scope)
        except StorageError as error:
            cause = (
                f"the text is redacted, but its old bytes may be on disk until redact is run again: {error}"
            )
            raise StorageError(cause, code=error.code) from error
    return report


def _logs(scope: Scope) -> Iterator[tuple[int, str | None]]:
    yield NAMESPACE_ITSELF, None
    yield from redacting.logs(scope.db, scope.namespace)


def _tell_writers(scope: Scope, notice: Notice) -> None:
    key = notice.digests[0].salt.hex() if notice.digests else os.urandom(8).hex()

    def work(tx: Transaction) -> None:
        leased = redacting.leased(tx, scope.namespace)
        rewriting.revise(tx, leased)
        for log in leased:
            notices = Records(scope.codec, log, NOTICE, Notice)
            state = catalog.state_of(tx, log)
            # On PostgreSQL, a worker whose lease ran out may only be frozen.
            if state and state.token and (scope.db.is_server or leases.is_held(scope.db, state)):
                notices.put(tx, key, notice)
            else:
                notices.clear(tx)

    scope.db.write("redact", work)


class _Sweep:
    """One log. It is read with no lock first, so that only a log that holds a secret makes writers wait."""

    def __init__(
        self, scope: Scope, finders: Sequence[Finder], log: int, id: str | None, dropped: dict[str, list[int]]
    ) -> None:
        self._db, self._codec, self._namespace, self._log, self._id = (
            scope.db,
            scope.codec,
            scope.namespace,
            log,
            id,
        )
        self._finders, self._scrubber = finders, Scrubber(finders)
        self._dropped = dropped  # of each message that lost its reasoning, the indexes of those parts
        self._place = ""
        self._left: dict[str, None] = {}
        self._dirty: set[int] = set()
        self._old_blobs: set[bytes] = set()
        self._looked_up_to = 0

    def look(self, report: Redaction) -> bool:
        """Add to the report, and say whether there is anything to rewrite."""
        found: list[tuple[str, str, str]] = []
        self._scrubber = Scrubber(
            self._finders,
            lambda kind, excerpt: found.append((kind, self._place, excerpt)),
            lambda: self._leave("it is part of a field's name or of a signature"),
        )
        if self._id and self._scrubber.find(self._id):
            self._place = "its id"
            self._leave("an id cannot change; fork the session, then delete it permanently")
        is_dirty = sum(1 for _ in self._steps(self._db)) > 0
        self._scrubber = quiet = Scrubber(self._finders)
        id = self._id or (self._heir() if found or self._left else None)
        id = id and quiet.text(id)
        report.findings.extend(
            Finding(kind=kind, session_id=id, place=quiet.name(place), excerpt=excerpt)
            for kind, place, excerpt in found
        )
        owner = f"session {id!r}" if id else "the namespace"
        report.left.extend(f"{owner}, {quiet.name(what)}" for what in self._left)
        return is_dirty

    def _heir(self) -> str | None:
        infos = (
            catalog.info_of(self._db, self._codec, heir.log) for heir in lineage.heirs(self._db, self._log)
        )
        return next((info.id for info in infos if info), None)

    def _leave(self, why: str) -> None:
        self._left[f"{self._place}: {why}"] = None

    def rewrite(self) -> None:
        def work(tx: Transaction) -> None:
            if self._log != NAMESPACE_ITSELF:
                if not rewriting.begin(self._db, tx, self._log):
                    return
                search_index.start_over(self._db, tx, self._namespace, self._log)
            for step in list(self._steps(tx)):
                step(tx)
            if self._old_blobs:
                # Where damage hides what else is in use, only the blobs that were replaced go.
                used = rewriting.blobs_used(tx, self._codec, self._log)
                if used is None:
                    used = rewriting.blobs_claimed(tx, self._codec, self._log) - self._old_blobs
                rewriting.release_blobs(tx, self._codec, self._log, keep=used)
            changes.announce(tx, self._namespace)

        while True:
            with suppress(Conflict):  # a record of the namespace changed under it
                return self._db.write("redact", work)

    def _steps(self, source: Source) -> Iterator[Step]:
        """Inputs and deltas turn into messages, so they are read before the entries."""
        yield from self._records(source)
        if self._log == NAMESPACE_ITSELF:
            return
        yield from self._deltas(source)
        is_first_look = source is self._db
        for row in rewriting.rows(source, self._log):
            if is_first_look:
                self._looked_up_to = row.last
            elif row.last <= self._looked_up_to and self._dirty.isdisjoint(
                range(row.last - SEGMENT_ENTRIES, row.last + 1)
            ):
                continue
            yield from self._row(source, row)
        for table, column, old in redacting.texts(source, self._codec, self._log):
            self._place = column
            new = self._scrubber.text(old) if column == "title" else self._scrubber.name(old)
            if new is not old:
                yield partial(
                    redacting.replace_text,
                    codec=self._codec,
                    log=self._log,
                    table=table,
                    column=column,
                    old=old,
                    new=new,
                )

    def _records(self, source: Source) -> Iterator[Step]:
        for record in rewriting.records(source, self._namespace, self._log):
            if record.kind == NOTICE:
                continue
            self._place = record.kind
            try:
                kind, key = record.address(self._codec)
                self._place = to_column(kind)
                value = record.value(self._codec, object)
            except Damaged as error:
                self._leave(f"it is damaged ({error.reason})")
                continue
            group, colon, name = kind.partition(":")
            new: dict[str, Any] = {
                "kind": group + colon + self._scrubber.name(name),
                "key": self._scrubber.name(key),
                "value": self._scrubber.value(value),
            }
            if (new["kind"], new["key"]) != (kind, key) or new["value"] is not value:
                yield partial(redacting.replace_record, codec=self._codec, old=record, **new)

    def _deltas(self, source: Source) -> Iterator[Step]:
        """A secret may be split between rows, so they are folded, and replaced by one."""
        if (last := redacting.last_delta(source, self._log)) is None:
            return
        self._place = "the reply in progress"
        draft, damaged = streams.load(source, self._codec, self._log)
        if damaged:
            self._leave("it is damaged")
        reply = draft.message()
        if (new := entries.scrubbed_message(self._scrubber, reply)) is not reply:
            deltas: list[Delta] = [PutPart(index, part) for index, part in enumerate(new.parts)]
            deltas.append(PutHead(replace(new, parts=[]), draft.done))
            yield lambda tx: streams.clear(tx, self._log)
            yield lambda tx: streams.add(tx, self._codec, self._log, last, deltas)

    def _row(self, source: Source, row: StoredRow) -> Iterator[Step]:
        self._place = f"the entries up to {row.last}"
        try:
            stored = row.entries(self._codec)
        except Damaged as error:
            self._leave(f"they are damaged ({error.reason})")
            return
        payloads: dict[int, bytes] = {}
        for number, item in enumerate(stored, row.first):
            if (old := self._entry(source, number, item)) is None or (new := self._scrubbed(old)) is old:
                continue
            self._dirty.add(number)
            payloads[number], new_blobs = encode_entry(new)
            if isinstance(item, Escaped):
                self._old_blobs.update(set(item.digests) - set(new_blobs))
            yield partial(blobs.store, codec=self._codec, log=self._log, blobs=new_blobs)
            if (mark := batch.mark_of(new)) and mark != batch.mark_of(old):
                yield partial(
                    redacting.replace_mark, codec=self._codec, log=self._log, number=number, mark=mark
                )
            if isinstance(old, Message) and isinstance(new, Message) and old.is_prompt:
                # A title may end in the first half of the secret.
                titles = title_from(old), title_from(new)
                if titles[0] and titles[0] != titles[1]:
                    yield partial(redacting.retitle, codec=self._codec, old=titles[0], new=titles[1])
        if payloads:
            numbered = enumerate(row.payloads(self._codec), row.first)
            rewritten = [payloads.get(number, payload) for number, payload in numbered]
            yield partial(
                rewriting.put_row, codec=self._codec, log=self._log, first=row.first, payloads=rewritten
            )

    def _entry(self, source: Source, number: int, item: Entry | Escaped | Damaged) -> Entry | None:
        self._place = f"entry {number}"
        try:
            if isinstance(item, Damaged):
                raise item
            if isinstance(item, Escaped):
                found = blobs.fetch(source, self._codec, item.digests)
                if not all(digest in found for digest in item.digests):
                    self._leave("a large part of it is missing or damaged")
                item = resolve(item, found)
        except Damaged as error:
            self._leave(f"it is damaged ({error.reason})")
            return None
        if isinstance(item, Message):
            self._place = item.id
        return item

    def _scrubbed(self, old: Entry) -> Entry:
        if isinstance(old, Eviction) and (dropped := self._dropped.get(old.message_id)):
            # The parts after dropped reasoning have moved up.
            index, *inner = old.path
            index = -1 if index in dropped else index - sum(at < index for at in dropped)
            return replace(old, path=(index, *inner))
        new = entries.scrubbed(self._scrubber, old)
        if isinstance(old, Message) and isinstance(new, Message) and len(new.parts) < len(old.parts):
            self._dropped[old.id] = [at for at, part in enumerate(old.parts) if isinstance(part, Reasoning)]
        return new
