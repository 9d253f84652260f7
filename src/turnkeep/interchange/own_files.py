"""The store's own files, which an import must not read and an export must not replace."""

import os
from contextlib import suppress

from turnkeep.interchange.reading.database import SIDECARS
from turnkeep.sessions.store import Store


class OwnFiles:
    def __init__(self, store: Store) -> None:
        self._files: list[os.stat_result] = []
        if store._db.dialect == "sqlite":
            for suffix in ("", *SIDECARS, "-leases"):
                with suppress(OSError):
                    self._files.append(os.stat(store._db.label + suffix))

    def include(self, status: os.stat_result) -> bool:
        return any(os.path.samestat(status, own) for own in self._files)
