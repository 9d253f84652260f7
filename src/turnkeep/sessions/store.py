"""The store: one object that hands out sessions."""

import math
import os
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from turnkeep.model.errors import InvalidInput, InvalidState, SessionNotFound
from turnkeep.model.info import SessionInfo
from turnkeep.model.limits import checked_id
from turnkeep.sessions.content import Content
from turnkeep.sessions.leasing import Leasing, OpenSessions
from turnkeep.sessions.log import SessionLog
from turnkeep.sessions.reader import SessionReader
from turnkeep.sessions.session import Session
from turnkeep.sessions.state import details, relinking
from turnkeep.sessions.state.access import Unleased
from turnkeep.sessions.state.checks import Directory as Directory
from turnkeep.sessions.state.checks import normal_directory as normal_directory
from turnkeep.sessions.state.entries import checked_key, kind_of
from turnkeep.sessions.state.faces import Control, StoreState
from turnkeep.sessions.state.hooks import Hook, checked_hook, run_hooks
from turnkeep.sessions.upkeep.faces import Upkeep
from turnkeep.sessions.upkeep.rules import PruneRules, check_rules
from turnkeep.sessions.view import Scope, View
from turnkeep.storage import catalog, record_lookup
from turnkeep.storage.catalog import NewSession
from turnkeep.storage.database import Durability, Settings
from turnkeep.storage.migrate import Progress
from turnkeep.storage.target import Target, open_database

if TYPE_CHECKING:
    from turnkeep.sessions.state.workflows import Workflows

OnUnknown = Literal["tell", "raise"]

POSTGRES_DELTA_WINDOW = 0.05


def open(
    target: Target = None,
    *,
    namespace: str = "",
    durability: Durability = "full",
    read_only: bool = False,
    timeout: float = 5,
    progress: Callable[[Progress], None] | None = None,
    lease_seconds: float = 15,
    delta_window: float | None = None,
    keep_reasoning: bool = True,
    redact: Sequence[str] = (),
    redact_secrets: bool = False,
    retention: PruneRules | None = None,
) -> "Store":
    """Open a store: a path, ":memory:" or a postgresql:// URL. It is created or migrated as needed.

    The default target is TURNKEEP_DB, then `db` in the user's config.toml, then the user's data directory.
    `durability="process"` skips fsync. `timeout` bounds waits for a lock. On PostgreSQL, a silent worker
    loses its sessions after `lease_seconds`. Stream deltas are saved at most `delta_window` seconds late
    (default: 0 on SQLite, 0.05 on PostgreSQL). `keep_reasoning=False` keeps reasoning out of the store.
    The texts in `redact`, and with `redact_secrets` well-known kinds of secret, are replaced on write.
    `retention` holds rules for `prune`, which are applied on opening, at most once a day.
    """
    if durability not in ("full", "process"):
        raise InvalidInput(f"durability is 'full' or 'process', not {durability!r:.40}")
    if not _seconds(lease_seconds, "lease_seconds"):
        raise InvalidInput("lease_seconds must be above 0")
    _seconds(delta_window or 0, "delta_window")
    namespace = catalog.stored_namespace(namespace)
    if retention is not None:
        check_rules(retention)
    filter = None
    if redact or redact_secrets:
        from turnkeep.sessions.redaction.filters import write_filter

        filter = write_filter(redact, redact_secrets)
    db = open_database(
        target, Settings(durability, read_only, _seconds(timeout, "timeout"), lease_seconds), progress
    )
    db.filter = filter
    if delta_window is None:
        delta_window = POSTGRES_DELTA_WINDOW if db.dialect == "postgresql" else 0
    scope = Scope(db, namespace, delta_window, keep_reasoning)
    if retention and not read_only:
        from turnkeep.sessions.upkeep.pruning import apply_retention

        try:
            apply_retention(scope, retention)
        except BaseException:
            db.close()
            raise
    return Store(scope, OpenSessions(), owns_database=True)


class Store(StoreState, Upkeep):
    """Get one from `turnkeep.open`. It is safe across threads, and reconnects after `os.fork`."""

    def __init__(self, scope: Scope, open_sessions: OpenSessions, *, owns_database: bool) -> None:
        self._scope, self._db = scope, scope.db
        self._open_sessions, self._owns_database = open_sessions, owns_database
        self._leasing = Leasing(scope, open_sessions)

    def namespace(self, name: str) -> "Store":
        """A view for one tenant, on the same connections. It sees nothing of another."""
        return Store(
            self._scope._replace(namespace=catalog.stored_namespace(name)),
            self._open_sessions,
            owns_database=False,
        )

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
        if session := self._leasing.create(new, details.checked(more, details.Details)):
            return session
        raise InvalidState(f"session {id!r} exists; resume it, or choose another id", code="session_exists")

    def resume(
        self,
        id: str,
        *,
        create: bool = False,
        wait: float = 0,
        takeover: bool = False,
        on_unknown: OnUnknown = "tell",
    ) -> Session:
        """Take the session's lease, and settle what a crash left.

        Raises `SessionNotFound`, or `SessionBusy` after `wait` seconds. With `on_unknown="raise"`, moving
        on past a call whose outcome is unknown raises `OutcomeUnknown` until the caller settles it.
        """
        if on_unknown not in ("tell", "raise"):
            raise InvalidInput(f"on_unknown is 'tell' or 'raise', not {on_unknown!r:.40}")
        strict = on_unknown == "raise"
        wait = wait if wait == math.inf else _seconds(wait, "wait")
        while True:
            try:
                session = self._leasing.resume(id, wait=wait, takeover=takeover, raise_on_unknown=strict)
            except SessionNotFound as error:
                if not create or error.code != SessionNotFound.code:
                    raise
            else:
                return run_hooks(self._open_sessions.resume_hooks, session)
            new = NewSession(id=id, directory=normal_directory(os.curdir))
            if created := self._leasing.create(new, raise_on_unknown=strict):
                return created

    def on_resume(self, hook: Hook) -> Hook:
        """Have `hook(session)` called on each resume, once recovery is complete. It can be a decorator.

        It holds for all namespaces. If it raises, the session is closed and `resume` raises that error.
        """
        self._open_sessions.resume_hooks.plain.append(checked_hook(hook, may_be_async=False))
        return hook

    @property
    def workflows(self) -> "Workflows":
        """Journals of scripts that orchestrate subagents."""
        from turnkeep.sessions.state.workflows import Workflows

        return Workflows(self)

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
        return SessionReader(View(self._scope, id, self._leasing.find(id)))

    def control(self, id: str) -> Control:
        """Queue an input, change grants or rename, with no lease, while another worker is in mid-turn."""
        return Control(Unleased(self._scope, id, self._leasing.find(id)))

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
            self._db, self._scope.namespace, kind_of(name), checked_key(key), parent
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
        return catalog.page(
            self._db,
            self._scope.namespace,
            limit=limit,
            after=after.cursor if isinstance(after, SessionInfo) else after,
            subagents=subagents,
            directory=None if directory is None else normal_directory(directory),
            **details.filters(filters),
        )

    def close(self) -> None:
        """Close the open sessions and the connections. A namespace's view closes only its sessions."""
        if not self._owns_database:
            return self._open_sessions.close(self._scope.namespace)
        try:
            return self._open_sessions.close()
        finally:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        namespace = f" namespace={self._scope.namespace!r}" if self._scope.namespace else ""
        return f"<turnkeep.Store {self._db.label}{namespace}>"


def _seconds(value: float, name: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 10**6:
        raise InvalidInput(f"{name} must be a number of seconds from 0 to a million, not {value!r:.40}")
    return value
