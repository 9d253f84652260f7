"""`Store.backup`: the store as it was at one instant, in a new SQLite file that has been read back."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from turnkeep.model.errors import InvalidInput, StorageError
from turnkeep.model.reports import Checkup
from turnkeep.storage import disk
from turnkeep.storage.codec import Codec
from turnkeep.storage.copying.stores import copy_store
from turnkeep.storage.database import Database, Settings
from turnkeep.storage.target import MEMORY, Target, is_postgres, open_database, resolve_target
from turnkeep.upkeep.doctor import SIDE_FILES, Doctor


def backup(db: Database, codec: Codec, namespace: str | None, path: Target) -> Checkup:
    """Rows are moved unopened. Those whose key `codec` has are then checked too."""
    with new_file(path) as draft:
        if namespace is not None or not db.upkeep.copy_file(draft):
            with closing(open_database(draft, Settings(durability="process"))) as copy:
                for refused in copy_store(db, copy, namespace).refused:
                    cause = f"session {refused.name!r} cannot be backed up: {refused.reason}"
                    raise StorageError(f"{cause}; run `turnkeep doctor`", code="corrupt")
        with closing(open_database(draft, Settings(read_only=True))) as copy:
            checkup = Doctor(copy, codec.on(copy), None, thorough=False).check()
        for problem in checkup.problems:
            if problem.check in ("integrity", "ledger"):
                cause = f"the backup was not kept, since it cannot be read back ({problem.message})"
                raise StorageError(f"{cause}; run `turnkeep doctor`", code="corrupt")
    # Damage to single rows is the store's own. A copy of all the rest is still worth having.
    errors = [problem for problem in checkup.problems if problem.is_error]
    if errors:
        cause = f"the backup was written, but holds damage ({errors[0].message})"
        raise StorageError(f"{cause}; run `turnkeep doctor`", code="backup_damaged")
    return Checkup(
        checks=["integrity", "ledger", "checksums", "links", "index"], sessions=checkup.sessions, problems=[]
    )


@contextmanager
def new_file(path: Target) -> Iterator[str]:
    """A name to write under. The file gets its real name only once it is whole and on the disk."""
    if path is None or (final := resolve_target(path)) == MEMORY or is_postgres(final):
        raise InvalidInput("give the path of a new file; `turnkeep copy` writes to PostgreSQL")
    _check_free(final)
    disk.make_folders(os.path.dirname(final))
    draft = f"{final}.{os.urandom(4).hex()}.partial"
    try:
        yield draft
        with disk.operation("write", draft), open(draft, "r+b") as file:
            os.fsync(file.fileno())
        _check_free(final)
        disk.rename(draft, final)
    finally:
        for suffix in SIDE_FILES:
            with suppress(OSError):  # the first error is the one to report
                os.remove(draft + suffix)


def _check_free(path: str) -> None:
    # A WAL left over from another file would be replayed into the new one.
    for taken in filter(os.path.lexists, (path, path + "-wal", path + "-journal")):
        raise InvalidInput(f"{taken} exists, and is never overwritten; give a new path", code="file_exists")
