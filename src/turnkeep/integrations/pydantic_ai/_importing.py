"""`turnkeep import` of Pydantic AI's message JSON: a list, such lists one to a line, or a `Conversation`."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import DeferredToolRequests, RunUsage
from pydantic_ai import messages as ai
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord

from turnkeep import InvalidState, SessionBusy, SessionNotFound, Store
from turnkeep.integrations.kit._skeletons import json_text
from turnkeep.integrations.pydantic_ai._conversation import NAME, Stored, deferred_ids, next_record
from turnkeep.integrations.pydantic_ai._usage import fact_of

_LONGEST_ID = 200


def import_file(source: Any, store: Store, intake: Any) -> None:
    messages: list[ai.ModelMessage] = []
    about: dict[str, Any] = {}
    for line, value in source.records():
        about = value if isinstance(value, dict) else about
        messages += _messages(value.get("messages", ()) if isinstance(value, dict) else value, line, source)
    if not messages:
        return
    name = about.get("conversation_id") or messages[0].conversation_id or source.path.name.partition(".")[0]
    # Programs choose these ids, and many choose the same.
    for id in (f"{name!s:.{_LONGEST_ID}}{f'-{number}' * (number > 1)}" for number in count(1)):
        stored = Stored(store.log(id, NAME))
        head_id = stored.record.head_id if stored.record else None
        known = [entry.message for entry in stored.history(head_id)] if head_id else []
        is_same = bool(known) and all(_is_same(*pair) for pair in zip(known, messages, strict=False))
        if is_same and len(messages) <= len(known):
            intake.report.unchanged.append(id)
            return
        if is_same or not stored.version:
            try:
                _add(stored, messages[len(known) :], about)
            except (InvalidState, SessionBusy, SessionNotFound) as error:
                intake.is_incomplete = True
                intake.skip(str(error))
            else:
                intake.report.imported.append(id)
            return


def _messages(values: Any, line: int, source: Any) -> Iterator[ai.ModelMessage]:
    if isinstance(values, str | dict) or not hasattr(values, "__len__"):
        source.report(line, "it is no list of messages")
        return
    for number, value in enumerate(values, 1):
        try:
            yield from ai.ModelMessagesTypeAdapter.validate_json(json_text([value]))
        except ValidationError as error:
            source.report(line, f"message {number} is left out: {error.errors()[0]['msg']:.200}")


def _is_same(stored: ai.ModelMessage, given: ai.ModelMessage) -> bool:
    """Not by their text, which a redaction may have changed."""

    def outline(message: ai.ModelMessage) -> object:
        parts = [
            (p.part_kind, getattr(p, "timestamp", None)) for p in message.parts if p.part_kind != "thinking"
        ]
        return message.timestamp, message.run_id, parts

    return outline(stored) == outline(given)


def _add(stored: Stored, messages: list[ai.ModelMessage], about: dict[str, Any]) -> None:
    record = stored.record or ConversationRecord(conversation_id=stored.log.id, head_id=None)
    entries, head_id = [], record.head_id
    for message in messages:
        entries.append(ConversationEntry(parent_id=head_id, message=message))
        head_id = entries[-1].id
    record = next_record(record, head_id)
    replies = [message for message in messages if isinstance(message, ai.ModelResponse)]
    for reply in replies:
        record.usage.requests += 1
        record.usage.incr(reply.usage)
    if about.get("usage"):
        record.usage = TypeAdapter(RunUsage).validate_python(about["usage"])
    deferred = about.get("deferred_tool_requests")
    record.deferred_tool_requests = (
        TypeAdapter(DeferredToolRequests).validate_python(deferred) if deferred else None
    )
    waiting = dict.fromkeys(deferred_ids(record), "waiting")
    stored.write(record, entries, "unknown", waiting, usage=[fact_of(reply) for reply in replies])
