"""Notices that the open file was moved, removed, replaced or linked.

SQLite finds a file's WAL by name. Once the name means another file, commits go to a WAL that their own
file will never see, and that the next program to open the name lays over the newcomer.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import apsw

from turnkeep.model.errors import StorageError
from turnkeep.model.locks import new_rlock
from turnkeep.storage.failures import failure
from turnkeep.storage.sqlite.folder_locks import SLOTS, FolderLocks

# The file is looked at in every write. Its side files are, in a quick run of writes, this often.
_SIDES_EVERY_SECONDS = 0.01
_SIDES = ("-wal", "-shm")
_SIGNATURE, _MODE_AT, _ROLLBACK_MODE = b"SQLite format 3\0", 18, 1


class Whereabouts:
    def __init__(self, path: str) -> None:
        self._path = path
        self.refusal: str | None = None  # for good, once it is set
        self._inode = 0
        self._version = (0, 0)
        self._sides: tuple[int, ...] | None = None  # known while a connection keeps them in place
        self._sides_due = 0.0
        self._users = FolderLocks(path + "-wal")  # each writer holds the slot of the files that it has open
        self._lock = new_rlock()

    def before_open(self) -> None:
        """Refuse a file that lies beside another one's WAL."""
        files = self._files()
        slot = hash(files) % SLOTS
        is_foreign = self._users.any_held(0, slot) or self._users.any_held(slot + 1, SLOTS - slot - 1)
        if is_foreign and files == self._files():
            cause = "a running program still has an earlier file of this name open"
            raise failure("store_moved", self._path, cause)
        if self._has_frames() and self._mode() == _ROLLBACK_MODE and self._has_frames():
            raise StorageError(
                f"{self._path}: the -wal file beside it belongs to an earlier file of this name, and would"
                " corrupt this one; stop that one's writers, and move the -wal and -shm files away",
                code="store_moved",
            )

    def before_connect(self) -> None:
        """A new connection would open whatever has the name now."""
        if self.refusal or self._inode not in (0, _inode_of(self._path)):
            raise self.error()

    def after_connect(self) -> None:
        """Not before: on an overlay filesystem, opening a file may give it another number."""
        self._inode = self._inode or _inode_of(self._path)

    def error(self) -> StorageError:
        cause = self.refusal or "the file was moved, removed or replaced while it was open"
        return failure("store_moved", self._path, cause)

    def is_in_place(self) -> bool:
        """Call it inside a write transaction, which keeps the side files where they are."""
        try:
            status = os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if status.st_ino != self._inode:
            return False
        if status.st_nlink > 1:
            raise StorageError(
                f"{self._path}: the file has {status.st_nlink} hard links, and writers under different names"
                " would corrupt it; remove the others, or use a symbolic link or `turnkeep backup`",
                code="store_moved",
            )
        if (version := (status.st_mtime_ns, status.st_size)) != self._version:
            if self._is_overwritten():
                return False
            self._version = version
        if (now := time.monotonic()) < self._sides_due:
            return True
        self._sides_due = now + _SIDES_EVERY_SECONDS
        files = self._files()
        if self._sides is None and all(files):
            self._sides = files[1:]
            self._users.set(hash(files), True)
        return self._sides in (None, files[1:])

    def has_left(self) -> bool:
        """`is_in_place`, for outside a transaction."""
        inode, *sides = self._files()
        moved = self._inode not in (0, inode) or self._sides not in (None, tuple(sides))
        return moved or self._is_overwritten()

    def give_up(self, empty_wal: Callable[[], bool]) -> None:
        """Move the commits into the file that they belong to, wherever it is, and clear its name."""
        with self._lock:
            if self.refusal:
                return
            inode, *sides = self._files()
            is_overwritten = inode == self._inode and self._is_overwritten()
            if is_overwritten:
                self.refusal = "the file was overwritten while it was open"
            elif inode == self._inode:
                self.refusal = "its -wal or -shm file was removed while it was open"
            else:
                self.refusal = "the file was moved, removed or replaced while it was open"
            if is_overwritten or empty_wal():
                # Under the same file, other connections may still use what is left of them.
                if is_overwritten or inode != self._inode:
                    for suffix, now, ours in zip(_SIDES, sides, self._sides or sides, strict=True):
                        if now == ours and (self._sides or not self._has_frames()):
                            with suppress(OSError):
                                os.remove(self._path + suffix)
                self._users.drop_all()

    def let_go(self) -> None:
        """Before the last connection closes, which may remove the side files."""
        self._users.drop_all()
        self._sides, self._sides_due = None, 0

    def _files(self) -> tuple[int, ...]:
        return tuple(_inode_of(self._path + suffix) for suffix in ("", *_SIDES))

    def _has_frames(self) -> bool:
        with suppress(OSError):
            return os.path.getsize(self._path + "-wal") > 0
        return False

    def _is_overwritten(self) -> bool:
        """A backup is not in WAL mode, and a file cannot leave that mode under an open connection."""
        return self._sides is not None and self._mode() == _ROLLBACK_MODE

    def _mode(self) -> int | None:
        """Read through SQLite, which puts off closing the descriptor while the process holds locks."""
        flags = [apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_MAIN_DB, 0]
        with suppress(apsw.Error, OSError):
            file = apsw.VFSFile("", self._path, flags)
            try:
                header = file.xRead(_MODE_AT + 1, 0)
            finally:
                file.xClose()
            return header[_MODE_AT] if header.startswith(_SIGNATURE) and header[_MODE_AT:] else None
        return None


def _inode_of(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0
