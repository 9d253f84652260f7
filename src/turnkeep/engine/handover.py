"""One commit of what a framework hands over: messages, the adapter's entries, and what it knows of them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from turnkeep.engine import metering, turns
from turnkeep.engine.branching import taking_off
from turnkeep.engine.replies.heard import HeardReply
from turnkeep.engine.writer import Step, Writer, steps
from turnkeep.engine.writing.preparing import stamp
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Jump, Note, message_id, now_ms, number_of
from turnkeep.model.errors import InvalidInput, NotFound
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import Message, Text, ToolCall, ToolResult
from turnkeep.model.usage import UsageFact
from turnkeep.storage import catalog, usage
from turnkeep.storage.database import Transaction

CallChange = Literal["running", "waiting", "unknown"]
Changes = Callable[[list[Message]], dict[str, Any]]


class Handover(NamedTuple):
    """The arguments of `SessionLog.write`, which explains them."""

    after: str | None
    replacing: str | None
    calls: Mapping[str, CallChange]
    usage: Sequence[UsageFact]
    summary: str | None
    keep_from: str | None
    ends_turn: bool

    def check(self) -> None:
        if sum(one is not None for one in (self.after, self.replacing, self.summary)) > 1:
            raise InvalidInput("give `after` or `replacing` or `summary`, not several")
        if self.summary is not None and not (isinstance(self.summary, str) and self.summary.strip()):
            raise InvalidInput("a compaction needs a summary as text")
        if not isinstance(self.calls, Mapping) or any(
            status not in ("running", "waiting", "unknown") for status in self.calls.values()
        ):
            raise InvalidInput("`calls` is a dict from a call's id to 'running', 'waiting' or 'unknown'")
        if not isinstance(self.usage, list | tuple) or not all(isinstance(f, UsageFact) for f in self.usage):
            raise InvalidInput("`usage` is a list of UsageFact")


def commit(
    writer: Writer,
    kind: str,
    messages: list[Message],
    changes_for: Changes,
    given: Handover,
    heard: HeardReply | None,
) -> list[Message]:
    """A reply among `messages` takes the place of the text that was `heard` of it."""
    if heard is None:
        writer.check_idle()
    else:
        writer.sync()
        writer.heed_stop()
    reply = next((message for message in messages if message.role == "assistant"), None)
    if heard and reply:
        reply.time_ms = heard.began_ms
    entries = _placed(writer, messages, given)
    stamp(writer, entries, writer.nonce)
    changes = changes_for(messages)
    updated = _named_calls(writer, messages, given.calls)
    entries += [CallUpdate(call.key, given.calls[call.id], now_ms()) for call in updated]
    if given.ends_turn:
        entries.append(turns.ended())
    if not entries and not changes and not given.usage:
        return []
    results = [part for message in messages for part in message.parts if isinstance(part, ToolResult)]
    lost = [call for call in updated if given.calls[call.id] == "unknown"]

    def change(tx: Transaction) -> None:
        records = writer.records(kind, object)
        for key, value in changes.items():
            if value is None:
                records.delete(tx, key)
            else:
                records.put(tx, key, value)
        if changes and not messages:
            catalog.note_activity(tx, writer.state.log)

    also = steps(change, _requests(writer, messages, given.usage), *_tools(writer, results, lost))
    # With no entry the head moves all the same, so that the fence and the version cover the write.
    entries = entries or [Note("", None)]
    if heard and reply:
        stored = writer.commit("append", entries, also, ends_reply=True)
        heard.give_way()
    else:
        stored = writer.commit("append", entries, also)
    for result in results:
        writer.underway.call_ended(result.call_key)
        writer.meter.forget_tool(result.call_key)
    for call in updated:
        if given.calls[call.id] == "running":
            writer.underway.call_began(call.key)
        else:
            writer.underway.call_ended(call.key)
    return [entry for entry in stored if isinstance(entry, Message)]


def _placed(writer: Writer, messages: list[Message], given: Handover) -> list[Entry]:
    if given.after is not None:
        # Nothing says whether the calls that are open there ran on another branch.
        target = number_of(writer.message(given.after).id) if given.after else 0
        return _moved(writer, [Jump(target, "switch", now_ms()), CallUpdate("", "unknown")], messages)
    if given.replacing is not None:
        return _moved(writer, taking_off(writer, given.replacing), messages)
    if given.summary is not None:
        kept = number_of(writer.message(given.keep_from).id) if given.keep_from else 0
        summary = Message("user", [Text(given.summary)], synthetic=True, audience="model")
        kept = kept if kept and writer.is_active(kept) else 0
        return [Boundary(summary, kept, now_ms(), writer.conversation().needs_reply), *messages]
    return [*messages]


def _moved(writer: Writer, moving: list[Entry], messages: list[Message]) -> list[Entry]:
    """Results answer the calls of the branch that they join, not of the one that is left."""
    log, target = writer.log, moving[0].to if isinstance(moving[0], Jump) else 0
    spans = log.branch(target, log.context_start(target)) if target else []
    pairing, nonce = writer.fold(log.read(spans)).pairing(), os.urandom(6).hex()
    for number, message in enumerate(messages, writer.state.head + 1 + len(moving)):
        message.time_ms = message.time_ms or now_ms()
        pairing.link(message, message_id(number, nonce))
    return [*moving, *messages]


def _named_calls(writer: Writer, messages: list[Message], ids: Mapping[str, object]) -> list[ToolCall]:
    """Ids may repeat, so the newest call that has one is meant."""
    if not ids:
        return []
    new = (call for message in messages for call in message.tool_calls)
    calls = {call.id: call for call in (*writer.conversation().unanswered(), *new)}
    if missing := [id for id in ids if id not in calls]:
        raise NotFound(
            f"session {writer.id!r} has no unanswered call with the id {missing[0]!r:.80}",
            code="call_not_found",
        )
    answered = {p.call_key for message in messages for p in message.parts if isinstance(p, ToolResult)}
    return [calls[id] for id in ids if calls[id].complete and calls[id].key not in answered]


def _requests(writer: Writer, messages: list[Message], given: Sequence[UsageFact]) -> Step | None:
    if not given:
        return None
    replies = [message.id for message in messages if message.role == "assistant"]
    prompt = next((message.id for message in reversed(messages) if message.is_prompt), None)
    turn, goal_id = prompt or writer.meter.turn(writer), metering.goal_to_charge(writer)
    facts = [
        replace(
            fact,
            key=checked_id(fact.key, "a key", allow_empty=True)
            or (replies[-1] if replies and fact is given[-1] else catalog.new_id()),
            turn=fact.turn or turn,
            tokens=usage.counted(fact.tokens),
        )
        for fact in given
    ]

    def record(tx: Transaction) -> None:
        for fact in facts:  # one that is given again is corrected, and no goal pays for it twice
            same = usage.Selection(writer.codec, writer.state.log, fact.key)
            metering.record(tx, writer, [fact], None if goal_id and usage.facts(tx, same) else goal_id)

    return record


def _tools(writer: Writer, results: list[ToolResult], lost: list[ToolCall]) -> list[Step]:
    """Only a call that this writer saw start is known to have run."""
    if not writer.underway.calls:
        return []
    calls, meter = writer.conversation().calls, writer.meter
    ran = [one for one in results if one.call_key in writer.underway.calls and one.call_key in calls]
    lost = [call for call in lost if call.key in writer.underway.calls]
    return [
        *(meter.tools_end(writer, [calls[r.call_key]], "failed" if r.is_error else "completed") for r in ran),
        *([meter.tools_end(writer, lost, "interrupted")] if lost else []),
    ]
