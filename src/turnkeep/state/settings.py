"""Settings of the user, and of each project."""

from typing import Any, TypeVar, overload

from turnkeep.engine.view import Scope
from turnkeep.model.limits import checked_id
from turnkeep.state import checks
from turnkeep.state.checks import Directory
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Transaction
from turnkeep.storage.records import NAMESPACE_ITSELF, Records

SETTING = "setting:"
# The setting that says whose a directory's settings are, by the metadata of that person's sessions.
OWNER = "turnkeep.owner"
T = TypeVar("T")
Scalar = TypeVar("Scalar", bool, int, float, str)


class Settings:
    """`store.settings`. With a `directory` a setting is that project's; with none, the user's."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @overload
    def get(
        self, key: str, default: None = None, *, directory: Directory | None = None, type: type[T]
    ) -> T | None: ...
    @overload
    def get(self, key: str, default: T, *, directory: Directory | None = None, type: type[T]) -> T: ...
    @overload
    def get(self, key: str, default: Scalar, *, directory: Directory | None = None) -> Scalar: ...
    @overload
    def get(
        self, key: str, default: Any = None, *, directory: Directory | None = None, type: Any = Any
    ) -> Any: ...
    def get(
        self, key: str, default: Any = None, *, directory: Directory | None = None, type: Any = Any
    ) -> Any:
        """The project's value, else the user's, else `default`. With `type`, converted to it."""
        for place in dict.fromkeys((directory, None)):
            value = self._records(place).get(self._scope.db, checked_id(key, "a setting's key"))
            if value is not None:
                return checks.as_type(value, type, f"the setting {key!r}")
        return default

    def all(self, *, directory: Directory | None = None) -> dict[str, Any]:
        """What is set for exactly this project, or for the user."""
        return dict(self._records(directory).items(self._scope.db))

    def set(self, key: str, value: object, *, directory: Directory | None = None) -> None:
        """Store plain values, or a dataclass, struct or Pydantic model. None removes the setting."""
        records, stored = self._records(directory), checks.storable(value)
        checked_id(key, "a setting's key")
        self._scope.db.write("setting", lambda tx: records.put_or_delete(tx, key, stored))

    def _records(self, directory: Directory | None) -> Records[Any]:
        return _records(self._scope.codec, "" if directory is None else checks.normal_directory(directory))


def move(tx: Transaction, codec: Codec, old: str, new: str) -> None:
    """Give one project's settings to another. One that the other has already stays where it is."""
    source, target = _records(codec, old), _records(codec, new)
    taken = dict(target.items(tx))
    for key, value in source.items(tx):
        if key not in taken:
            target.put(tx, key, value)
            source.delete(tx, key)


def _records(codec: Codec, directory: str) -> Records[Any]:
    return Records(codec, NAMESPACE_ITSELF, SETTING + directory, object)
