"""The store: one object that hands out sessions."""

import math
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from turnkeep.engine.access import ControlView
from turnkeep.engine.content import Content
from turnkeep.engine.view import Scope
from turnkeep.model.errors import InvalidInput, InvalidState, SessionNotFound
from turnkeep.model.info import SessionInfo
from turnkeep.model.limits import checked_id
from turnkeep.model.reports import Checkup, Erasure, Pruning, Redaction, SearchHit
from turnkeep.model.turn import WaitingCall
from turnkeep.sessions import lending
from turnkeep.sessions.control import Control
from turnkeep.sessions.hooks import Hook, checked_hook
from turnkeep.sessions.leasing import Leasing, OpenSessions
from turnkeep.sessions.log import SessionLog
from turnkeep.sessions.reader import SessionReader
from turnkeep.sessions.session import Session
from turnkeep.state import checks, details, relinking
from turnkeep.state.checks import Directory, normal_directory
from turnkeep.state.entries import checked_key, kind_of
from turnkeep.storage import catalog, record_lookup, statuses
from turnkeep.storage.catalog import NewSession
from turnkeep.storage.codec import from_column
from turnkeep.storage.encryption.keys import Key
from turnkeep.upkeep.rules import PruneRules

if TYPE_CHECKING:
    from turnkeep.following.events import FollowEvent
    from turnkeep.following.follower import Follower
    from turnkeep.search.finding import Search
    from turnkeep.sessions.workflows import Workflows
    from turnkeep.state.changes import Changes
    from turnkeep.state.prompt_history import PromptHistory
    from turnkeep.state.settings import Settings
    from turnkeep.state.usage import UsageReport

SearchRole = Literal["user", "assistant", "tool", "system", "title"]
OnUnknown = Literal["tell", "raise"]


