"""Where an importer hands its sessions in. Finds each one's place in the store, or makes one."""

from collections.abc import Iterator
from itertools import count
from typing import TypeVar, cast

from turnkeep.interchange.fields import digest
from turnkeep.interchange.marker import Marker
from turnkeep.interchange.pipeline.draft import Draft, Progress
from turnkeep.interchange.pipeline.joining import HandedOver, Recorded, is_marked
from turnkeep.interchange.pipeline.merging import Merge, Receipt, receipt_of
from turnkeep.interchange.pipeline.staging import Staged, Staging
from turnkeep.interchange.reading.source import Source
from turnkeep.interchange.report import FileReport
from turnkeep.state.entries import kind_of
from turnkeep.storage import catalog
from turnkeep.storage.catalog import State
from turnkeep.storage.records import Records

_MAX_ID_LENGTH = 200
_SDK_ENTRIES = kind_of("claude-agent-sdk")

D = TypeVar("D", bound=Draft)


class Intake:
    """Takes the sessions of one file."""

    def __init__(
        self, staging: Staging, source: Source, report: FileReport, aliases: dict[bytes, str]
    ) -> None:
        self.staging, self.source, self.report = staging, source, report
        self.aliases = aliases  # kept from one import of this file to the next
        self.is_incomplete = False  # something was refused that a later import should try again
        self.refused: set[str] = set()
        self.empty_sessions = 0
        # For a database: by the source's id, how a session stood when it was read, and its id here.
        self.stamps: dict[str, tuple[bytes, str]] = {}
        self._open: dict[str, Merge] = {}

    def begin(
        self,
        id: str,
        *,
        identity: object = None,
        alias: object = None,
        marker: Marker | None = None,
        recorded_as: str = "",
    ) -> Draft:
        """Start on the session that the source calls `id`.

        Where ids are not unique across files, `identity` tells their sessions apart. With an `alias`, it is
        the session that had the same alias when this file was last imported. An agent that can be recorded
        live gives `recorded_as`, the id that such a recording would have.
        """
        key = digest(self.report.format, id if identity is None else identity)
        if marker and marker.written_as == id and (draft := self._handed_over(marker, key)):
            return draft
        found = {recorded_as: self.staging.find(recorded_as)} if recorded_as else {}
        if (state := found.get(recorded_as)) and (draft := self._recorded(recorded_as, state, key)):
            return draft
        if alias is not None and (earlier := self.aliases.get(digest(alias))):
            id, key = earlier, digest(self.report.format, earlier)
        for candidate in ids_for(id, key):
            if (other := self._open.get(candidate)) and other.identity == key:
                other.draft.close()
                found.clear()
            if candidate in self._open:
                continue
            state = found[candidate] if candidate in found else self.staging.find(candidate)
            receipt = receipt_of(self.staging.scope, state) if state else None
            if not state or (receipt and receipt.identity == key):
                break
        if alias is not None:
            self.aliases[digest(alias)] = candidate
        merge = Merge(self.staging, self.stage(candidate, state), self.source, receipt, key, self._conclude)
        self._open[candidate] = merge
        merge.draft.details.source = self.report.format or ""
        merge.draft.details.forked_from = marker.session if marker and marker.written_as != id else ""
        return merge.draft

    def passes_over(self, id: str, stamp: bytes | None) -> bool:
        """Whether that session of a database is as it was last time, and so need not be read."""
        earlier, stored_id = self.stamps.get(id, (b"", ""))
        if earlier != stamp or not self.staging.find(stored_id):
            return False
        self.report.unchanged.append(stored_id)
        return True

    def _handed_over(self, marker: Marker, key: bytes) -> Draft | None:
        scope, state = self.staging.scope, self.staging.find(marker.session)
        if not state or not is_marked(scope, state, marker):
            return None
        receipt = Receipt(key, Progress(tip=marker.head), marker.head)
        draft = self._join(HandedOver, marker.session, state, receipt)
        draft.join(scope, state, marker)
        return draft

    def _recorded(self, id: str, state: State, key: bytes) -> Draft | None:
        scope = self.staging.scope
        if receipt_of(scope, state):
            return None
        info = catalog.info_of(scope.db, scope.codec, state.log)
        is_proxied = info and (info.channel or "").startswith("acp:")
        if not is_proxied and not Records(scope.codec, state.log, _SDK_ENTRIES, object).ranks(scope.db):
            return None
        draft = self._join(Recorded, id, state, Receipt(key))
        draft.join(scope, state)
        return draft

    def _join(self, kind: type[D], id: str, state: State, first: Receipt) -> D:
        receipt = receipt_of(self.staging.scope, state, first.identity) or first
        staged = self.stage(id, state)
        self._open[id] = Merge(
            self.staging, staged, self.source, receipt, first.identity, self._conclude, kind
        )
        return cast(D, self._open[id].draft)

    def stage(self, id: str, state: State | None) -> Staged:
        def on_refusal(reason: str) -> None:
            self.is_incomplete = True
            self.refused.add(id)
            self.skip(reason)
            if id in self.report.imported:
                self.report.imported.remove(id)

        return Staged(self.staging, id, state, on_refusal)

    def skip(self, reason: str) -> None:
        """Say that part or all of the file is left out."""
        if reason not in self.report.skipped:
            self.report.skipped.append(reason)

    def conclude(self, staged: Staged, *, changed: bool) -> None:
        """Count a session whose entries are all staged, and have it written."""
        if not staged.is_refused:
            (self.report.imported if changed else self.report.unchanged).append(staged.id)
        if changed:
            staged.is_complete = True
            self.staging.offer(staged)

    def finish(self) -> None:
        """Keep what was read of any session that its importer left unfinished."""
        for merge in list(self._open.values()):
            merge.draft.close(is_whole=False)

    def _conclude(self, merge: Merge) -> None:
        self._open.pop(merge.staged.id, None)
        if merge.draft.has_content:
            self.conclude(merge.staged, changed=merge.changed)
            if merge.remark and not merge.staged.is_refused:
                self.report.notes.append(merge.remark)
        else:
            self.empty_sessions += 1


def ids_for(id: str, key: bytes) -> Iterator[str]:
    """The source's own id, then others to use when another session has it."""
    id = id[:_MAX_ID_LENGTH] or "imported"
    yield id
    for attempt in count():
        yield f"{id}-{digest(key, attempt).hex()[:8]}"
