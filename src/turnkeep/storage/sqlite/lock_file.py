"""Tells a living SQLite writer from a dead one, at once and with no heartbeat.

A writer locks one byte of a side file, at the offset given by its lease token. The kernel drops the lock
when the process dies, which also works between containers that share the folder but not their process ids.
On Linux it locks the folder too, in case someone takes the side file for litter.
"""

import errno
import os
import struct
import sys
from typing import IO

from turnkeep.model.locks import new_rlock
from turnkeep.storage import disk
from turnkeep.storage.sqlite.folder_locks import SLOTS, FolderLocks, lock_request

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# One descriptor a file for the whole process: outside Linux, closing any drops the locks taken on all.
_files: dict[str, IO[bytes]] = {}
_users: dict[str, int] = {}
_tokens_held_here: set[tuple[str | None, int]] = set()
_lock = new_rlock()


class LockFile:
    def __init__(self, path: str | None) -> None:
        self._path = path
        self._tokens: set[int] = set()
        self._in_folder = FolderLocks(path) if path else None
        if path:
            with _lock:
                _users[path] = _users.get(path, 0) + 1

    def hold(self, log: int, token: int) -> None:
        with _lock:
            if self._path:
                with disk.operation("lock", self._path):
                    _set_lock(_open(self._path), token, True)
            if self._in_folder:
                self._in_folder.set(token, True)
            self._tokens.add(token)
            _tokens_held_here.add((self._path, token))

    def drop(self, token: int) -> None:
        with _lock:
            if self._path and (self._path, token) in _tokens_held_here:
                _set_lock(_open(self._path), token, False)
            if self._in_folder:
                self._in_folder.set(token, False)
            self._tokens.discard(token)
            _tokens_held_here.discard((self._path, token))

    def is_alive(self, token: int, holder: str, expired: bool) -> bool:
        with _lock:
            if (self._path, token) in _tokens_held_here or (
                self._in_folder and self._in_folder.any_held(token)
            ):
                return True
            if not self._path or not os.path.exists(self._path):
                return False
            with disk.operation("lock", self._path):
                return _is_locked(_open(self._path), token % SLOTS)

    def close(self) -> None:
        with _lock:
            for token in list(self._tokens):
                self.drop(token)
            if self._in_folder:
                self._in_folder.drop_all()
            if self._path:
                _users[self._path] -= 1
                if not _users[self._path] and self._path in _files:
                    _files.pop(self._path).close()


def _open(path: str) -> int:
    if path not in _files:
        disk.create_private(path)
        _files[path] = open(path, "r+b" if os.access(path, os.W_OK) else "rb", buffering=0)  # noqa: SIM115
    return _files[path].fileno()


def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
    if sys.platform == "win32":
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
    elif sys.platform == "linux":
        kind = fcntl.F_WRLCK if locked else fcntl.F_UNLCK
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, lock_request(kind, offset))
    else:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset)


def _is_locked(descriptor: int, offset: int) -> bool:
    if sys.platform == "linux":
        answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, lock_request(fcntl.F_WRLCK, offset))
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    try:
        _set_lock(descriptor, offset, True)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN, errno.EDEADLK):
            return True
        raise
    _set_lock(descriptor, offset, False)
    return False


def _forget_in_child() -> None:
    """A forked child must not keep its parent's leases alive."""
    global _lock
    _lock = new_rlock()
    _tokens_held_here.clear()
    while _files:
        _files.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
