"""Opens the store that the command line names, and finds sessions and messages by a prefix."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

import turnkeep
from turnkeep import InvalidInput, NotFound, SessionNotFound, StorageError
from turnkeep.storage import catalog
from turnkeep.storage.database import Database, Settings
from turnkeep.storage.target import MEMORY, is_postgres, open_database, resolve_target

if TYPE_CHECKING:
    from turnkeep import SessionReader, Store

Opened = TypeVar("Opened", "Store", Database)

_CANDIDATES_SHOWN = 8


def target() -> str | None:
    """The value of --db."""
    db: str | None = click.get_current_context().find_root().params["db"]
    return db


def namespace() -> str:
    """The value of --namespace."""
    name: str = click.get_current_context().find_root().params["namespace"]
    return name


def open_store(**options: Any) -> Store:
    """The store, to be closed when the command ends."""
    root = click.get_current_context().find_root()
    return root.with_resource(turnkeep.open(target(), namespace=namespace(), **options))


def open_existing() -> Store:
    """For changing what a store holds: a mistyped path is an error, not a new store."""
    if not is_postgres(path := resolve_target(target())) and path != MEMORY and not os.path.exists(path):
        raise NotFound(f"there is no store at {path}; check --db and TURNKEEP_DB")
    return open_store()


def open_for_reading() -> Store:
    return _for_reading(
        lambda target, read_only: turnkeep.open(target, namespace=namespace(), read_only=read_only)
    )


def database_for_reading() -> Database:
    """Starts in half the time of a whole `Store`."""
    return _for_reading(lambda target, read_only: open_database(target, Settings(read_only=read_only)))


def _for_reading(open: Callable[[str | None, bool], Opened]) -> Opened:
    """Looking creates nothing: a store that is not there yet reads as empty."""
    try:
        opened = open(target(), True)
    except StorageError as error:
        if error.code == "needs_migration":
            opened = open(target(), False)
        elif isinstance(error.__cause__, FileNotFoundError):
            opened = open(MEMORY, False)
        else:
            raise
    click.get_current_context().find_root().call_on_close(opened.close)
    return opened


def session_id(store: Store, prefix: str) -> str:
    ids = catalog.ids_starting_with(store._db, store._scope.namespace, prefix, _CANDIDATES_SHOWN + 1)
    if not ids or not prefix:
        raise SessionNotFound(f"no session id starts with {prefix!r}; see `turnkeep list --all`")
    return _only(prefix, ids, "sessions")


def message_id(session: SessionReader, prefix: str) -> str:
    """A whole message id, or just the number before its dash."""
    number = prefix.partition("-")[0]
    if prefix == number and number.isdecimal() and 0 < int(number) <= session._view.state.head:
        entry = session._view.log.entry(int(number))
        if isinstance(entry, turnkeep.Message):
            return entry.id
    elif "-" in prefix and number.isdecimal() and (whole := message_id(session, number)).startswith(prefix):
        return whole
    raise NotFound(f"session {session.id!r} has no message {prefix!r}; see `turnkeep show {session.id}`")


def _only(prefix: str, candidates: list[str], what: str) -> str:
    if prefix in candidates:
        return prefix
    if len(candidates) > 1:
        more = ", …" if len(candidates) > _CANDIDATES_SHOWN else ""
        listed = ", ".join(candidates[:_CANDIDATES_SHOWN]) + more
        raise InvalidInput(
            f"{prefix!r} fits several {what} ({listed}); give more of the id", code="ambiguous_id"
        )
    return candidates[0]
