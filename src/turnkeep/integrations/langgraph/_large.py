"""Large channel values, and the large items of lists and dicts, are entries of their own, stored once."""

from collections.abc import Iterator
from typing import Any

from turnkeep import SessionLog
from turnkeep.integrations.kit._stores import damaged, digest
from turnkeep.integrations.langgraph._values import tagged

PREFIX = "value/"
_LARGE = 300


def split(tree: Any, into: dict[str, Any]) -> Any:
    """`tree` with references in place of what is large, which is put `into` the entries."""

    def moved(item: Any) -> Any:
        if len(text := repr(item)) < _LARGE:
            return item
        key = digest(text)
        into[PREFIX + key] = item
        return tagged("large", key)

    return moved(_with_items(tree, moved))


def joined(log: SessionLog, trees: dict[str, Any], used: set[str] | None = None) -> dict[str, Any]:
    """The inverse of `split`, for each of `trees`. The keys of the entries read are added to `used`."""
    found: dict[str, Any] = {}

    def fetch(items: Iterator[Any]) -> None:
        if keys := {PREFIX + item["v"] for item in items if _is_reference(item)}:
            found.update(log.get(*keys))
            if not keys <= found.keys():
                raise damaged(log.id, "a value of a checkpoint")

    def restored(item: Any) -> Any:
        return found[PREFIX + item["v"]] if _is_reference(item) else item

    fetch(iter(trees.values()))
    trees = {name: restored(tree) for name, tree in trees.items()}
    fetch(item for tree in trees.values() for item in _items(tree))
    if used is not None:
        used.update(found)
    return {name: _with_items(tree, restored) for name, tree in trees.items()}


def _is_reference(item: Any) -> bool:
    return type(item) is dict and item.get("$") == "large"


def _items(tree: Any) -> Any:
    return tree.values() if type(tree) is dict else tree if type(tree) is list else ()


def _with_items(tree: Any, change: Any) -> Any:
    if type(tree) is list:
        return [change(item) for item in tree]
    if type(tree) is dict and "$" not in tree:
        return {key: change(item) for key, item in tree.items()}
    return tree
