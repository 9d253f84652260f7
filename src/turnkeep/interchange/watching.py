"""Notices which of other tools' files have changed.

It polls, which needs no service of the system and works on any file system: one `stat` for each file and
folder, and a new listing only when a folder has changed.
"""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from turnkeep.interchange.finding import Found, default_locations, find_files
from turnkeep.interchange.importing import import_files
from turnkeep.interchange.own_files import OwnFiles
from turnkeep.interchange.reading.database import stamp_of
from turnkeep.interchange.registry import importers, is_companion
from turnkeep.interchange.report import ImportReport
from turnkeep.model.errors import StorageError
from turnkeep.search.indexing import catch_up_if_possible
from turnkeep.sessions.store import Store

# Seconds between looks. Within these bounds, looking takes a hundredth of the time.
_SHORTEST, _LONGEST, _REST = 0.5, 1.2, 100
_RETRY = 5


class Watcher:
    def __init__(self, store: Store, paths: Sequence[str]) -> None:
        self._store, self._paths = store, paths
        self._places: Sequence[str] = ()
        self._files: dict[str, Found] = {}
        self._folders: dict[str, object] = {}
        self._stamps: dict[str, object] = {}
        self._retry_at: dict[str, float] = {}
        self._outside = [
            str(path) for module in importers().values() for path in getattr(module, "companions", list)()
        ]

    def run(self) -> Iterator[ImportReport | StorageError]:
        """The outcome of each import, for ever. If the store fails, the same files are tried again."""
        while True:
            started = time.process_time()
            changed = self.changed()
            pause = min(max(_SHORTEST, (time.process_time() - started) * _REST), _LONGEST)
            if changed:
                yield self.take(changed)
                # So that a search by a reader, who cannot write the index, has little to read through.
                catch_up_if_possible(self._store._db, self._store._scope.codec)
            time.sleep(pause)

    def take(self, files: list[Found]) -> ImportReport | StorageError:
        outcome: ImportReport | StorageError
        try:
            outcome, again = import_files(self._store, files)
        except StorageError as error:
            if error.code == "read_only":
                raise
            outcome, again = error, [file.path for file in files]
        self._retry_at |= dict.fromkeys(again, time.monotonic() + _RETRY)
        return outcome

    def changed(self) -> list[Found]:
        places = self._paths or [str(place) for _, place in default_locations()]
        if places != self._places or any(_stamp(path) != was for path, was in self._folders.items()):
            self._list(places)
        before, now = self._stamps, time.monotonic()
        self._stamps = {path: _stamp(path) for path in [*self._files, *self._outside]}
        if self._stamps == before and not self._retry_at:
            return []
        changed = {path for path, stamp in self._stamps.items() if before.get(path, 0) != stamp}
        for path in [path for path, due in self._retry_at.items() if due <= now or path in changed]:
            changed.add(path)
            del self._retry_at[path]
        # The import knows which transcripts a companion belongs to, and passes over the others.
        if any(map(is_companion, changed)):
            return list(self._files.values())
        return [file for path, file in self._files.items() if path in changed]

    def _list(self, places: Sequence[str]) -> None:
        self._places, own = places, OwnFiles(self._store)
        # Stamped before they are listed, so that no file can arrive unseen in between.
        self._folders = {place: _stamp(place) for place in map(os.path.expanduser, places)}
        found = find_files(places, on_folder=lambda folder: self._folders.update({folder: _stamp(folder)}))
        self._files = {file.path: file._replace(named=file.named and bool(self._paths)) for file in found}
        for path in list(self._files):
            with suppress(OSError):
                if own.include(os.stat(path)):
                    del self._files[path]


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
        may_be_database = not path.endswith((".jsonl", ".json", ".txt")) and not stat.S_ISDIR(status.st_mode)
        if may_be_database:
            return stamp_of(path, status)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
