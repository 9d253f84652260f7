"""The store's own files, which an import must not read and an export must not replace."""

import os
from contextlib import suppress

from turnkeep.inspection import StoreFacts
from turnkeep.interchange.reading.database import SIDECARS
from turnkeep.sessions.store import Store


class OwnFiles:
    def __init__(self, store: Store) -> None:
        self._files: list[os.stat_result] = []
        if path := StoreFacts.of(store).file:
            for suffix in ("", *SIDECARS, "-leases"):
                with suppress(OSError):
                    self._files.append(os.stat(path + suffix))

    def include(self, status: os.stat_result) -> bool:
        return any(os.path.samestat(status, own) for own in self._files)
