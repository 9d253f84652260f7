"""The store that the viewer shows."""

import os
import shlex
import threading

import turnkeep
from turnkeep import StorageError, Store
from turnkeep.inspection import StoreFacts, Target, is_absent, key_from_environment, label_of, resolve_target


class StoreSource:
    """Opens it read-only. A store that is not there reads as empty, until someone creates it."""

    def __init__(self, target: Target, namespace: str) -> None:
        self._target, self._namespace = target, namespace
        self._lock = threading.Lock()
        self._store: Store | None = None
        self._empty: Store | None = None
        self._file: tuple[int, int] | None = None
        self.label = label_of(resolve_target(target))
        try:
            self.store()  # any failure but its absence shows now, in the terminal
        except StorageError as error:
            if error.code != "needs_migration":
                raise
            turnkeep.open(target, key=key_from_environment()).close()  # as every other command does

    def command(self, *arguments: str) -> str:
        """For a shell, on this store. The label of a PostgreSQL store holds no password."""
        options = ["--db", self.label] if self._target else []
        options += ["--namespace", self._namespace] if self._namespace else []
        return shlex.join(["turnkeep", *options, *arguments])

    def store(self) -> Store:
        with self._lock:
            if self._store and _file_of(self._store) != self._file:  # removed, and perhaps made anew
                self._store.close()
                self._store = None
            if self._store is None and (opened := self._open()):
                self._store, self._file = opened, _file_of(opened)
            if self._store:
                return self._store
            self._empty = self._empty or turnkeep.open(":memory:")
            return self._empty

    def _open(self) -> Store | None:
        try:
            return turnkeep.open(
                self._target, namespace=self._namespace, read_only=True, key=key_from_environment()
            )
        except StorageError as error:
            if is_absent(error):
                return None
            raise

    def close(self) -> None:
        for store in filter(None, (self._store, self._empty)):
            store.close()


def _file_of(store: Store) -> tuple[int, int] | None:
    try:
        found = os.stat(StoreFacts.of(store).file or "")
    except OSError:
        return None
    return found.st_dev, found.st_ino
