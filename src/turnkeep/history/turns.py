"""Works out a turn's status from the end of a log alone, or before some entries are added to it."""

from collections.abc import Iterable, Sequence
from typing import cast

from msgspec.structs import replace

from turnkeep.history.conversation import Conversation
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Jump, Note, Sent
from turnkeep.model.messages import Message, ToolCall, ToolResult, is_cut
from turnkeep.model.turn import TURN_NOTE, TurnStatus


def opens_round(entry: Entry) -> bool:
    """Whether the status from this entry on does not depend on what came before."""
    if type(entry) is Message:
        if entry.audience == "display":
            return False
        return (
            not entry.fragment if entry.role == "assistant" else entry.role == "user" and not entry.synthetic
        )
    return type(entry) is Boundary and not entry.keep_from


def bears_on_status(entry: Entry) -> bool:
    return type(entry) is not Note or entry.name == TURN_NOTE


def status_after(before: Conversation | None, entries: Sequence[Entry]) -> TurnStatus:
    """Changes neither argument. With no conversation, the first entry must open a round."""
    if len(entries) == 1 and type(entry := entries[0]) is Message and _makes_work(before, entry):
        return "unfinished"
    if before is None and len(entries) == 1 and _is_plain_answer(entries[0]):
        return "idle"
    if before is not None and _has_other_work(before, entries):
        return "unfinished"
    return _folded_status(before, entries)


def _folded_status(before: Conversation | None, entries: Sequence[Entry]) -> TurnStatus:
    probe = Conversation()
    if before is not None:
        probe.messages = [*filter(None, [before.last_spoken()]), *before.messages[-1:]]
        probe.boundary, probe.ending, probe.open_calls = (
            before.boundary,
            before.ending,
            before.open_calls.copy(),
        )
        probe.ongoing = before.ongoing.copy()
        named = calls_named(entries)
        may_settle = "" in named or not all(map(_is_about_a_call, entries))
        for key in list(probe.open_calls) if may_settle else named & probe.open_calls.keys():
            probe.open_calls[key] = replace(probe.open_calls[key])
    probe.apply(1, map(_with_own_calls, entries))
    return probe.status


def _makes_work(before: Conversation | None, message: Message) -> bool:
    """The commonest appends, told with no fold: a prompt, a reply that calls, and a round's last result."""
    if message.halted or message.audience == "display" or not message.parts:
        return False
    part = message.parts[-1]
    if before is None:
        is_call = type(part) is ToolCall and part.complete and part.status == "pending"
        return message.role == "user" or is_call
    is_final = message.role == "tool" and type(part) is ToolResult and not part.interim
    return is_final and not before.ending and before.open_calls.keys() <= {cast(ToolResult, part).call_key}


def _is_plain_answer(entry: Entry) -> bool:
    if type(entry) is not Message or entry.role != "assistant" or not opens_round(entry):
        return False
    return not (entry.paused or is_cut(entry) or ToolCall in map(type, entry.parts))


def _has_other_work(before: Conversation, entries: Sequence[Entry]) -> bool:
    """Spares each step of a wide round a copy of all its calls."""
    if before.ending or len(before.open_calls) < 2 or not all(map(_is_about_a_call, entries)):
        return False
    named = calls_named(entries)
    others = (call for call in reversed(before.open_calls.values()) if call.key not in named)
    return "" not in named and any(
        call.status in ("pending", "running") and not before.is_under_way(call) for call in others
    )


def calls_named(entries: Iterable[Entry]) -> set[str]:
    """The keys of the calls that these entries answer or update. An empty one stands for all."""
    keys = set()
    for entry in entries:
        if type(entry) is CallUpdate:
            keys.add(entry.key)
        elif type(entry) is Message:
            keys.update(part.call_key for part in entry.parts if type(part) is ToolResult and part.call_key)
    return keys


def carries_turn_on(entries: Iterable[Entry]) -> bool:
    """Whether these entries are more work on the turn under way, which a stop forbids."""
    for entry in entries:
        if type(entry) is Sent or (type(entry) is CallUpdate and entry.status in ("running", "waiting")):
            return True
        if type(entry) is Message and entry.role == "assistant" and entry.audience != "display":
            return True
        if type(entry) is Jump or opens_round(entry):
            return False
    return False


def _is_about_a_call(entry: Entry) -> bool:
    return type(entry) is CallUpdate or (type(entry) is Message and entry.role == "tool")


def _with_own_calls(entry: Entry) -> Entry:
    if type(entry) is not Message or entry.role != "assistant":
        return entry
    return replace(entry, parts=[replace(part) if type(part) is ToolCall else part for part in entry.parts])
