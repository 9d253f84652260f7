"""Opens the store that the command line names, and finds sessions and messages by a prefix."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

import turnkeep
from turnkeep import InvalidInput, NotFound, SessionNotFound, StorageError
from turnkeep.inspection import (
    MEMORY,
    SessionFacts,
    StoreFacts,
    is_absent,
    is_encrypted,
    key_from_environment,
    label_of,
    resolve_target,
    stored_namespace,
)
from turnkeep.model.text import one_line

if TYPE_CHECKING:
    from turnkeep import SessionReader, Store

Opened = TypeVar("Opened", "Store", StoreFacts)

_CANDIDATES_SHOWN = 8


def target() -> str | None:
    """The value of --db."""
    db: str | None = click.get_current_context().find_root().params["db"]
    return db


def namespace() -> str:
    """The value of --namespace."""
    name: str = click.get_current_context().find_root().params["namespace"]
    return name


def only_namespace() -> str | None:
    """For commands that take in every tenant unless one is named. `--namespace ""` names the default one."""
    source = click.get_current_context().find_root().get_parameter_source("namespace")
    return None if source is click.core.ParameterSource.DEFAULT else stored_namespace(namespace())


def open_store(**options: Any) -> Store:
    """The store, to be closed when the command ends."""
    root = click.get_current_context().find_root()
    options.setdefault("key", key_from_environment())
    return root.with_resource(turnkeep.open(target(), namespace=namespace(), **options))


def open_existing() -> Store:
    check_exists()
    return open_store()


def check_exists() -> None:
    """For changing what a store holds: a mistyped path or schema is an error, not a new store."""
    try:
        is_encrypted(target())
    except StorageError as error:
        if is_absent(error):
            raise _no_store() from None
        if error.code != "needs_migration":
            raise


def _no_store() -> NotFound:
    return NotFound(f"there is no store at {_place()}; check --db and TURNKEEP_DB")


def _place() -> str:
    return label_of(resolve_target(target()))


def open_for_reading(*, must_exist: bool = False) -> Store:
    return _for_reading(
        lambda target, read_only: turnkeep.open(
            target, namespace=namespace(), read_only=read_only, key=key_from_environment()
        ),
        must_exist,
    )


def facts_for_reading() -> StoreFacts:
    """Starts in half the time of a whole `Store`."""
    return _for_reading(lambda target, read_only: StoreFacts.open(target, namespace(), read_only))


def _for_reading(open: Callable[[str | None, bool], Opened], must_exist: bool = False) -> Opened:
    """Looking creates nothing. A store that is not there reads as empty, with a note in case of a typo."""
    try:
        opened = open(target(), True)
    except StorageError as error:
        if is_absent(error):
            if must_exist:
                raise _no_store() from None
            click.echo(f"There is no store at {one_line(_place())} yet.", err=True)
            opened = open(MEMORY, False)
        elif error.code == "needs_migration":
            opened = open(target(), False)
        else:
            raise
    click.get_current_context().find_root().call_on_close(opened.close)
    return opened


def session_id(store: Store, prefix: str) -> str:
    ids = StoreFacts.of(store).ids_starting_with(prefix, _CANDIDATES_SHOWN + 1)
    if not ids or not prefix:
        raise SessionNotFound(f"no session id starts with {prefix!r}; see `turnkeep list --all`")
    if len(ids) > 1 and prefix not in ids:
        listed = ", ".join(ids[:_CANDIDATES_SHOWN]) + (", …" if len(ids) > _CANDIDATES_SHOWN else "")
        raise InvalidInput(
            f"{prefix!r} fits several sessions ({listed}); give more of the id", code="ambiguous_id"
        )
    return prefix if prefix in ids else ids[0]


def message_id(session: SessionReader, prefix: str) -> str:
    """A whole message id, or just the number before its dash."""
    number = prefix.partition("-")[0]
    if prefix == number and number.isdecimal() and len(number) < 20:
        entry = SessionFacts(session).entry(int(number))
        if isinstance(entry, turnkeep.Message):
            return entry.id
    elif "-" in prefix and number.isdecimal() and (whole := message_id(session, number)).startswith(prefix):
        return whole
    command = shlex.join(["turnkeep", "show", session.id])
    raise NotFound(f"session {session.id!r} has no message {prefix!r:.80}; see `{command}`")
