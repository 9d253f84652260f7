"""What every adapter does with a store."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

from turnkeep import InvalidInput, InvalidState, SessionNotFound, StorageError, Store, aio

T = TypeVar("T")
AnyStore = Store | aio.Store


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
