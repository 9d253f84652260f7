"""Hands out sessions with their leases, and closes those still open when the store closes."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from turnkeep.engine import closing, content
from turnkeep.engine.content import Content
from turnkeep.engine.forks import ForkPlan
from turnkeep.engine.interrupts import if_free
from turnkeep.engine.view import Scope, View
from turnkeep.engine.writer import Writer
from turnkeep.files import restoring
from turnkeep.model.errors import InvalidState, SessionBusy, SessionNotFound, TurnkeepError
from turnkeep.model.limits import checked_id
from turnkeep.sessions.hooks import ResumeHooks, run_hooks
from turnkeep.sessions.session import Session
from turnkeep.state import repository
from turnkeep.storage import catalog, leases
from turnkeep.storage.catalog import NewSession, State
from turnkeep.storage.database import Conflict, Transaction
from turnkeep.storage.failures import failure

T = TypeVar("T")

_LONGEST_PAUSE = 0.1


class OpenSessions:
    """The sessions that a store, with all its namespaces, holds leases on."""

    def __init__(self) -> None:
        self._sessions: dict[Session, None] = {}  # with no lock, which a forked child could find held
        self.resume_hooks = ResumeHooks()

    def add(self, session: Session) -> None:
        self._sessions[session] = None

    def remove(self, session: Session) -> None:
        self._sessions.pop(session, None)

    def get(self, state: State) -> Session | None:
        same = (session for session in self._sessions.copy() if session._writer.state.uid == state.uid)
        return next((session for session in same if session._writer.holds_lease), None)

    def tell(self, state: State) -> None:
        """Have a session that waits in this process see a decision at once, unless it is in a step."""
        writer = session._writer if (session := self.get(state)) else None
        if writer and writer.state.status == "waiting":
            with suppress(TurnkeepError):  # the decision is stored; the writer's own next step will raise
                if_free(writer.lock, writer.look)

    def close(self, namespace: str | None = None, *, token: int | None = None) -> None:
        """Close them all, even if one fails."""
        with ExitStack() as stack:
            for session in self._sessions.copy():
                writer = session._writer
                if namespace in (None, writer.scope.namespace) and token in (None, writer.state.token):
                    stack.callback(session.close)


class Leasing:
    def __init__(self, scope: Scope, open_sessions: OpenSessions) -> None:
        self.scope, self._db, self.open_sessions = scope, scope.db, open_sessions

    def find(self, id: str) -> State:
        self.scope.codec.unlock(self._db)
        state = catalog.find(self._db, self.scope.namespace, checked_id(id, "a session id"))
        if state is None:
            raise SessionNotFound(
                f"there is no session {id!r}; list the sessions, or resume with create=True"
            )
        return state

    def view(self, id: str) -> View:
        return View(self.scope, id, self.find(id))

    def create(
        self, new: NewSession, details: dict[str, Any] | None = None, *, raise_on_unknown: bool = False
    ) -> Session | None:
        """None if the id is taken."""
        new.repository = repository.identity_of(new.directory) if new.directory else ""

        def insert(tx: Transaction, token: int) -> int:
            log = catalog.insert(tx, self.scope.codec, new)
            if details:
                catalog.update(tx, self.scope.codec, log, **details)
            leases.grant(tx, self._db, log, token)
            return log

        return self._born_leased("create", new.id, insert, raise_on_unknown)

    def _born_leased(
        self, name: str, id: str, insert: Callable[[Transaction, int], int], raise_on_unknown: bool = False
    ) -> Session | None:
        def take(token: int) -> Session | None:
            def work(tx: Transaction) -> State | None:
                log = insert(tx, token)
                self._db.holders.hold(log, token)
                return catalog.state_of(tx, log)

            try:
                state = self._db.write(name, work)
            except Conflict:
                self._db.holders.drop(token)
                return None
            assert state is not None
            return self._session(Writer(self.scope, id, state, raise_on_unknown=raise_on_unknown), False)

        return self._under_new_token(take)

    def _under_new_token(self, take: Callable[[int], T]) -> T:
        """Wherever an error or a Ctrl-C ends `take`, no lease stays behind that nobody can close."""
        token = leases.new_token()
        try:
            return take(token)
        except BaseException as error:
            try:
                if not isinstance(error, SessionBusy):  # which is common, and has taken nothing
                    self.open_sessions.close(token=token)
            finally:
                self._db.holders.drop(token)
            raise

    def resume(
        self,
        id: str,
        *,
        wait: float = 0,
        takeover: bool = False,
        raise_on_unknown: bool = False,
        hooks: bool = False,
        create: Callable[[], Session | None] | None = None,
    ) -> Session:
        """`create` makes a missing session. It gives None if another writer made it first."""

        def take(token: int) -> Session | None:
            try:
                state, crashed = self._acquire(id, token, wait, takeover)
            except SessionNotFound as error:  # only here: a hook may raise it too, about another session
                if create is None or error.code != SessionNotFound.code:
                    raise
                self._db.holders.drop(token)
                return create()
            session = self._session(Writer(self.scope, id, state, raise_on_unknown=raise_on_unknown), crashed)
            return run_hooks(self.open_sessions.resume_hooks, session) if hooks else session

        while True:
            if session := self._under_new_token(take):
                return session

    def _acquire(self, id: str, token: int, wait: float, takeover: bool) -> tuple[State, bool]:
        """The state under the new lease, and whether the last holder crashed."""
        db = self._db
        self.scope.codec.unlock(db)
        if state := leases.acquire_if_free(db, self.scope.namespace, checked_id(id, "a session id"), token):
            return state, bool(state.streaming)
        deadline, pause = time.monotonic() + wait, 0.005
        while True:
            seen = self.find(id)
            _check_resumable(id, seen)
            if db.settings.read_only:
                raise failure("read_only", db.label, "resuming takes a lease, which is a write")
            if takeover or not leases.is_held(db, seen):
                crashed = bool(seen.token or seen.streaming)
                if state := leases.acquire(db, seen, token, takeover=takeover):
                    return state, crashed
            elif (left := deadline - time.monotonic()) <= 0:
                if telemetry := self.scope.telemetry:
                    telemetry.busy.add(1)
                raise leases.busy(id, seen)
            else:
                time.sleep(min(pause, left))
                pause = min(pause * 2, _LONGEST_PAUSE)

    def _session(self, writer: Writer, crashed: bool) -> Session:
        try:
            if crashed:
                writer.settle()
                if telemetry := self.scope.telemetry:
                    telemetry.recoveries.add(1)
            else:
                recent = self.scope.recent
                if recent and (closed := recent.take(self.scope.namespace, writer.state.log)):
                    writer.recall(closed)
                writer.heed_stop()
            found_file_rewind = crashed and restoring.roll_back_after_kill(writer)
            session = Session(writer, self.fork, self.open_sessions.remove, found_file_rewind)
        except BaseException:
            closing.close(writer)
            raise
        self.open_sessions.add(session)
        return session

    def fork(
        self, id: str, *, before: str | None = None, key: str | None = None, input: Content | None = None
    ) -> Session:
        prompt = None if input is None else content.prompt_from(input)
        if key is not None:
            checked_id(key, "a fork key")
        while True:
            plan = ForkPlan(self.view(id), before, key, prompt)
            if key is not None and (made := catalog.find(self._db, self.scope.namespace, plan.id)):
                plan.check_same_arguments(made.log)
                return self.open_sessions.get(made) or self.resume(plan.id)
            if session := self._born_leased("fork", plan.id, plan.insert):
                return session


def _check_resumable(id: str, state: State) -> None:
    if state.deleted_at:
        raise SessionNotFound(f"session {id!r} is in the trash; restore it first", code="session_deleted")
    if state.archived_at:
        raise InvalidState(f"session {id!r} is archived; restore it first", code="session_archived")
