"""A disk under SQLite that can fail at a chosen operation, and can replay its past to lose power."""

import functools
import os
from contextlib import contextmanager
from unittest import mock

import apsw


class Disk(apsw.VFS):
    def __init__(self):
        super().__init__("faulty", "")
        self.past = []  # (file's suffix, operation, arguments)
        self._countdown = self._error = None
        self.failed = False

    @contextmanager
    def installed(self):
        try:
            with mock.patch.object(apsw, "Connection", functools.partial(apsw.Connection, vfs="faulty")):
                yield self
        finally:
            self.unregister()

    @contextmanager
    def failing(self, error, after):
        """An I/O error strikes once. A full disk stays full until the block ends."""
        self._error, self._countdown, self.failed = error, after, False
        try:
            yield
        finally:
            self._countdown = None

    def do(self, name, operation, *arguments):
        is_full = self._error == apsw.SQLITE_FULL
        if self._countdown is not None and (operation == "write" or not is_full):
            self._countdown -= 1
            if self._countdown == -1 or (is_full and self._countdown < 0):
                self.failed = True
                raise apsw.exception_for(self._error)
        if operation != "read":
            self.past.append((name, operation, arguments))

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def xDelete(self, name, sync_folder):
        if os.path.exists(name):
            self.past.append((os.path.basename(name), "delete", ()))
            super().xDelete(name, sync_folder)


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        path = name.filename() if isinstance(name, apsw.URIFilename) else name
        self._do = functools.partial(disk.do, os.path.basename(path or "temporary"))

    def xWrite(self, data, offset):
        self._do("write", bytes(data), offset)
        super().xWrite(data, offset)

    def xTruncate(self, size):
        self._do("truncate", size)
        super().xTruncate(size)

    def xSync(self, flags):
        self._do("sync")  # recorded, and skipped: the power is lost in `power_losses` only


def power_losses(past, instants, rng):
    """For each instant, the files as they would be found: synced writes, and none or some of the others."""
    synced, unsynced = {}, {}
    for instant, (name, operation, arguments) in enumerate([*past, ("", "sync", ())]):
        if instant in instants:
            luck = rng.choice([0, 0.5])
            files = {name: bytearray(data) for name, data in synced.items()}
            for file, changes in unsynced.items():
                for change in changes:
                    if rng.random() < luck:
                        _apply(files.setdefault(file, bytearray()), *change)
            yield instant, {name: data for name, data in files.items() if name}
        if operation == "delete":
            synced.pop(name, None)
            unsynced.pop(name, None)
        elif operation == "sync":
            for change in unsynced.pop(name, ()):
                _apply(synced.setdefault(name, bytearray()), *change)
        else:
            unsynced.setdefault(name, []).append((operation, arguments))


def _apply(file, operation, arguments):
    if operation == "truncate":
        del file[arguments[0] :]
    else:
        data, offset = arguments
        file.extend(bytes(max(0, offset - len(file))))
        file[offset : offset + len(data)] = data
