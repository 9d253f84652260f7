"""What every adapter does with a store."""

import hashlib
from collections.abc import Callable
from typing import Generic, TypeVar

from turnkeep import InvalidInput, InvalidState, Session, SessionNotFound, StorageError, Store, aio

T = TypeVar("T")
AnyStore = Store | aio.Store

# How many sessions an adapter keeps loaded between calls.
RECENT_SESSIONS = 32


def synchronous(store: AnyStore) -> Store:
    if isinstance(store, aio.Store):
        return store.sync
    if not isinstance(store, Store):
        raise InvalidInput(
            f"give a store from turnkeep.open() or await turnkeep.aio.open(), not a {type(store).__name__}"
        )
    return store


def until_unchanged(attempt: Callable[[], T]) -> T:
    """Repeat a read and the write that depends on it, until no other writer comes in between."""
    while True:
        try:
            return attempt()
        except InvalidState as error:
            if error.code != "log_changed":
                raise


def destroy(store: Store, id: str) -> None:
    """A framework's delete is for good, and frees the id. A missing session is no error."""
    try:
        store.delete(id, permanently=True)
    except SessionNotFound:
        return


def digest(*texts: str) -> str:
    """Stands for any text inside an entry's key."""
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:32]


def damaged(id: str, what: str) -> StorageError:
    return StorageError(f"session {id!r} has lost {what}; run `turnkeep doctor`", code="corrupt")


class Run(Generic[T]):
    """Holds a session's lease for a `with` or an `async with` block.

    `id` may be a function, for an id that has to be looked up in the store.
    """

    def __init__(
        self,
        store: Store,
        id: str | Callable[[], str],
        wait: float,
        begin: Callable[[Session], T],
        end: Callable[[], object] = lambda: None,
    ) -> None:
        self._store, self._wait, self._begin, self._end = store, wait, begin, end
        self._id = id if callable(id) else lambda: id

    def __enter__(self) -> T:
        self._session = self._store.resume(self._id(), create=True, wait=self._wait)
        try:
            return self._begin(self._session)
        except BaseException:
            self._close()
            raise

    def __exit__(self, *_: object) -> None:
        self._close()

    async def __aenter__(self) -> T:
        id = await aio.off_loop(self._id)
        self._session = (await aio.Store(self._store).resume(id, create=True, wait=self._wait)).sync
        try:
            return await aio.off_loop(lambda: self._begin(self._session))
        except BaseException:
            await aio.off_loop(self._close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await aio.off_loop(self._close)

    def _close(self) -> None:
        try:
            self._end()
        finally:
            self._session.close()
