"""The store's methods for finding and maintaining. Each loads its module when it is first called."""

from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from typing import Literal, Unpack

from turnkeep.model.errors import InvalidState
from turnkeep.model.reports import Checkup, Pruning, Redaction, SearchHit
from turnkeep.sessions.state.checks import Directory, normal_directory
from turnkeep.sessions.upkeep.rules import PruneRules
from turnkeep.sessions.view import Scope


class Upkeep:
    _scope: Scope
    _owns_database: bool

    def search(
        self,
        query: str,
        *,
        directory: Directory | None = None,
        session: str | None = None,
        role: Literal["user", "assistant", "tool", "system"] | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 20,
    ) -> list[SearchHit]:
        """The messages that hold every word and "quoted phrase" of `query`, best first.

        A word ending in * is a prefix; other punctuation is text. A `limit` of 0 or None gives all.
        """
        from turnkeep.sessions.search.finding import Filters, Search

        folder = None if directory is None else normal_directory(directory)
        return Search(self._scope, query, Filters(folder, session, role, tool, since, until)).run(limit)

    def redact(
        self, text: str | Sequence[str] | None = None, *, secrets: bool = False, dry_run: bool = False
    ) -> Redaction:
        """Remove that text, or with `secrets` the well-known kinds of secret, from the namespace for good.

        A placeholder takes its place. `dry_run` reports the places and changes nothing.
        """
        from turnkeep.sessions.redaction import filters, sweep

        return sweep.redact(self._scope, filters.finders_for(text, secrets), dry_run)

    def delete(self, id: str, *, permanently: bool = False) -> None:
        """Move a session and its subagents to the trash. Raises `SessionBusy` if one is being written.

        `permanently` prunes them at once instead, which frees their ids. Forks keep what they share.
        """
        from turnkeep.sessions.upkeep import trash

        trash.delete(self._scope, id, permanently)

    def restore(self, id: str) -> None:
        """Bring a session back from the trash or the archive, with the subagents deleted along with it."""
        from turnkeep.sessions.upkeep import trash

        trash.restore(self._scope, id)

    def prune(self, *, dry_run: bool = False, **rules: Unpack[PruneRules]) -> Pruning:
        """Destroy sessions and usage facts by these rules, and give the space back. `dry_run` only reports.

        The ages `older_than`, `trash`, `empty` and `usage` are timedeltas; `max_bytes` bounds what stays.
        Pinned and live sessions are spared, and so is whatever a fork still needs.
        """
        from turnkeep.sessions.upkeep.pruning import Plan

        plan = Plan(self._scope, rules)
        return plan.preview() if dry_run else plan.run()

    def backup(self, path: str | PathLike[str]) -> Checkup:
        """Write the store as it is at this instant to a new SQLite file, and verify it. Writers carry on."""
        from turnkeep.sessions.upkeep.backup import backup

        return backup(self._scope.db, self._only_namespace(), path)

    def doctor(self, *, repair: bool = False) -> Checkup:
        """Check the database and every session. `repair` rebuilds what is derived, and no more."""
        from turnkeep.sessions.upkeep.doctor import Doctor

        doctor = Doctor(self._scope.db, self._only_namespace())
        return doctor.repair() if repair else doctor.check()

    def salvage(self, path: str | PathLike[str]) -> Checkup:
        """Write all that can be read of a damaged store to a new SQLite file, and report what was lost."""
        from turnkeep.sessions.upkeep.salvage import salvage

        if self._only_namespace() is not None:
            raise InvalidState("salvage takes in every tenant; open the store with no namespace")
        return salvage(self._scope.db, path)

    def _only_namespace(self) -> str | None:
        """None for a store that was opened with no namespace, which may look after the whole database."""
        return None if self._owns_database and not self._scope.namespace else self._scope.namespace
