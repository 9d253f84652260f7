"""Carries a write filter along with a transaction, to wherever a record or a title is written."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from turnkeep.model.entries import Entry

if TYPE_CHECKING:
    from turnkeep.storage.database import Transaction

T = TypeVar("T")

# The kind of record by which a redaction tells a live writer what to leave out.
NOTICE = "redaction"


class Filter(Protocol):
    def entry(self, entry: Entry) -> Entry: ...

    def stored(self, value: Any) -> Any: ...


class _FilteredTransaction:
    def __init__(self, inner: "Transaction", filter: Filter) -> None:
        self.run, self.run_many, self.require = inner.run, inner.run_many, inner.require
        self.query, self.query_payloads, self.flush = inner.query, inner.query_payloads, inner.flush
        self.filter = filter


def with_filter(work: "Callable[[Transaction], T]", filter: Filter | None) -> "Callable[[Transaction], T]":
    return work if filter is None else lambda tx: work(_FilteredTransaction(tx, filter))


def filtered(tx: "Transaction", value: T) -> T:
    """`value` as it may be written in this transaction."""
    return tx.filter.stored(value) if isinstance(tx, _FilteredTransaction) else value
