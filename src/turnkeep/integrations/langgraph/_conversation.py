"""A thread's messages, each stored once under a number. The session's active branch follows the graph."""

from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from turnkeep import Message, SessionLog
from turnkeep.integrations._skeletons import fill, hollow
from turnkeep.integrations._stores import damaged
from turnkeep.integrations.langgraph._messages import FORMAT, TYPES, neutral
from turnkeep.integrations.langgraph._values import Codec, add_number, tagged

START = -1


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
        for message in log.messages():
            if message.format == FORMAT:
                number, name, skeleton = message.wire
                self._remember(number, _Stored(name, fill(skeleton, [message]), message.id))
        self._read_branch()

    def _read_branch(self) -> None:
        context = self.log.context()
        self._active = {message.wire[0] for message in context if message.format == FORMAT}
        self._tip = max(self._active, default=START)
        # A program that used the plain API may have gone on from the tip.
        self._ends_at_tip = not context or context[-1].format == FORMAT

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
            if number is not None and number > anchor and number in self._active:
                anchor = number
            else:
                number = self._add(codec, value, step)
            add_number(tree, number)
            seen.append((type(value), self._stored[number].fields, {}))
        self._seen, self._seen_tree = (seen, tree) if len(seen) == len(values) else ([], [])
        return Step(anchor, step.added), tree

    def _unchanged_start(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        """Nearly every list starts with the one before, which one comparison shows."""
        try:
            start = [(type(one), one.__dict__, one.__pydantic_extra__) for one in values[: len(self._seen)]]
        except AttributeError:
            return [], []
        if not start or not _equal(start, self._seen) or self._seen_tree[-1]["v"][1] - 1 != self._tip:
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

    def write(self, step: Step, entries: dict[str, Any], expect: str) -> str:
        """Store the step and `entries` together. Returns the new version."""
        branches = step.anchor != self._tip or bool(step.added and not self._ends_at_tip)
        after = None
        if branches:
            after = "" if step.anchor == START else self._stored[step.anchor].id
        stored, version = self.log.write(step.added, entries=entries, after=after, expect=expect)
        for message in stored:
            self._tip = number = message.wire[0]
            self._stored[number] = _Stored(*self.at(number), message.id)
            self._active.add(number)
        if branches:
            self._read_branch()
        return version


def _equal(one: object, other: object) -> bool:
    try:
        return one == other
    except (ValueError, TypeError, RuntimeError):  # an artifact such as an array or a data frame
        return False


def _label(fields: dict[str, Any]) -> Any:
    label = fields.get("id") or fields.get("content")
    return label if type(label) is str else None
