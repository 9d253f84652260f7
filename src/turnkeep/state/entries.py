"""Typed, keyed values under open names, for a host's or a framework's own state."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, overload

from turnkeep.engine.view import View
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import checked_id
from turnkeep.state import checks
from turnkeep.storage import codec, records
from turnkeep.storage.database import Transaction
from turnkeep.storage.records import Records

T = TypeVar("T")
Address = tuple[str, str]

ENTRY = "entry:"


class Entries:
    """`session.entries`. A rewind leaves them alone, and a fork starts with none."""

    def __init__(self, view: View) -> None:
        self._view = view

    @overload
    def get(self, name: str, key: str = "", *, type: type[T]) -> T | None: ...
    @overload
    def get(self, name: str, key: str = "") -> Any: ...
    def get(self, name: str, key: str = "", *, type: Any = Any) -> Any:
        """The value, as `type` if one is given, or None."""
        value = self._records(name).get(self._view.db, checked_key(key))
        return None if value is None else checks.as_type(value, type, f"the entry {key!r} of {name!r}")

    @overload
    def items(
        self,
        name: str,
        *,
        prefix: str = "",
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        type: type[T],
    ) -> list[tuple[str, T]]: ...
    @overload
    def items(
        self,
        name: str,
        *,
        prefix: str = "",
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        type: Any = Any,
    ) -> list[tuple[str, Any]]: ...
    def items(
        self,
        name: str,
        *,
        prefix: str = "",
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        type: Any = Any,
    ) -> list[tuple[str, Any]]:
        """Keys and values, in the order of the keys. For the next page, give the last key as `after`."""
        keys = records.Range(
            checked_key(prefix),
            None if after is None else checked_key(after),
            None if limit is None else checks.count(limit, "limit"),
            bool(reverse),
        )
        found = self._records(name).scan(self._view.db, keys)
        return [(key, checks.as_type(value, type, f"the entry {key!r} of {name!r}")) for key, value in found]

    def names(self) -> list[str]:
        """The names that have entries."""
        view = self._view
        kinds = records.kinds(view.db, view.codec, view.state.log, ENTRY)
        return [kind.removeprefix(ENTRY) for kind in kinds]

    def put(self, name: str, key: str, value: object) -> None:
        """Store plain values, bytes, or a dataclass, struct or Pydantic model."""
        self.write({(checked_id(name, "an entry's name"), checked_key(key)): value})

    def delete(self, name: str, key: str = "") -> None:
        self.write(delete=[(name, key)])

    def write(self, put: Mapping[Address, object] | None = None, *, delete: Iterable[Address] = ()) -> None:
        """Delete and put entries by (name, key), all or nothing."""
        if not isinstance(put, Mapping | None) or not isinstance(delete, Iterable):
            raise InvalidInput("write() takes a dict from (name, key) to value, and a list of (name, key)")
        deleted = [self._located(address) for address in delete]
        values = [(*self._located(address), checks.storable(value)) for address, value in (put or {}).items()]

        def work(tx: Transaction) -> None:
            for group, key in deleted:
                group.delete(tx, key)
            for group, key, value in values:
                group.put(tx, key, value)

        self._view.write("entries", work)

    def _located(self, address: Address) -> tuple[Records[Any], str]:
        if not isinstance(address, tuple) or len(address) != 2:
            raise InvalidInput(f"an entry is named by a pair (name, key), not by {address!r:.60}")
        return self._records(address[0]), checked_key(address[1])

    def _records(self, name: str) -> Records[Any]:
        return self._view.records(kind_of(name), object)


def kind_of(name: str) -> str:
    return ENTRY + _sortable(checked_id(name, "an entry's name"))


def checked_key(key: str) -> str:
    return _sortable(checked_id(key, "an entry's key", allow_empty=True))


def _sortable(text: str) -> str:
    if codec.to_column(text) != text:
        raise InvalidInput(f"{text!r:.60} holds NUL, ESC or a lone surrogate; choose another name or key")
    return text
