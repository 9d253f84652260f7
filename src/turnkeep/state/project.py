"""The project as it was when the session started. Git runs only for sessions that ask for this."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

import msgspec

from turnkeep.engine import access
from turnkeep.engine.view import View, typed
from turnkeep.model.project import Drift, FolderState, ProjectSnapshot
from turnkeep.state import checks, details, git
from turnkeep.storage.database import Transaction
from turnkeep.storage.maintenance.retention import SNAPSHOT


class Project:
    """`session.project`: the session's directory, then its other folders."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._record = view.records(SNAPSHOT, object)
        self._capture: Callable[[], None] | None = None  # waits for the one under way

    def capture(
        self, *, buffers: Mapping[str, str] | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        """Take the snapshot in the background, unless the session has one. Closing waits for it.

        `buffers` is the text of unsaved files by path, and `environment` adds facts of the host's own.
        """
        unsaved, facts = _texts(buffers, "buffers"), _environment(environment)
        writer = access.leased(self._view)
        with writer.lock:
            writer.check_lease()
            if self._capture or self._record.get(writer.db) is not None:
                return
            background, taken_at = git.background(), datetime.now(UTC)
            looks = [background.look_at(folder) for folder in self._folders()]

            def save() -> None:
                folders = [look.result() for look in looks]
                self._save(
                    ProjectSnapshot(taken_at=taken_at, folders=folders, buffers=unsaved, environment=facts)
                )

            self._capture = background.thread.submit(save).result
            writer.underway.before_close(SNAPSHOT, self._capture)

    def _save(self, snapshot: ProjectSnapshot) -> None:
        def work(tx: Transaction) -> None:
            if self._record.get(tx) is None:
                self._record.put(tx, "", msgspec.to_builtins(snapshot))

        # Not through the writer, whose lock is held by whoever waits for this.
        view = self._view
        access.ControlView(view.scope, view.id, view.state).write("snapshot", work)

    def snapshot(self) -> ProjectSnapshot | None:
        """The stored snapshot. It waits for a capture under way, and raises if that could not be saved."""
        if wait := self._capture:
            try:
                wait()
            except Exception:
                with self._view.lock:
                    self._capture = None  # it has been raised, and may be tried again
                    access.leased(self._view).underway.before_close(SNAPSHOT, None)
                raise
        stored = self._record.get(self._view.db)
        return None if stored is None else typed(stored, ProjectSnapshot)

    def drift(self, *, environment: Mapping[str, str] | None = None) -> list[Drift]:
        """What differs from the snapshot now. Of the host's own facts, those given again are compared."""
        facts = _environment(environment)
        if (then := self.snapshot()) is None:
            return []
        now = [git.state_of(folder) for folder in self._folders()]
        found = [drift for pair in zip_longest(then.folders, now) for drift in _differences(*pair)]
        return found + [
            Drift(name, then.environment[name], value)
            for name, value in facts.items()
            if then.environment.get(name, value) != value
        ]

    def _folders(self) -> list[str]:
        info = details.info(self._view, self._view.db)
        return list(dict.fromkeys(filter(None, [info.directory, *info.folders])))


def _differences(old: FolderState | None, new: FolderState | None) -> Iterator[Drift]:
    if old is None or new is None:
        was, now = (None if state is None else state.path for state in (old, new))
        yield Drift("path", was, now, now or was)
        return
    for field in ("path", "error") if old.error or new.error else FolderState.__struct_fields__:
        if getattr(old, field) != getattr(new, field):
            yield Drift(field, getattr(old, field), getattr(new, field), new.path)


def _environment(given: Mapping[str, str] | None) -> dict[str, str]:
    """Not the environment variables, which hold secrets."""
    import platform

    return {
        "platform": sys.platform,
        "machine": platform.machine(),
        "host": platform.node(),
        "python": platform.python_version(),
        "shell": os.environ.get("SHELL") or os.environ.get("COMSPEC", ""),
        **_texts(given, "environment"),
    }


def _texts(given: Any, what: str) -> dict[str, str]:
    texts: dict[str, str] = checks.as_type(checks.storable(given or {}), dict[str, str], what)
    return texts
