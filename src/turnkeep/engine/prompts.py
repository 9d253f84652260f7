"""Adds messages to the conversation, each key at most once."""

from collections.abc import Sequence
from itertools import chain

from turnkeep.engine.writer import Step, Writer
from turnkeep.engine.writing.preparing import stamp, unstamp
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import Message, ToolResult
from turnkeep.storage.codec import Damaged
from turnkeep.storage.log.reading import clip, key_mark


def with_key(writer: Writer, key: str) -> Message | None:
    """The message first added under `key`. A rewind does not free a key; a fork keeps those it inherits."""
    base, head = writer.state.base, writer.state.head
    log, mark = writer.log, key_mark(checked_id(key, "a message key"))
    for number in chain(log.marked(mark, clip([(1, head)], base + 1)), log.marked_on_branch(mark, base)):
        if not isinstance(message := writer.log.entry(number), Message):
            raise Damaged(f"the message with the key {key!r}")
        return message
    return None


def add(writer: Writer, messages: Sequence[Message], also: Step | None = None) -> list[Message]:
    """Append `messages`, all or nothing. For a known key, the first message comes back instead."""
    with writer.lock:
        if len(messages) == 1 and messages[0].key is None:
            return _commit(writer, [*messages], also)
        writer.sync()
        writer.check_lease()
        known: dict[str | None, Message] = {}
        new = []
        for message in messages:
            if message.key is None:
                new.append(message)
            elif message.key not in known:
                known[message.key] = with_key(writer, message.key) or message
                if known[message.key] is message:
                    new.append(message)
        stored = dict(zip(map(id, new), _commit(writer, new, also), strict=True)) if new else {}
        firsts = (known.get(message.key, message) for message in messages)
        return [stored.get(id(message), message) for message in firsts]


def _commit(writer: Writer, messages: list[Message], also: Step | None) -> list[Message]:
    writer.check_idle()
    if writer.raise_on_unknown and any(map(writer.conversation().moves_on, messages)):
        stamped = stamp(writer, messages, writer.nonce)
        parts = (part for message in messages for part in message.parts)
        writer.check_may_move_on([part.call_key for part in parts if isinstance(part, ToolResult)])
        unstamp(stamped)
    return writer.commit("append", messages, also)  # type: ignore[return-value]
