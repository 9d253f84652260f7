"""Finds the store that a target names, and opens it."""

import os
from collections.abc import Callable
from typing import Any

from turnkeep.model import prices
from turnkeep.model.errors import InvalidInput, MissingExtra
from turnkeep.storage import faults
from turnkeep.storage.database import Database, Settings
from turnkeep.storage.migrate import Progress, open_checked

Target = str | os.PathLike[str] | None
MEMORY = ":memory:"


def resolve_target(target: Target) -> str:
    """An absolute path, ":memory:" or a PostgreSQL URL."""
    if target is None:
        target = os.environ.get("TURNKEEP_DB") or _configured_target()
    if not isinstance(target, str | os.PathLike) or not (target := os.fsdecode(target)) or "\0" in target:
        raise InvalidInput("the store must be a path, ':memory:' or a postgresql:// URL")
    if target == MEMORY or is_postgres(target):
        return target
    # Neither kind of mistake is echoed: it may hold a password.
    if "://" in target or "password=" in target:
        raise InvalidInput("unsupported kind of URL; give a file path, ':memory:' or a postgresql:// URL")
    path = os.path.realpath(os.path.expanduser(target))
    try:
        path.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"SQLite cannot open {path!r}, which is not UTF-8; choose another path") from None
    return path


def is_postgres(target: str) -> bool:
    return target.startswith(("postgresql://", "postgres://"))


def label_of(target: str) -> str:
    """A resolved target, safe to show."""
    if not is_postgres(target):
        return target
    try:
        from turnkeep.storage.postgres.url import PostgresUrl
    except ImportError as error:
        raise MissingExtra.needed_by("PostgreSQL", "postgres") from error
    return PostgresUrl(target).label


def open_database(
    target: Target, settings: Settings, progress: Callable[[Progress], None] | None = None
) -> Database:
    faults.load_environment()
    return open_checked(lambda: connect(resolve_target(target), settings), progress)


def connect(target: str, settings: Settings) -> Database:
    """With no check of what the resolved target holds."""
    if not is_postgres(target):
        from turnkeep.storage.sqlite.database import SqliteDatabase

        return SqliteDatabase(target, settings)
    try:
        from turnkeep.storage.postgres.database import PostgresDatabase
    except ImportError as error:
        raise MissingExtra.needed_by("PostgreSQL", "postgres") from error
    return PostgresDatabase(target, settings)


def configuration() -> tuple[str, dict[str, Any]]:
    """The path of the user's config.toml, and what it says."""
    import platformdirs

    path = os.path.join(platformdirs.user_config_dir("turnkeep", appauthor=False), "config.toml")
    if not os.path.exists(path):
        return path, {}
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            return path, tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read {path} ({error}); mend or remove it") from error


def _configured_target() -> str:
    import platformdirs

    path, said = configuration()
    if (configured := said.get("db")) is None:
        return os.path.join(platformdirs.user_data_dir("turnkeep", appauthor=False), "turnkeep.db")
    if not isinstance(configured, str) or not configured:
        raise InvalidInput(f"`db` in {path} must be a path or a URL, in quotes")
    if configured == MEMORY or "://" in configured:
        return configured
    return os.path.join(os.path.dirname(path), os.path.expanduser(configured))


def prices_of(given: prices.OwnPrices | None) -> prices.Prices:
    """Those given are checked now. With none, config.toml is read when a price is first needed."""

    def configured() -> dict[str, prices.Rates]:
        path, said = configuration()
        try:
            return prices.checked(said.get("prices", {}))
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {error}") from None

    return prices.Prices(configured if given is None else prices.checked(given).copy)
