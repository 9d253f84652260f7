"""Locks on the store's folder, which outlast the removal of any file in it. They exist on Linux alone.

They only add to what the files say, so a filesystem that refuses them changes nothing.
"""

import os
import struct
import sys
import weakref
from contextlib import suppress
from zlib import crc32

if sys.platform == "linux":
    import fcntl

SLOTS = 2**41  # more than there are lease tokens


class FolderLocks:
    """A row of slots under the name of `path`. Each object sees the others' locks, and not its own."""

    def __init__(self, path: str) -> None:
        self._folder, name = os.path.split(path)
        self._start = crc32(os.fsencode(name)) % 2**21 * SLOTS
        self._descriptor: int | None = None
        _all.add(self)

    def set(self, slot: int, held: bool) -> None:
        if sys.platform == "linux" and (held or self._descriptor is not None):
            self._ask(fcntl.F_OFD_SETLK, fcntl.F_RDLCK if held else fcntl.F_UNLCK, slot % SLOTS, 1)

    def any_held(self, slot: int, count: int = 1) -> bool:
        if sys.platform == "linux" and count:
            answer = self._ask(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, slot % SLOTS, count)
            return bool(answer and struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
        return False

    if sys.platform == "linux":

        def _ask(self, command: int, kind: int, slot: int, count: int) -> bytes | None:
            with suppress(OSError):
                if self._descriptor is None:
                    self._descriptor = os.open(self._folder, os.O_RDONLY)
                    self._close = weakref.finalize(self, os.close, self._descriptor)
                return fcntl.fcntl(self._descriptor, command, lock_request(kind, self._start + slot, count))
            return None

    def drop_all(self) -> None:
        if self._descriptor is not None:
            self._descriptor = None
            self._close()


def lock_request(kind: int, offset: int, count: int = 1) -> bytes:
    """Linux's `struct flock`."""
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, count, 0)


_all: "weakref.WeakSet[FolderLocks]" = weakref.WeakSet()


def _forget_in_child() -> None:
    """A forked child must not keep its parent's locks alive."""
    for locks in _all:
        locks.drop_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
