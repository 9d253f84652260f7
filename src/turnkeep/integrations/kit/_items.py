"""A framework's history as a list of its own items, kept in step with the session's active branch."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import turnkeep
from turnkeep import InvalidInput, Message, SessionLog, ToolCall, ToolResult, missing_result
from turnkeep.integrations.kit._interrupts import is_question
from turnkeep.integrations.kit._memos import Memo, copy_of
from turnkeep.integrations.kit._recorder import Recorder
from turnkeep.integrations.kit._skeletons import fill, hollow

_ITEM = "item/"


class Items:
    """Each item is a plain value, stored as an entry without the content that its messages hold.

    An entry names the message at which the session stood, so a rewind or a compaction takes items along.
    With no lease, a write raises `InvalidState` with the code "log_changed" if another has come between.
    """

    def __init__(self, log: SessionLog | Recorder) -> None:
        self._recorder = log if isinstance(log, Recorder) else None
        self._log = log.log if isinstance(log, Recorder) else log
        self.version = self._log.version()
        last = next(iter(self._log.entries(_ITEM, last=1)), None)
        self._count = 0 if last is None else _number(last) + 1
        # The ids of the newest messages that items hold, and the keys of calls that have a stand-in.
        self._covered: set[str] = set()
        self._read = 0  # how many of the newest entries that is taken from

    def load(self, since: int = 0) -> dict[int, Any]:
        """The items of the active branch by their numbers, from the number `since` on."""
        context = {message.id: message for message in self._log.context()}
        entries = self._log.entries(_ITEM, last=max(self._count - since, 0) if since else None)
        return {
            _number(key): fill(skeleton, [context[id] for id in sources]) if sources else skeleton
            for key, (at, sources, _, skeleton) in entries.items()
            if (not at or at in context) and all(id in context for id in sources)
        }

    def _tail(self) -> tuple[list[ToolCall], list[Message]]:
        """The calls of the last message that an item holds, results aside, and the messages after it."""
        context = self._log.context()
        while True:
            for index in reversed(range(len(context))) if self._read else ():
                if context[index].role != "tool" and context[index].id in self._covered:
                    return context[index].tool_calls, context[index + 1 :]
            if self._read >= self._count:
                return [], context
            self._read = self._read * 8 + 8
            live = {"", *(message.id for message in context)}
            entries = self._log.entries(_ITEM, last=self._read).values()
            self._covered = {id for at, ids, told, _ in entries if at in live for id in (*ids, *told)}

    def unseen(self, *, moving_on: bool = False) -> list[Message]:
        """What the framework has yet to be told: the plain API's messages, and results written ahead.

        A call with no result gets a stand-in that says so. One that is held or approved does only if a
        new prompt is `moving_on`.
        """
        calls, tail = self._tail()
        covered = self._covered
        found: list[Message] = []
        before = ""
        for message in (*(one for one in tail if not is_question(one)), None):
            if message is None or not (
                message.role == "tool" or (message.fragment and before == "assistant")
            ):
                found += [
                    _stand_in(call) for call in calls if _is_lost(call, moving_on) and call.key not in covered
                ]
                calls = []
            if message is not None:
                calls, before = [*calls, *message.tool_calls], message.role
                found += [] if message.id in covered else [message]
        return found

    def add(
        self,
        items: Sequence[tuple[Any, Sequence[Message]]],
        *,
        entries: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> list[int]:
        """Store items, each with the messages that hold its content, all or nothing. Returns their numbers.

        A message that `unseen` gave, or that repeats one, is not stored again. `options` go to `write`.
        """
        is_following = self._recorder is not None and not options.get("replacing")
        loose = [one for one in self._tail()[1] if one.id not in self._covered] if is_following else []
        groups = [[_stored_as(message, loose) for message in messages] for _, messages in items]
        new = [message for group in groups for message in group if not message.id and not _told(message)]
        context = self._log.context()
        if replacing := options.get("replacing"):
            context = context[: [message.id for message in context].index(replacing)]
        covered: set[str] = set()

        def with_items(stored: list[Message]) -> dict[str, Any]:
            fresh, at = iter(stored), context[-1].id if context else ""
            changes = dict(entries or {})
            covered.clear()
            for number, ((item, _), group) in enumerate(zip(items, groups, strict=True), self._count):
                sources = []
                for message in (one for one in group if not _told(one)):
                    sources.append(message if message.id else next(fresh))
                    at = at if message.id else sources[-1].id
                ids, told = [one.id for one in sources], [key for one in group if (key := _told(one))]
                skeleton = hollow(item, sources) if sources else item
                changes[_key(number)] = [at, ids, told, skeleton]
                covered.update(ids, told)
            return changes

        if self._recorder:
            _, self.version = self._recorder.write(new, entries=with_items, **options)
        else:
            _, self.version = self._log.write(new, entries=with_items, expect=self.version, **options)
        self._covered |= covered
        self._read += len(items)
        self._count += len(items)
        return list(range(self._count - len(items), self._count))


class RememberedItems(Items):
    """For a framework that loads all of its items for each turn. Each is read and filled in once."""

    def __init__(self, log: SessionLog | Recorder, memo: Memo) -> None:
        super().__init__(log)
        self._memo = memo

    def load(self, since: int = 0) -> dict[int, Any]:
        messages = self._log.context()
        context, known = {message.id: message for message in messages}, self._memo.beside(messages)
        if (lacking := self._count - len(known)) > 0:
            new = self._log.entries(_ITEM, before=_key(self._count), last=lacking)
            known |= {_number(key): (entry, []) for key, entry in new.items()}
        items = {}
        for number, ((at, sources, _, skeleton), filled) in [*known.items()]:
            if number >= since and (not at or at in context) and all(id in context for id in sources):
                if not filled:
                    filled.append(fill(skeleton, [context[id] for id in sources]) if sources else skeleton)
                items[number] = filled[0]
        return dict(zip(items, copy_of([*items.values()]), strict=True))


def parsed(item: dict[str, Any], format: str, blocks: str, is_result: Callable[[Any], bool]) -> list[Message]:
    """A provider's message, with each result as a message of its own. What makes no sense is left out."""
    content = item.get(blocks)
    if not isinstance(content, list):
        return []
    rest = [block for block in content if not is_result(block)]
    messages = []
    for group in [*([block] for block in content if is_result(block)), *([rest] if rest else [])]:
        with suppress(InvalidInput):
            messages += turnkeep.parse([{"role": item.get("role"), blocks: group}], format)
    return messages


