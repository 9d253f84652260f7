"""Where an importer hands its sessions in. Finds each one's place in the store, or makes one."""

from collections.abc import Iterator
from itertools import count

from turnkeep.interchange.fields import digest
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.merging import Merge, receipt_of
from turnkeep.interchange.pipeline.staging import Staged, Staging
from turnkeep.interchange.reading.source import Source
from turnkeep.interchange.report import FileReport
from turnkeep.storage.catalog import State

_MAX_ID_LENGTH = 200


class Intake:
    """Takes the sessions of one file."""

    def __init__(
        self, staging: Staging, source: Source, report: FileReport, aliases: dict[bytes, str]
    ) -> None:
        self.staging, self.source, self.report = staging, source, report
        self.aliases = aliases  # kept from one import of this file to the next
        self.is_incomplete = False  # something was refused that a later import should try again
        self.empty_sessions = 0
        self._open: dict[str, Merge] = {}

    def begin(self, id: str, *, identity: object = None, alias: object = None) -> Draft:
        """Start on the session that the source calls `id`.

        Where ids are not unique across files, `identity` tells their sessions apart. With an `alias`, it is
        the session that had the same alias when this file was last imported.
        """
        key = digest(self.report.format, id if identity is None else identity)
        if alias is not None and (earlier := self.aliases.get(digest(alias))):
            id, key = earlier, digest(self.report.format, earlier)
        for candidate in ids_for(id, key):
            if (other := self._open.get(candidate)) and other.identity == key:
                other.draft.close()
            if candidate in self._open:
                continue
            state = self.staging.find(candidate)
            receipt = receipt_of(self.staging.scope, state) if state else None
            if not state or (receipt and receipt.identity == key):
                break
        if alias is not None:
            self.aliases[digest(alias)] = candidate
        merge = Merge(self.staging, self.stage(candidate, state), self.source, receipt, key, self._conclude)
        self._open[candidate] = merge
        merge.draft.details.source = self.report.format or ""
        return merge.draft

    def stage(self, id: str, state: State | None) -> Staged:
        def on_refusal(reason: str) -> None:
            self.is_incomplete = True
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
        del self._open[merge.staged.id]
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
