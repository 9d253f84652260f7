"""A graph's values as plain trees, which redaction can read, with stored messages referred to by number.

What is not plain becomes `{"$": kind, "v": payload}`. Objects go through the saver's serializer, and its
MessagePack is opened up into a tree too.
"""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send

from turnkeep import InvalidInput
from turnkeep.integrations.langgraph._messages import CLASSES, TYPES
from turnkeep.integrations.langgraph._private import DeltaSnapshot

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class Known(Protocol):
    """The stored messages, each as the name of its class and a tree of its fields."""

    def number_of(self, name: str, fields: dict[str, Any], after: int = -1) -> int | None: ...

    def has_like(self, fields: dict[str, Any]) -> bool: ...

    def at(self, number: int) -> tuple[str, dict[str, Any]]: ...


def tagged(kind: str, payload: Any) -> dict[str, Any]:
    return {"$": kind, "v": payload}


def add_number(items: list[Any], number: int) -> None:
    """Consecutive messages of a list are one span, so that a checkpoint's size does not grow with them."""
    last = items[-1] if items else None
    if type(last) is dict and last.get("$") == "span" and last["v"][1] == number:
        last["v"][1] += 1
    else:
        items.append(tagged("span", [number, number + 1]))


class Codec:
    def __init__(self, serde: SerializerProtocol, known: Known) -> None:
        self._serde, self._known = serde, known

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if kind is dict:
            return _mapping(value, self.encode)
        if kind is list or kind is tuple:
            return self._list(value)
        if kind in TYPES:
            number = self.number_of(value, None)
            return (
                tagged("message", [kind.__name__, self.fields(value)])
                if number is None
                else tagged("at", number)
            )
        if kind is DeltaSnapshot:
            return tagged("snapshot", self.encode(value.value))
        if kind is Send:  # its argument often holds the whole state
            return tagged("send", [value.node, self.encode(value.arg), self.encode(value.timeout)])
        return self._object(value)

    def fields(self, message: BaseMessage) -> dict[str, Any]:
        given = message.__dict__ | (message.__pydantic_extra__ or {})
        return {key: value if type(value) in SCALARS else self.encode(value) for key, value in given.items()}

    def _list(self, values: list[Any] | tuple[Any, ...]) -> list[Any]:
        items: list[Any] = []
        number: int | None = None
        for value in values:
            if type(value) in TYPES and (number := self.number_of(value, number)) is not None:
                add_number(items, number)
            else:
                items.append(self.encode(value))
        return items

    def number_of(self, message: BaseMessage, after: int | None) -> int | None:
        """Plain fields equal their own tree, so most messages are recognised with no encoding."""
        name, after = type(message).__name__, -1 if after is None else after
        number = None if message.__pydantic_extra__ else self._known.number_of(name, message.__dict__, after)
        if number is None and self._known.has_like(message.__dict__):
            return self._known.number_of(name, self.fields(message), after)
        return number

    def _object(self, value: Any) -> Any:
        kind, data = self._serde.dumps_typed(value)
        refuse_pickle(kind)
        if kind == "msgpack":
            return tagged("object", _opened(data))
        return tagged("serialized", [kind, bytes(data)])

    def shared(self, tree: Any) -> Any:
        """`tree`, with a reference for each message in it that is stored by now."""
        if type(tree) is list:
            return [item if type(item) in SCALARS else self.shared(item) for item in tree]
        if type(tree) is not dict or tree.get("$") == "object":
            return tree
        if tree.get("$") == "message":
            number = self._known.number_of(*tree["v"])
            return tree if number is None else tagged("at", number)
        return {key: self.shared(item) for key, item in tree.items()}

    def decode(self, tree: Any) -> Any:
        if type(tree) is list:
            return self._decode_list(tree)
        if type(tree) is not dict:
            return tree
        if "$" not in tree:
            return self._decode_fields(tree)
        kind, payload = tree["$"], tree["v"]
        if kind == "pairs":
            return {_hashable(self.decode(key)): self.decode(item) for key, item in payload}
        if kind in ("message", "at"):
            return self._message(*(payload if kind == "message" else self._known.at(payload)))
        if kind == "snapshot":
            return DeltaSnapshot(self.decode(payload))
        if kind == "send":
            return Send(payload[0], self.decode(payload[1]), timeout=self.decode(payload[2]))
        if kind == "object":
            return self._serde.loads_typed(("msgpack", msgspec.msgpack.encode(_closed(payload))))
        refuse_pickle(payload[0])
        return self._serde.loads_typed((payload[0], payload[1]))

    def _decode_list(self, items: list[Any]) -> list[Any]:
        values: list[Any] = []
        for item in items:
            if type(item) is dict and item.get("$") == "span":
                values += [self._message(*self._known.at(number)) for number in range(*item["v"])]
            else:
                values.append(self.decode(item))
        return values

    def _decode_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: item if type(item) in SCALARS else self.decode(item) for key, item in fields.items()}

    def _message(self, name: str, fields: dict[str, Any]) -> BaseMessage:
        return CLASSES[name](**self._decode_fields(fields))


def _mapping(value: dict[Any, Any], encode: Callable[[Any], Any]) -> Any:
    if not value:
        return {}
    if "$" in value or set(map(type, value)) != {str}:
        return tagged("pairs", [[encode(key), encode(item)] for key, item in value.items()])
    return {key: item if type(item) in SCALARS else encode(item) for key, item in value.items()}


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if type(key) is list else key


def refuse_pickle(kind: str) -> None:
    if "pickle" in kind:
        raise InvalidInput(
            "turnkeep neither stores nor loads pickles; keep plain values, dataclasses or Pydantic models"
            " in the graph's state",
            code="pickle_refused",
        )


def _opened(data: bytes) -> Any:
    """LangGraph's extension types hold MessagePack again. One that does not stays bytes."""

    def visit(value: Any) -> Any:
        if type(value) is dict:
            return _mapping(value, visit)
        if type(value) in (list, tuple):
            return [visit(item) for item in value]
        if type(value) is not msgspec.msgpack.Ext:
            return value
        try:
            return tagged("extension", [value.code, _opened(bytes(value.data))])
        except (msgspec.DecodeError, TypeError):
            return tagged("raw", [value.code, bytes(value.data)])

    return visit(msgspec.msgpack.decode(data))


def _closed(tree: Any) -> Any:
    if type(tree) is list:
        return [_closed(item) for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: _closed(item) for key, item in tree.items()}
    if tree["$"] == "pairs":
        return {_hashable(_closed(key)): _closed(item) for key, item in tree["v"]}
    code, data = tree["v"]
    return msgspec.msgpack.Ext(code, data if tree["$"] == "raw" else msgspec.msgpack.encode(_closed(data)))