class Store:
    """Get one from `turnkeep.open`. It is safe across threads, and reconnects after `os.fork`."""

    def __init__(self, scope: Scope, open_sessions: OpenSessions, *, owns_database: bool) -> None:
        self._scope, self._db = scope, scope.db
        self._open_sessions, self._owns_database = open_sessions, owns_database
        self._leasing = Leasing(scope, open_sessions)

    def namespace(self, name: str) -> "Store":
        """A view for one tenant, on the same connections. It sees nothing of another."""
        return Store(
            self._scope._replace(codec=self._scope.codec.of(catalog.stored_namespace(name))),
            self._open_sessions,
            owns_database=False,
        )

    def namespaces(self) -> list[str]:
        """The tenants that have anything stored. A tenant's own view knows of no other."""
        own = self._only_namespace()
        return [from_column(name) for name in catalog.namespaces(self._db) if own in (None, name)]

    def create(
        self,
        id: str | None = None,
        *,
        directory: Directory | None = None,
        title: str | None = None,
        kind: str = "chat",
        parent: str | None = None,
        **more: Unpack[details.Details],
    ) -> Session:
        """A new session, holding its lease. It is listed once it has content.

        `directory` defaults to the current one. A session with a `parent` is a subagent's.
        It also takes `summary`, `channel`, `workspace`, `trace`, `folders`, `pinned` and `metadata`.
        """
        if session := self._create(
            id, False, directory=directory, title=title, kind=kind, parent=parent, **more
        ):
            return session
        raise InvalidState(f"session {id!r} exists; resume it, or choose another id", code="session_exists")

    def _create(
        self,
        id: str | None,
        raise_on_unknown: bool,
        /,
        *,
        directory: Directory | None = None,
        title: str | None = None,
        kind: str = "chat",
        parent: str | None = None,
        **more: Any,
    ) -> Session | None:
        if title is not None and not isinstance(title, str):
            raise InvalidInput(f"a title is text, not a {type(title).__name__}")
        if parent is not None:
            self._leasing.find(parent)
        new = NewSession(
            id=catalog.new_id() if id is None else checked_id(id, "a session id"),
            kind=details.checked_kind(kind),
            title=title or "",
            title_source="user" if title else "",
            directory=normal_directory(os.curdir if directory is None else directory),
            parent_id=parent or "",
        )
        return self._leasing.create(
            new, details.checked(more, details.Details), raise_on_unknown=raise_on_unknown
        )

    def resume(
        self,
        id: str,
        *,
        create: bool = False,
        wait: float = 0,
        takeover: bool = False,
        on_unknown: OnUnknown = "tell",
        **new: Unpack[details.Creation],
    ) -> Session:
        """Take the session's lease, and settle what a crash left.

        With `create`, a missing session is created, and this takes what `Store.create` takes for it.
        Raises `SessionNotFound`, or `SessionBusy` after `wait` seconds. With `on_unknown="raise"`, moving
        on past a call whose outcome is unknown raises `OutcomeUnknown` until the caller settles it.
        """
        if on_unknown not in ("tell", "raise"):
            raise InvalidInput(f"on_unknown is 'tell' or 'raise', not {on_unknown!r:.40}")
        if new:
            checks.only_known(new, details.Creation.__annotations__, "an argument of resume")
        if new and not create:
            raise InvalidInput(
                f"{min(new)} is for a session that is created; pass create=True, or use update()"
            )
        strict = on_unknown == "raise"
        wait = wait if wait == math.inf else checks.timeout(wait, "wait")
        if borrowed := lending.borrow(self._scope, id):
            return borrowed
        otherwise = (lambda: self._create(id, strict, **new)) if create else None
        return self._leasing.resume(
            id, wait=wait, takeover=takeover, raise_on_unknown=strict, hooks=True, create=otherwise
        )

    def on_resume(self, hook: Hook) -> Hook:
        """Have `hook(session)` called on each resume, once recovery is complete. It can be a decorator.

        It holds for all namespaces. If it raises, the session is closed and `resume` raises that error.
        """
        self._open_sessions.resume_hooks.plain.append(checked_hook(hook, may_be_async=False))
        return hook

    @property
    def workflows(self) -> "Workflows":
        """Journals of scripts that orchestrate subagents."""
        from turnkeep.sessions.workflows import Workflows

        return Workflows(self._leasing)

    def resume_latest(
        self,
        directory: Directory | None = None,
        *,
        wait: float = 0,
        takeover: bool = False,
        on_unknown: OnUnknown = "tell",
    ) -> Session:
        """Resume the session that was last written, in `directory` or anywhere."""
        for info in self.sessions(directory, limit=1):
            return self.resume(info.id, wait=wait, takeover=takeover, on_unknown=on_unknown)
        place = "this store" if directory is None else normal_directory(directory)
        hint = None if directory is None else relinking.hint(self._scope, directory)
        raise SessionNotFound(f"there is no session to resume in {place}; {hint or 'create one'}")

    def read(self, id: str) -> SessionReader:
        """The reading half of a session: no lease and no writes, safe beside a live writer."""
        return SessionReader(self._leasing.view(id))

    def control(self, id: str) -> Control:
        """Stop, approve, queue an input or rename, with no lease, while another worker is in mid-turn."""
        view = ControlView(self._scope, id, self._leasing.find(id))
        return Control(view, lambda: self._open_sessions.tell(view.state))

    def follow(
        self, id: str, *, after: str | None = None, timeout: float | None = None
    ) -> "Generator[FollowEvent, None, None]":
        """The session's events, from the transcript's beginning or from `after` an event's cursor.

        It needs no lease, and ends after `timeout` seconds with no event.
        """
        from turnkeep.following.follower import events

        return events(self._follower(id, after, timeout), timeout)

    def _follower(self, id: str, after: str | None, timeout: float | None) -> "Follower":
        from turnkeep.following.follower import Follower

        checks.timeout(timeout or 0, "timeout")
        return Follower(self._leasing.view(id), after)

    def waiting_calls(self) -> list[WaitingCall]:
        """The held calls of all the namespace's sessions, the longest waiting session first."""
        from turnkeep.state.waiting import waiting_calls

        return waiting_calls(self._scope)

    def log(self, id: str, name: str) -> SessionLog:
        """For adapters: the messages and the entries called `name`, with writes that take no lease."""
        id = checked_id(id, "a session id")
        return SessionLog(self._scope, id, name, None, lambda: self._leasing.resume(id).close())

    def find_entries(self, name: str, key: str = "", *, parent: str | None = None) -> dict[str, Any]:
        """That entry of each session that has it, by session id, the last written session first.

        It looks at every session of the namespace, or with `parent` only at that one's subagents.
        """
        parent = None if parent is None else checked_id(parent, "a session id")
        return record_lookup.of_every_session(
            self._db, self._scope.codec, kind_of(name), checked_key(key), parent
        )

    def fork(
        self, id: str, *, before: str | None = None, key: str | None = None, input: Content | None = None
    ) -> Session:
        """A new session that shares the history of `id` before that prompt (default: all).

        It needs no lease on `id`. The same `key` gives the same fork. `input` becomes its first prompt.
        """
        return self._leasing.fork(id, before=before, key=key, input=input)

    def sessions(
        self,
        directory: Directory | None = None,
        limit: int | None = 50,
        *,
        after: SessionInfo | str | None = None,
        subagents: bool = False,
        **filters: Unpack[details.Filters],
    ) -> list[SessionInfo]:
        """Metadata of the sessions with content, newest first. A `limit` of 0 or None gives all.

        For the next page, give the last one as `after`. Subagents appear if asked for, or by `parent`.
        Archived and deleted sessions appear with `archived` or `deleted` set to True (only those) or None.
        """
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInput(f"limit must be 0 or more, not {limit!r:.40}")
        wanted = details.filters(filters)
        if wanted.get("status"):
            statuses.fill_in(self._db, self._scope.codec)
        return catalog.page(
            self._db,
            self._scope.codec,
            limit=limit,
            after=after.cursor if isinstance(after, SessionInfo) else after,
            subagents=subagents,
            directory=None if directory is None else normal_directory(directory),
            **wanted,
        )

    @property
    def usage(self) -> "UsageReport":
        """The tokens and time that the namespace's sessions have spent."""
        from turnkeep.state.usage import UsageReport

        return UsageReport(self._scope)

    @property
    def settings(self) -> "Settings":
        """Settings of the user and of each project, such as permission rules."""
        from turnkeep.state.settings import Settings

        return Settings(self._scope)

    @property
    def prompts(self) -> "PromptHistory":
        """What the user has typed in each project."""
        from turnkeep.state.prompt_history import PromptHistory

        return PromptHistory(self._scope)

    @property
    def changes(self) -> "Changes":
        """Tells when the list of sessions has changed."""
        from turnkeep.state.changes import Changes

        return Changes(self._scope)

    def relink(self, old: Directory, new: Directory) -> int:
        """File a moved folder's sessions, settings and prompts under its new path. Counts the sessions."""
        return relinking.relink(self._scope.for_task(), old, new)

    def related_directories(self, directory: Directory = os.curdir) -> dict[str, int]:
        """The other directories, moved ones too, in which this one's git repository has sessions."""
        return relinking.related(self._scope, directory)

    def search(
        self,
        query: str,
        *,
        directory: Directory | None = None,
        session: str | None = None,
        role: SearchRole | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 20,
        source: str | None = None,
        after: SearchHit | str | None = None,
    ) -> list[SearchHit]:
        """The titles and messages that hold every word and "quoted phrase" of `query`, best first.

        A word ending in * is a prefix; other punctuation is text. A `limit` of 0 or None gives all.
        `after` takes the last hit of the page before, or its `cursor`.
        """
        return self._search(query, directory, session, role, tool, since, until, source).run(limit, after)

    def count_hits(
        self,
        query: str,
        *,
        directory: Directory | None = None,
        session: str | None = None,
        role: SearchRole | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        source: str | None = None,
    ) -> int:
        """How many hits `search` has, on all its pages."""
        return self._search(query, directory, session, role, tool, since, until, source).count()

    def _search(self, query: str, directory: Directory | None, *filters: Any) -> "Search":
        from turnkeep.search.finding import Filters, Search

        folder = None if directory is None else normal_directory(directory)
        return Search(self._scope.for_task(), query, Filters(folder, *filters))

    def redact(
        self, text: str | Sequence[str] | None = None, *, secrets: bool = False, dry_run: bool = False
    ) -> Redaction:
        """Remove that text, or with `secrets` the well-known kinds of secret, from the namespace for good.

        A placeholder takes its place. `dry_run` reports the places and changes nothing.
        """
        from turnkeep.engine.write_filter import finders_for
        from turnkeep.upkeep.redaction import redact

        with self._forgetting(not dry_run):
            return redact(self._scope.for_task(), finders_for(text, secrets), dry_run)

    def delete(self, id: str, *, permanently: bool = False) -> None:
        """Move a session and its subagents to the trash. Raises `SessionBusy` if one is being written.

        `permanently` prunes them at once instead, which frees their ids. Forks keep what they share.
        """
        from turnkeep.upkeep import trash

        with self._forgetting(permanently):
            trash.delete(self._scope.for_task(), id, permanently)

    def restore(self, id: str) -> None:
        """Bring a session back from the trash or the archive, with the subagents deleted along with it."""
        from turnkeep.upkeep import trash

        trash.restore(self._scope.for_task(), id)

    def prune(self, *, dry_run: bool = False, **rules: Unpack[PruneRules]) -> Pruning:
        """Destroy sessions and usage facts by these rules, and give the space back. `dry_run` only reports.

        The ages `older_than`, `trash`, `empty` and `usage` are timedeltas; `max_bytes` bounds what stays.
        Pinned and live sessions are spared, and so is whatever a fork still needs.
        """
        from turnkeep.upkeep.pruning import Plan

        plan = Plan(self._scope.for_task(), rules)
        with self._forgetting(not dry_run):
            return plan.preview() if dry_run else plan.run()

    def erase(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        everything: bool = False,
        keep_usage: bool = True,
        dry_run: bool = False,
    ) -> Erasure:
        """Destroy the sessions with this metadata, their forks and subagents, or the whole namespace.

        Nothing spares a session, not even a live writer. Usage stays in the totals, with no names, unless
        `keep_usage` is false. `dry_run` only reports. If it is cut short, running it again finishes it.
        """
        from turnkeep.upkeep.erasure import erase

        with self._forgetting(not dry_run):
            return erase(self._scope.for_task(), metadata, everything, keep_usage, dry_run)

    @contextmanager
    def _forgetting(self, destroys: bool) -> Iterator[None]:
        """What is destroyed in the database must not linger in this process either."""
        try:
            yield
        finally:
            if destroys and self._scope.recent:
                self._scope.recent.forget(self._scope.namespace)

    def backup(self, path: str | os.PathLike[str]) -> Checkup:
        """Write the store as it is at this instant to a new SQLite file, and verify it. Writers carry on."""
        from turnkeep.upkeep.backup import backup

        return backup(self._db, self._scope.codec, self._only_namespace(), path)

    def doctor(self, *, repair: bool = False) -> Checkup:
        """Check the database and every session. `repair` rebuilds what is derived, and no more."""
        from turnkeep.upkeep.doctor import Doctor

        doctor = Doctor(self._scope.for_task().db, self._scope.codec, self._only_namespace())
        return doctor.repair() if repair else doctor.check()

    def salvage(self, path: str | os.PathLike[str]) -> Checkup:
        """Write all that can be read of a damaged store to a new SQLite file, and report what was lost."""
        from turnkeep.upkeep.salvage import salvage

        if self._only_namespace() is not None:
            raise InvalidState("salvage takes in every tenant; open the store with no namespace")
        return salvage(self._db, self._scope.codec, path)

    def rekey(self, key: Key) -> int:
        """Change an encrypted store's key, or on a namespace that tenant's. Counts the namespaces changed."""
        from turnkeep.upkeep.rekeying import rekey

        return rekey(self._db, self._scope.codec, self._only_namespace(), key)

    def _only_namespace(self) -> str | None:
        """None for a store that was opened with no namespace, which may look after the whole database."""
        return None if self._owns_database and not self._scope.namespace else self._scope.namespace

    def close(self) -> None:
        """Close the open sessions and the connections. A namespace's view closes only its sessions."""
        if not self._owns_database:
            return self._open_sessions.close(self._scope.namespace)
        try:
            return self._open_sessions.close()
        finally:
            with closing(self._db):
                if self._scope.recent:
                    self._scope.recent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        namespace = f" namespace={self._scope.namespace!r}" if self._scope.namespace else ""
        return f"<turnkeep.Store {self._db.label}{namespace}>"
