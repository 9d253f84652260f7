"""Lets a sidebar in another process know when to read the list again."""

import math
import time

from turnkeep.engine.view import Scope
from turnkeep.state import checks
from turnkeep.storage import changes

POLL_SECONDS = 0.1


class Changes:
    """`store.changes`. A version changes with each new message, title, removal and the like."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def version(self) -> str:
        """Take it before reading the list. Its cost does not depend on the size of the store."""
        return changes.version(self._scope.db, self._scope.namespace)

    def wait(self, version: str, timeout: float | None = None) -> str:
        """Return the current version as soon as it differs from `version`, or after `timeout` seconds."""
        deadline = deadline_for(version, timeout)
        while (current := self.version()) == version and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(POLL_SECONDS, left))
        return current


def deadline_for(version: str, timeout: float | None) -> float:
    checks.of_type(version, str, "a version")
    return math.inf if timeout is None else time.monotonic() + checks.seconds(timeout, "timeout")