def _key(number: int) -> str:
    return f"{_ITEM}{number:010}"


def _number(key: str) -> int:
    return int(key.removeprefix(_ITEM))


def _is_lost(call: ToolCall, moving_on: bool) -> bool:
    is_held = call.status == "waiting" or (call.approved and call.status == "pending")
    return call.status not in ("finished", "running") and (moving_on or not is_held)


def _stand_in(call: ToolCall) -> Message:
    result = ToolResult(call.id, missing_result(call), is_error=True, call_key=call.key)
    return Message("tool", [result], synthetic=True, metadata={"stands_in_for": call.key})


def _told(message: Message) -> str:
    return str(message.metadata.get("stands_in_for", "")) if message.metadata and not message.id else ""


def _stored_as(message: Message, loose: list[Message]) -> Message:
    """The message of `loose` that this one repeats, which is taken from it; or else itself."""
    same = next((one for one in loose if one.id == message.id or repeats(message, one)), None)
    if same is None:
        return message
    loose[:] = [one for one in loose if one is not same]
    return same


def repeats(message: Message, stored: Message) -> bool:
    """Whether a framework's message is its own version of one that the session got first."""
    if message.id or _told(message):
        return False
    if message.role == stored.role == "tool":
        return _answered(message) == _answered(stored)
    return message.is_prompt and stored.is_prompt and message.text == stored.text


def _answered(message: Message) -> list[str]:
    return [part.call_id for part in message.parts if isinstance(part, ToolResult)]
