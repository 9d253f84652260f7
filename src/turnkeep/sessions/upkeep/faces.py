"""The store's methods for finding and maintaining. Each loads its module when it is first called."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from turnkeep.model.reports import Redaction, SearchHit
from turnkeep.sessions.state.checks import Directory, normal_directory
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
