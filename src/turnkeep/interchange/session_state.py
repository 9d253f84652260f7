"""Stores what an import knows of a session beside its log and its row."""

from typing import Any

from turnkeep.interchange.details import Details
from turnkeep.interchange.draft import Draft
from turnkeep.model.entries import Note
from turnkeep.sessions.view import Scope
from turnkeep.storage.database import Transaction


def notes(details: Details) -> list[Note]:
    """The state that travels with the branch."""
    return []


def save(
    tx: Transaction, scope: Scope, log: int, draft: Draft, fresh: dict[str, Any], *, is_new: bool
) -> None:
    """Write the state that a rewind leaves alone. `fresh` names the details that changed at the source."""


def usage_rows(view: Any) -> list[Any]:
    return []


def checked_usage_rows(rows: list[Any]) -> list[Any]:
    return rows


def restore_usage(tx: Transaction, scope: Scope, log: int, rows: list[Any]) -> None:
    pass


def without_authority(kind: str, value: Any) -> Any:
    return value
