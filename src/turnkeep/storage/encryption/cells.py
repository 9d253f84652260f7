"""The text columns of `sessions` and `usage`: which of them hold content, and so go through the codec."""

from typing import Any

from turnkeep.storage.codec import Codec, from_column, to_column

LABELS = ("directory", "channel", "workspace", "trace")
HIDDEN = ("title", *LABELS)


def stored(codec: Codec, log: int, column: str, value: Any) -> Any:
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    if column == "title":
        return codec.title(value, log)
    return codec.label(value) if column in LABELS else to_column(value)


def text(codec: Codec, log: int, column: str, cell: str) -> str:
    """Raises `Damaged`."""
    if column == "title":
        return codec.title_from(cell, log)
    return codec.label_from(cell) if column in LABELS else from_column(cell)


def holding(codec: Codec, column: str, value: Any) -> tuple[str, Any]:
    """The condition that a column has this value, and its parameter."""
    if column == "title" and codec.encrypts and value:
        start = codec.sought_title(value)
        return f"substr(title, 1, {len(start)}) = ?", start
    return f"{column} = ?", stored(codec, 0, column, value)
