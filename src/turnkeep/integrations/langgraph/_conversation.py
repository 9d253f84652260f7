"""A thread's messages, each stored once under a number. The session's active branch follows the graph.

A message that the session got first, as a worker's prompt or a journaled result, gets its number by an entry.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

from langchain_core.messages import BaseMessage

from turnkeep import Message, SessionLog
from turnkeep.integrations.kit._interrupts import is_question
from turnkeep.integrations.kit._items import repeats
from turnkeep.integrations.kit._skeletons import fill, hollow
from turnkeep.integrations.kit._stores import damaged
from turnkeep.integrations.langgraph._messages import FORMAT, TYPES, neutral
from turnkeep.integrations.langgraph._values import Codec, add_number, tagged

START = -1
ADOPTED = "m/"
Write = Callable[..., tuple[list[Message], str]]


class _Stored(NamedTuple):
    name: str
    fields: dict[str, Any]
    id: str  # in the session; empty until the write returns


class Step(NamedTuple):
    """What a checkpoint does to the conversation: `added` follows the message numbered `anchor`."""

    anchor: int
    added: list[Message]

    @property
    def tip(self) -> int:
        return int(self.added[-1].wire[0]) if self.added else self.anchor


class Conversation:
    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self._stored: dict[int, _Stored] = {}
        self._by_label: dict[Any, list[int]] = {}
        self._next = 0
        # The last list that was followed: the class, fields and extra fields of each message, and its tree.
        self._seen: list[tuple[type, dict[str, Any], dict[str, Any]]] = []
        self._seen_tree: list[Any] = []
        self._numbers: dict[str, int] = {}  # by the id in the session
        adopted = {id: wire for id, *wire in log.entries(ADOPTED).values()}
        for message in log.messages():
            if wire := adopted.get(message.id) or (message.wire if message.format == FORMAT else None):
                number, name, skeleton = wire
                self._remember(number, _Stored(name, fill(skeleton, [message]), message.id))
                self._numbers[message.id] = number
        self._read_branch()

    def _read_branch(self) -> None:
        context = self.log.context()
        self._active = {self._numbers[message.id] for message in context if message.id in self._numbers}
        self.tip = max(self._active, default=START)
        self.may_have_loose = True

    def loose(self) -> list[Message]:
        """The messages at the end that have no number: results written ahead, and those of the plain API."""
        found = []
        for message in reversed(self.log.context()) if self.may_have_loose else ():
            if message.id not in self._numbers:
                found += [] if is_question(message) else [message]
            elif message.role != "tool":
                break
        self.may_have_loose = bool(found)
        return found[::-1]

    def message(self, id: str) -> Message:
        """By its id in the session."""
        for source in (self.log.context, self.log.messages):
            if found := next((message for message in reversed(source()) if message.id == id), None):
                return found
        raise damaged(self.log.id, "the result of a tool")

    def _remember(self, number: int, stored: _Stored) -> None:
        self._stored[number] = stored
        self._by_label.setdefault(_label(stored.fields), []).append(number)
        self._next = max(self._next, number + 1)

    def at(self, number: int) -> tuple[str, dict[str, Any]]:
        if (stored := self._stored.get(number)) is None:
            raise damaged(self.log.id, "a message of a checkpoint")
        return stored.name, stored.fields

    def has_like(self, fields: dict[str, Any]) -> bool:
        return _label(fields) in self._by_label

    def number_of(self, name: str, fields: dict[str, Any], after: int = START) -> int | None:
        """An equal stored message: if possible, the next one on the active branch after that number."""
        other = None
        for number in self._by_label.get(_label(fields), ()):
            stored = self._stored[number]
            if stored.name == name and _equal(stored.fields, fields):
                if number > after and number in self._active:
                    return number
                other = number
        return other

    def follow(self, codec: Codec, values: list[Any]) -> tuple[Step, list[Any]]:
        """The step to a checkpoint with this list of messages, and the list's tree.

        Messages that the graph trimmed away stay on the branch. From one that it changed on, the list
        becomes a new branch.
        """
        step, anchor = Step(START, []), START
        seen, tree = self._unchanged_start(values)
        if seen:
            anchor = tree[-1]["v"][1] - 1
        for value in values[len(seen) :]:
            if type(value) not in TYPES:
                tree.append(codec.encode(value))
                continue
            number = None if step.added else codec.number_of(value, anchor)
            if self._follows(number, anchor):
                anchor = number
            elif not step.added and self._follows(unnamed := self._without_id(codec, value, anchor), anchor):
                anchor = unnamed
                tree.append(codec.encode(value))
                continue
            else:
                number = self._add(codec, value, step)
            add_number(tree, number)
            seen.append((type(value), self._stored[number].fields, {}))
        self._seen, self._seen_tree = (seen, tree) if len(seen) == len(values) else ([], [])
        return Step(anchor, step.added), tree

    def _follows(self, number: int | None, anchor: int) -> TypeGuard[int]:
        return number is not None and number > anchor and number in self._active

    def _without_id(self, codec: Codec, value: BaseMessage, anchor: int) -> int | None:
        """A `DeltaChannel`'s reducer gives a message an id only after the write that brought it is stored."""
        if value.id and self.has_like({"content": value.content}):
            return codec.number_of(value.model_copy(update={"id": None}), anchor)
        return None

    def _unchanged_start(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        """Nearly every list starts with the one before, which one comparison shows."""
        try:
            start = [(type(one), one.__dict__, one.__pydantic_extra__) for one in values[: len(self._seen)]]
        except AttributeError:
            return [], []
        if not start or not _equal(start, self._seen) or self._seen_tree[-1]["v"][1] - 1 != self.tip:
            return [], []
        return self._seen, [tagged("span", [*span["v"]]) for span in self._seen_tree]

    def extend(self, codec: Codec, anchor: int, written: list[BaseMessage]) -> Step:
        """The step for a channel whose checkpoints hold no list, from what was written to it."""
        step = Step(anchor, [])
        for value in written:
            if type(value) in TYPES:
                number = codec.number_of(value, anchor) if value.id else None
                if number is None or number > anchor:
                    self._add(codec, value, step)
        return step

    def _add(self, codec: Codec, value: BaseMessage, step: Step) -> int:
        number, name, fields = self._next, type(value).__name__, codec.fields(value)
        message = neutral(value)
        message.wire = [number, name, hollow(fields, [message])]
        self._remember(number, _Stored(name, fields, ""))
        step.added.append(message)
        return number

    def write(self, step: Step, write: Write, entries: dict[str, Any], **options: Any) -> str:
        """Store the step and `entries` together. Returns the new version."""
        loose = self.loose() if step.added and step.anchor == self.tip else []
        adopted = self._adopted(step.added, loose)
        # What a program added through the plain API, and the graph passes over, is left on a branch.
        branches = step.anchor != self.tip or any(message.role != "tool" for message in loose)
        adopted = {} if branches else adopted
        for number, message in adopted.items():
            name, fields = self.at(number)
            entries[f"{ADOPTED}{number:010}"] = [message.id, number, name, hollow(fields, [message])]
        new = [message for message in step.added if message.wire[0] not in adopted]
        after = self._id_at(step.anchor) if branches else None
        stored, version = write(new, entries=entries, after=after, **options)
        for number, message in sorted({**adopted, **{one.wire[0]: one for one in stored}}.items()):
            self.tip = self._numbers[message.id] = number
            self._stored[number] = _Stored(*self.at(number), message.id)
            self._active.add(number)
        if branches:
            self._read_branch()
        return version

    def _adopted(self, added: list[Message], loose: list[Message]) -> dict[int, Message]:
        """Those of `loose` that new messages repeat, by their numbers. They are taken from the list."""
        adopted = {}
        for message in added if loose else ():
            label = self.at(message.wire[0])[1].get("id")
            if same := next((one for one in loose if one.id == label or repeats(message, one)), None):
                loose[:] = [one for one in loose if one is not same]
                adopted[message.wire[0]] = same
        return adopted

    def _id_at(self, anchor: int) -> str:
        """Results are stored as their tools end, so the anchor need not be the last of its round."""
        if anchor in self._active:
            ids = (message.id for message in reversed(self.log.context()))
            return next(id for id in ids if self._numbers.get(id, anchor + 1) <= anchor)
        return "" if anchor == START else self._stored[anchor].id


def _equal(one: object, other: object) -> bool:
    try:
        return one == other
    except (ValueError, TypeError, RuntimeError):  # an artifact such as an array or a data frame
        return False


def _label(fields: dict[str, Any]) -> Any:
    label = fields.get("id") or fields.get("content")
    return label if type(label) is str else None
