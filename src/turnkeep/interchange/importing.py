"""Runs an import: passes over the files that have not changed, and reads the rest."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import apsw
from msgspec import Struct

from turnkeep.interchange import plugins
from turnkeep.interchange.fields import MALFORMED, digest
from turnkeep.interchange.finding import Found, PathName, default_locations, find_files, why_unreadable
from turnkeep.interchange.importers import registered
from turnkeep.interchange.own_files import OwnFiles
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.pipeline.staging import Staging
from turnkeep.interchange.reading.database import stamp_of
from turnkeep.interchange.reading.source import Memo, Source
from turnkeep.interchange.registry import IMPORTERS, importers, is_companion
from turnkeep.interchange.report import FileReport, ImportReport
from turnkeep.model.errors import InvalidInput
from turnkeep.sessions.store import Store
from turnkeep.storage import bulk
from turnkeep.storage.codec import Damaged
from turnkeep.storage.database import Transaction
from turnkeep.storage.failures import failure
from turnkeep.storage.records import NAMESPACE_ITSELF, Records

OnProgress = Callable[[int, int], None]

# Raise it when an importer learns to read more: files that were read before are then read again.
REVISION = 2
_LEDGER = "turnkeep.imported_file"
_UNREADABLE = (OSError, apsw.Error, Damaged, RecursionError, *MALFORMED)


class _Seen(Struct, array_like=True):
    """How a file stood when it was last imported in full."""

    stamp: str
    format: str
    sessions: list[str]
    aliases: dict[bytes, str]
    skipped: list[str]
    revision: int = 1
    stamps: dict[str, tuple[bytes, str]] = {}


def import_sessions(
    store: Store, paths: PathName | Iterable[PathName] | None = None, *, progress: OnProgress | None = None
) -> ImportReport:
    """Import other tools' sessions from files and folders; with no `paths`, from their default locations.

    Formats are detected by content. Importing again adds only what is new. A bad file is reported and
    does not stop the others. `progress` hears the bytes done and the bytes in all.
    """
    if paths is None:
        files = [
            file._replace(named=False) for _, place in default_locations() for file in find_files([place])
        ]
    else:
        files = list(find_files([paths] if isinstance(paths, str | os.PathLike) else paths))
    return import_files(store, files, progress)[0]


def import_files(
    store: Store, files: list[Found], progress: OnProgress | None = None
) -> tuple[ImportReport, list[str]]:
    """Also gives the paths that are worth another try, as when a session was busy."""
    if store._db.settings.read_only:
        raise failure("read_only", store._db.label, "importing is a write")
    run = _Run(store, files, progress)
    return run.run(), run.incomplete


def _cause(error: Exception) -> str:
    if isinstance(error, apsw.Error):
        return f"the database cannot be read ({error}); try SQLite's .recover on a copy"
    if isinstance(error, OSError):
        return why_unreadable(error)
    if isinstance(error, InvalidInput | Damaged):
        return str(error)
    return f"its content has an unexpected shape ({type(error).__name__}: {error!s:.200})"


class _Run:
    def __init__(self, store: Store, files: list[Found], progress: OnProgress | None) -> None:
        self._scope, self._files, self._progress = store._scope.for_task(), files, progress
        self._staging = Staging(self._scope)
        self._ledger = Records(store._scope.codec, NAMESPACE_ITSELF, _LEDGER, _Seen)
        self._done, self._total = 0, sum(file.size for file in files)
        self._own_files = OwnFiles(store)
        self._memo: Memo = {}
        self.incomplete: list[str] = []

    def run(self) -> ImportReport:
        report = ImportReport()
        with self._staging.compressor:
            for file in self._files:
                self._tell(0)
                if file.named or not is_companion(file.path):
                    report.files.append(self._import(file))
                self._done += file.size
            self._staging.finish()
        self._tell(0)
        return report

    def _tell(self, extra: int) -> None:
        if self._progress:
            self._progress(self._done + extra, self._total)

    def _import(self, file: Found) -> FileReport:
        report = FileReport(Path(file.path))
        trouble = file.trouble
        if not trouble:
            tell = (lambda done: self._tell(min(done, file.size))) if self._progress else None
            source = Source(report.path, tell, self._memo)
            try:
                trouble = self._read(file, source, report)
            except _UNREADABLE as error:
                trouble = _cause(error)
            report.problems = source.problems
            report.notes += [*source.notes, *_not_understood(source, report.format)]
        if trouble and (report.imported or report.unchanged):
            report.problems.append(f"the rest was left out: {trouble}")
        elif trouble:
            report.skipped.append(trouble)
            report.failed = file.named
        return report

    def _read(self, file: Found, source: Source, report: FileReport) -> str:
        """Returns the reason if the file could not be read."""
        status = os.stat(file.path)
        # Opening the store's own files by other means would drop this process's locks on them.
        if self._own_files.include(status):
            return "it belongs to the store that is being imported into"
        key, stamp = digest(os.path.abspath(file.path)).hex(), stamp_of(file.path, status)
        seen = self._last_seen(key)
        if (
            seen
            and seen.stamp == self._whole_stamp(stamp, seen.format, report.path)
            and bulk.all_exist(self._scope.db, self._scope.namespace, seen.sessions)
        ):
            report.format, report.unchanged, report.skipped = seen.format, seen.sessions, seen.skipped
            return ""
        intake = Intake(self._staging, source, report, seen.aliases if seen else {})
        if seen and seen.revision == REVISION:
            intake.stamps = seen.stamps
        with source:
            report.format = next(
                (name for name, module in importers().items() if module.recognises(source)), None
            )
            # Plain chat takes almost anything, so other packages' importers are asked before it.
            is_free = report.format in (None, "chat")
            is_taken = is_free and self._try(registered.read, source, intake)
            if not report.format and (source.database or source.sample or source.problems):
                return _unknown(source)
            stamp = self._whole_stamp(stamp, report.format or "", report.path)
            if report.format and not is_taken:
                self._try(importers()[report.format].read, source, intake)
        sessions = [*report.imported, *report.unchanged]
        if not sessions and source.problems:
            return "no message could be read from it"
        if not sessions and not report.skipped:
            intake.skip("it is empty: it holds no messages")
        elif intake.empty_sessions:
            intake.skip(f"{intake.empty_sessions} of its sessions are empty: they hold no messages")

        def remember(tx: Transaction) -> None:
            self.incomplete += [file.path] * intake.is_incomplete
            now = _Seen(
                "" if intake.is_incomplete else stamp, report.format or "", sessions, intake.aliases, []
            )
            now.revision = REVISION
            now.stamps = {id: one for id, one in intake.stamps.items() if one[1] not in intake.refused}
            now.skipped = report.skipped if not sessions else []
            self._ledger.put(tx, key, now)

        if report.format:
            self._staging.afterwards(remember)
        return ""

    @staticmethod
    def _try(read: Callable[[Source, Intake], object], source: Source, intake: Intake) -> object:
        try:
            return read(source, intake)
        except _UNREADABLE:
            intake.finish()
            raise

    def _whole_stamp(self, stamp: str, format: str, path: Path) -> str:
        """With whatever else decides what the file gives."""
        more = getattr(importers().get(format), "stamp", None)
        return f"{REVISION} {stamp} {more(path, self._memo) if more else ''}"

    def _last_seen(self, key: str) -> _Seen | None:
        try:
            return self._ledger.get(self._scope.db, key)
        except Damaged:
            return None  # only a shortcut is lost: the file is read again, and the record replaced


def _not_understood(source: Source, format: str | None) -> Iterator[str]:
    if source.unknown:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in source.unknown.most_common(10))
        yield (
            f"{format} {source.version[:40] or 'of unknown version'} wrote what may be conversation, and is"
            f" not understood: {kinds}; a later turnkeep may read it"
        )


def _unknown(source: Source) -> str:
    if source.database and "turnkeep_migrations" in source.database.tables:
        return "it is a turnkeep store; use `turnkeep copy`"
    if not source.database and not source.sample and source.looks_like_json:
        return "no whole record could be read from it"
    source.problems.clear()
    kind = "a SQLite database" if source.database else "JSON" if source.sample else "not JSON or SQLite"
    known = ", ".join([*IMPORTERS, *plugins.registered("importers")])
    return f"unknown format ({kind}); turnkeep reads {known}"
