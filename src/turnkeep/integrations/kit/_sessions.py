"""An adapter's sessions: their logs between runs, and their leases during one."""

import functools
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Generic, TypeVar

from turnkeep import InvalidInput, LeaseLost, Session, SessionLog, Stopped, aio
from turnkeep.integrations.kit._memos import RECENT_SESSIONS
from turnkeep.integrations.kit._recorder import Recorder
from turnkeep.integrations.kit._stores import AnyStore, synchronous

T = TypeVar("T")


class Sessions:
    """One for each adapter object. `name` is that of its entries, and the `source` of its sessions."""

    def __init__(self, store: AnyStore, name: str) -> None:
        self.store = sync = synchronous(store)
        self._name = name
        self._recent = functools.lru_cache(RECENT_SESSIONS)(lambda id: sync.log(id, name))
        self._recorders: dict[str, Recorder] = {}

    def recorder(self, id: str) -> Recorder | None:
        """That of the run which holds this session, if one of this object's does."""
        return self._recorders.get(id)

    def log(self, id: str) -> SessionLog:
        """The log for a caller that is no part of a run, whose writes are refused while one is under way."""
        return self._recent(id)

    def run(
        self,
        id: str | Callable[[], str],
        begin: Callable[[Recorder], T],
        end: Callable[[], object] | None = None,
        *,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
    ) -> "Run[T]":
        """Hold the lease for a block, which gets what `begin` returns. `id` may be a function that finds it.

        The session is created if need be, as the subagent of `parent` if one is given. `metadata` is
        merged into its own. `key` names the request; see `Recorder.is_retry`.
        """
        if not isinstance(key, str | None) or key == "":
            raise InvalidInput(f"a key is text that names the request, not {key!r:.60}")
        if not isinstance(metadata, Mapping | None):
            raise InvalidInput(f"metadata is a dict, not a {type(metadata).__name__}")
        options: dict[str, Any] = {"create": True, "wait": wait, "source": self._name}
        options |= {"metadata": metadata} if metadata else {}
        options |= {"parent": parent, "kind": "subagent"} if parent else {}

        def enter(session: Session) -> Recorder:
            recorder = Recorder(self.store, session, self._name, key, metadata)
            self._recorders[session.id] = recorder
            return recorder

        def leave(recorder: Recorder) -> None:
            if self._recorders.get(recorder.session.id) is recorder:
                del self._recorders[recorder.session.id]
            if end:
                end()

        return Run(aio.Store(self.store), id, options, enter, begin, leave)


class Run(Generic[T]):
    """Holds a session's lease for a `with` or an `async with` block. Get one from `Sessions.run`.

    An exception that leaves the block in mid-turn marks the turn as failed, unless a `Worker` runs it.
    """

    def __init__(
        self,
        store: aio.Store,
        id: str | Callable[[], str],
        options: dict[str, Any],
        enter: Callable[[Session], Recorder],
        begin: Callable[[Recorder], T],
        leave: Callable[[Recorder], None],
    ) -> None:
        self._store, self._id, self._options = store, id, options
        self._enter, self._begin, self._leave = enter, begin, leave

    def __enter__(self) -> T:
        id = self._id() if callable(self._id) else self._id
        return self._start(self._store.sync.resume(id, **self._options))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        ours = _underneath(error)
        self._close(ours or error)
        if ours and ours is not error:
            raise ours from None

    async def __aenter__(self) -> T:
        id = await aio.off_loop(self._id) if callable(self._id) else self._id
        session = (await self._store.resume(id, **self._options)).sync
        return await aio.off_loop(lambda: self._start(session), undo=lambda _: self._close(None))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await aio.off_loop(lambda: self.__exit__(kind, error, traceback))

    def _start(self, session: Session) -> T:
        try:
            self._recorder = self._enter(session)
        except BaseException:
            session.close()
            raise
        try:
            return self._begin(self._recorder)
        except BaseException:
            self._close(None)
            raise

    def _close(self, error: BaseException | None) -> None:
        try:
            self._leave(self._recorder)
        finally:
            self._recorder.close(error)


def _underneath(error: BaseException | None) -> Stopped | LeaseLost | None:
    """Frameworks wrap what their hooks raise, and a caller wants to catch these two by name."""
    seen: set[int] = set()
    while isinstance(error, Exception) and id(error) not in seen:
        if isinstance(error, Stopped | LeaseLost):
            return error
        seen.add(id(error))
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
    return None
