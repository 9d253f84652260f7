"""`Store.doctor`: looks at everything and changes nothing, unless asked to rebuild what is derived."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from turnkeep import providers
from turnkeep.engine.view import Scope, View
from turnkeep.model.errors import SessionNotFound, StorageError
from turnkeep.model.reports import Checkup, Problem
from turnkeep.search import indexing
from turnkeep.storage import catalog, disk, leases, processes, search_index
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec, from_column
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.encryption.keys import is_about_the_key
from turnkeep.storage.encryption.opening import namespaces_with_keys
from turnkeep.storage.log import rewriting
from turnkeep.storage.maintenance import inspection
from turnkeep.storage.maintenance.salvaging import DAMAGE_CODES
from turnkeep.storage.migrate import is_from_a_later_release, pending_migrations
from turnkeep.storage.records import NAMESPACE_ITSELF
from turnkeep.upkeep.examining import Examination, Fault, damage, damaged_records, warning

CHECKS = ["integrity", "ledger", "checksums", "links", "index", "leases", "resume"]
FILE_CHECKS = ["file modes", "WAL size", "filesystem"]
LARGE_WAL_BYTES = 64 * 2**20
SIDE_FILES = ("", "-wal", "-shm", "-journal", "-leases")


def is_damage(error: Exception) -> bool:
    """A garbled column can hold any type, so that whatever reads it may fail in any way."""
    return error.code in DAMAGE_CODES if isinstance(error, StorageError) else not is_about_the_key(error)


class Doctor:
    """`namespace` limits it to one tenant's sessions; None takes in the whole database.

    Unless it is `thorough`, it leaves out the dry resumes and the words of the index, and needs no key.
    """

    def __init__(self, db: Database, codec: Codec, namespace: str | None, *, thorough: bool = True) -> None:
        self._codec, self._locked = codec, set[str]()
        self._db, self._namespace, self._thorough = db, namespace, thorough
        self._path = db.file if namespace is None else None
        self._sessions = 0
        self._mendable_logs: list[int] = []
        self._namespaces: set[str] = set()
        self._index_checksum: int | None = None  # what the logs so far add up to; None: it cannot be told

    def check(self) -> Checkup:
        self._sessions, self._mendable_logs = 0, []
        problems = [fault.problem for fault in self._faults()]
        # The other checks stop at a faulty ledger, and must not pass for made.
        is_cut_short = any(problem.check == "ledger" for problem in problems)
        checks = (CHECKS[:2] if is_cut_short else CHECKS) + (FILE_CHECKS if self._path else [])
        return Checkup(checks=checks, sessions=self._sessions, problems=list(dict.fromkeys(problems)))

    def repair(self) -> Checkup:
        """A store that needs salvaging is left exactly as it is."""
        before = checkup = self.check()
        if any(problem.remedy == "salvage" for problem in before.problems):
            return before
        for _ in range(2):  # a session's columns can be judged only once its marks are right
            if any(problem.remedy == "repair" for problem in checkup.problems):
                self._mend(checkup)
                checkup = self.check()
        for namespace in self._namespaces:
            indexing.catch_up(self._db, self._codec.of(namespace))
        return replace(checkup, repaired=[one for one in before.problems if one not in checkup.problems])

    def _mend(self, checkup: Checkup) -> None:
        db, checks = self._db, {one.check for one in checkup.problems if one.remedy and not one.session_id}
        if "index" in checks and self._namespace is None:
            db.write("repair", partial(search_index.start_all_over, db, damaged=True))
        for log in self._mendable_logs:
            db.write("repair", partial(self._mend_log, log))
        if "links" in checks and self._namespace is None:
            db.write("repair", inspection.delete_unused_blobs)
        for path, mode in self._open_files():
            with disk.operation("chmod", path):
                os.chmod(path, mode & 0o700)
        if "WAL size" in checks:
            db.upkeep.shrink()

    def _mend_log(self, log: int, tx: Transaction) -> None:
        if rewriting.begin(self._db, tx, log) and (row := inspection.log_row(tx, log)):
            for _, fix in list(Examination(self._db, self._codec.of(row.namespace), tx, row).faults()):
                if fix:
                    fix(tx)

    def _faults(self) -> Iterator[Fault]:
        if self._path:
            yield from self._surroundings(self._path)
        if self._namespace is None:
            yield from _guarded("integrity", self._integrity)
        ledger = list(_guarded("ledger", self._ledger))
        yield from ledger
        if ledger:
            return  # the tables may not be what the checks below take them for
        if self._codec.encrypts:
            yield from _guarded("checksums", self._keys)
        if self._namespace is None:
            yield from _guarded("links", self._strays)
        yield from _guarded("checksums", self._own_records)
        yield from _guarded("integrity", self._logs)

    def _integrity(self) -> Iterator[Fault]:
        for line in self._db.upkeep.faults():
            if "fts5" in line.lower():
                yield Fault(Problem(check="index", message=line, remedy="repair"))
            else:
                yield damage("integrity", line)

    def _ledger(self) -> Iterator[Fault]:
        db = self._db
        try:
            pending = pending_migrations(db, db)
        except StorageError as error:
            if is_damage(error):
                raise
            is_garbled = error.code == "checksum_mismatch"
            yield Fault(Problem(check="ledger", message=str(error), remedy="salvage" if is_garbled else None))
            return
        if pending:
            yield warning(
                "ledger", "the store is empty or from an earlier release; run `turnkeep prepare-storage`"
            )
        elif not is_from_a_later_release(db):
            for name in db.upkeep.changed_definitions():
                yield damage("ledger", f"the definition of {name} is missing or has been changed")

    def _keys(self) -> Iterator[Fault]:
        """A tenant whose key is not at hand is passed over, which must not keep the others from a check."""
        names = namespaces_with_keys(self._db) if self._namespace is None else [self._namespace]
        self._locked = set()
        for name in names:
            try:
                self._codec.of(name).unlock(self._db)
            except Exception as error:
                if is_damage(error):
                    yield damage("checksums", f"the data key of namespace {name!r}: {_cause(error)}")
                    continue
                self._locked.add(name)
                if not is_about_the_key(error) or (self._thorough and len(self._locked) == len(names)):
                    raise
                self._sessions += inspection.session_count(self._db, name)
                yield warning("checksums", f"namespace {from_column(name)!r} needs its key to be checked")

    def _strays(self) -> Iterator[Fault]:
        for table, count in inspection.stray_rows(self._db).items():
            yield damage("links", f"{count} rows of the table {table} belong to a log that is missing")
        if count := inspection.unused_blobs(self._db):
            message = f"{count} blobs are claimed by no session"
            yield Fault(Problem(check="links", message=message, is_error=False, remedy="repair"))

    def _own_records(self) -> Iterator[Fault]:
        only = self._namespace
        for namespace in inspection.namespaces_with_records(self._db) if only is None else [only]:
            if namespace not in self._locked:
                for message in damaged_records(self._db, self._codec.of(namespace), NAMESPACE_ITSELF):
                    yield damage("checksums", message)

    def _logs(self) -> Iterator[Fault]:
        before = self._checksum_of_index()
        self._index_checksum = None if before is None else 0
        for log in inspection.log_ids(self._db, self._namespace):
            yield from self._log(log)
        # An index that another process has changed meanwhile cannot be judged.
        if self._index_checksum not in (None, before) and self._checksum_of_index() == before:
            yield Fault(
                Problem(check="index", message="some words of the search index are wrong", remedy="repair")
            )

    def _checksum_of_index(self) -> int | None:
        if not self._thorough or self._namespace is not None or self._locked:
            return None
        try:
            return self._db.upkeep.index_checksum()
        except StorageError as error:
            if not is_damage(error):
                raise
            return -1  # which no logs add up to

    def _log(self, log: int) -> Iterator[Fault]:
        examination: Examination | None = None
        namespace = ""
        faults: list[Fault] = []

        def examine(source: Source) -> None:
            nonlocal examination, namespace
            if (row := inspection.log_row(source, log)) and row.namespace not in self._locked:
                namespace = row.namespace
                examination = Examination(self._db, self._codec.of(namespace), source, row)
                self._namespaces.add(namespace)
                for fault in examination.faults():
                    faults.append(fault)
                if self._index_checksum is not None and not any(fault.problem.is_error for fault in faults):
                    self._index_checksum += examination.share_of_index_checksum()

        try:
            self._db.snapshot(examine)
        except Exception as error:
            if not is_damage(error):
                raise
            id = examination.session_id if examination else None
            faults.append(damage("integrity", f"log {log} cannot be read: {_cause(error)}", id))
        yield from faults
        if any(fault.problem.is_error for fault in faults):
            self._index_checksum = None
        if any(fault.fix for fault in faults):
            self._mendable_logs.append(log)
        if examination and examination.state and examination.info:
            self._sessions += 1
            if examination.state.token and self._has_stopped(log, examination.state.token):
                holder = processes.describe(examination.state.holder)
                message = f"its writer ({holder}) stopped without closing it; the next resume settles that"
                yield warning("leases", message, examination.info.id)
            if self._thorough and not any(fault.problem.is_error for fault in faults):
                yield from self._resumed(
                    Scope(self._db, self._codec.of(namespace)), examination.info.id, examination.state
                )

    def _has_stopped(self, log: int, token: int) -> bool:
        """Not by the snapshot, in which no lease is renewed. A second look tells if it was just closed."""
        looks = (catalog.state_of(self._db, log) for _ in range(2))
        return all(now and now.token == token and not leases.is_held(self._db, now) for now in looks)

    @staticmethod
    def _resumed(scope: Scope, id: str, state: State) -> Iterator[Fault]:
        """All that a resume and the next request would read, with no lease."""
        view = View(scope, id, state)
        try:
            context = view.context()
            formats = (message.format for message in reversed(context.messages))
            providers.build_history(
                context, next((f for f in formats if f in providers.FORMATS), "anthropic")
            )
        except SessionNotFound:
            return  # pruned meanwhile
        except Exception as error:
            if not is_damage(error):
                raise
            yield damage("resume", f"it cannot be resumed: {_cause(error)}", id)
        if view.damage and catalog.state_of(scope.db, state.log):
            yield damage("resume", "it resumes without some damaged entries that it inherits", id)

    def _surroundings(self, path: str) -> Iterator[Fault]:
        for file, mode in self._open_files():
            message = f"{file} has the mode {mode:o}, which lets other users in"
            yield Fault(Problem(check="file modes", message=message, is_error=False, remedy="repair"))
        has_wal = os.path.exists(path + "-wal")
        if has_wal and (size := os.path.getsize(path + "-wal")) > LARGE_WAL_BYTES:
            message = f"the WAL has grown to {size // 2**20} MB; some program may be keeping a read open"
            yield Fault(Problem(check="WAL size", message=message, is_error=False, remedy="repair"))
        if disk.is_shared(filesystem := disk.filesystem_of(path)):
            message = (
                f"the store is on {filesystem}, whose locks may fail; move it to a local disk or PostgreSQL"
            )
            yield Fault(Problem(check="filesystem", message=message, is_error=has_wal))

    def _open_files(self) -> Iterator[tuple[str, int]]:
        """By path alone: opening one of them here would drop SQLite's locks."""
        for suffix in SIDE_FILES if self._path and sys.platform != "win32" else ():
            try:
                mode = stat.S_IMODE(os.stat(f"{self._path}{suffix}").st_mode)
            except FileNotFoundError:
                continue
            if mode & 0o077:
                yield f"{self._path}{suffix}", mode


def _guarded(check: str, faults: Callable[[], Iterator[Fault]]) -> Iterator[Fault]:
    try:
        yield from faults()
    except Exception as error:
        if not is_damage(error):
            raise
        yield damage(check, _cause(error))


def _cause(error: Exception) -> str:
    """Without the advice, which is to run the doctor."""
    return str(error).rpartition("; ")[0] if isinstance(error, StorageError) else repr(error)
