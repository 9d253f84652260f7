"""The caller's key. Nothing here needs `cryptography`, and no message holds a key."""

import os
from base64 import b64decode
from collections.abc import Callable

from turnkeep.model.errors import InvalidInput, StorageError
from turnkeep.storage.codec import from_column
from turnkeep.storage.database import Database

KEY_BYTES = 32
Key = bytes | Callable[[str], bytes | None]
_ADVICE = "give the right one as `key=`, or to the command line in TURNKEEP_KEY; nothing was changed"


class NoKey(StorageError):
    """The key function has no key for a namespace."""

    code = "wrong_key"


def wrong_key(db: Database, cause: str, advice: str = _ADVICE) -> StorageError:
    return StorageError(f"{db.label}: {cause}; {advice}", code="wrong_key")


def is_about_the_key(error: Exception) -> bool:
    return getattr(error, "code", None) == "wrong_key"


def checked(key: Key) -> Key:
    return key if callable(key) else _as_bytes(key, "a key")


def key_from_environment(name: str = "TURNKEEP_KEY") -> bytes | None:
    """One that is set but empty is refused: a secret that failed to arrive must not mean plain text."""
    if (text := os.environ.get(name)) is None:
        return None
    try:
        key = b64decode("".join(text.split()).rstrip("=") + "=", altchars="-_", validate=True)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        advice = f"make one with `openssl rand -base64 {KEY_BYTES}`, or unset it"
        raise InvalidInput(f"{name} must hold {KEY_BYTES} bytes in base64; {advice}", code="wrong_key")
    return key


def key_for(key: Key, namespace: str) -> bytes:
    """`namespace` is as its column holds it."""
    if not callable(key):
        return key
    name = from_column(namespace)
    try:
        given = key(name)
    except LookupError:
        given = None
    except Exception as error:
        cause = f"the key function raised {type(error).__name__} for namespace {name!r}"
        raise StorageError(f"{cause}; mend that and try again", code="wrong_key") from error
    if given is None:
        raise NoKey(f"there is no key for namespace {name!r}; {_ADVICE}")
    return _as_bytes(given, f"the key of namespace {name!r}")


def _as_bytes(key: object, what: str) -> bytes:
    if not isinstance(key, bytes | bytearray | memoryview):
        found = f"a {type(key).__name__}"
    elif len(bytes(key)) != KEY_BYTES:
        found = str(len(bytes(key)))
    else:
        return bytes(key)
    raise InvalidInput(
        f"{what} must be {KEY_BYTES} bytes, not {found}; make one with os.urandom({KEY_BYTES}),"
        " and decode one that is kept as base64",
        code="wrong_key",
    )
