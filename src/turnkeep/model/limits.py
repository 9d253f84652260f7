"""Stated limits. Each lies far above real use, and input past one is refused before any work."""

from turnkeep.model.errors import InvalidInput, LimitExceeded

MAX_MESSAGE_BYTES = 256 * 2**20
MAX_DECOMPRESSED_BYTES = 2**30
MAX_NESTING = 200
MAX_ID_LENGTH = 512


def checked_id(value: object, what: str, *, allow_empty: bool = False) -> str:
    """Return `value` if it can serve as an id, key or name."""
    if not isinstance(value, str) or not (value or allow_empty):
        raise InvalidInput(f"{what} must be a non-empty string, not {value!r:.60}")
    if len(value) > MAX_ID_LENGTH:
        raise LimitExceeded(f"{what} has {len(value):,} characters; use at most {MAX_ID_LENGTH}")
    return value
