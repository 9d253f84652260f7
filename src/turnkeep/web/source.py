"""The store that the viewer shows."""

import threading

import turnkeep
from turnkeep import StorageError, Store
from turnkeep.inspection import Target, is_absent, key_from_environment


class StoreSource:
    """Opens it read-only. A store that is not there yet reads as empty, until someone creates it."""

    def __init__(self, target: Target, namespace: str) -> None:
        self._target, self._namespace = target, namespace
        self._lock = threading.Lock()
        self._store: Store | None = None
        self._empty: Store | None = None
        self.store()  # any other failure shows now, in the terminal

    def store(self) -> Store:
        with self._lock:
            self._store = self._store or self._open()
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
