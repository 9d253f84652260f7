"""Finds a tool call by its key, wherever in the log it lies."""

from typing import NamedTuple

from turnkeep.engine.view import View
from turnkeep.model.entries import Entry, number_of
from turnkeep.model.errors import InvalidInput, NotFound
from turnkeep.model.messages import Message, ToolCall, ToolResult
from turnkeep.storage.log.reading import Run


class Located(NamedTuple):
    call: ToolCall
    result: ToolResult | None
    is_open: bool
    in_context: bool
    # Where the call's branch ends, if that is not the active one.
    other_tip: int | None = None
    is_late: bool = False


def key_of(call: ToolCall | str) -> str:
    if not isinstance(call, ToolCall | str):
        raise InvalidInput(f"give a ToolCall from open_calls, or its key, not a {type(call).__name__}")
    return call if isinstance(call, str) else call.key


def needs_reply(view: View) -> bool:
    return view.conversation().needs_reply and not view.state.stopping


def open_calls(view: View) -> list[ToolCall]:
    found = [*view.conversation().open_calls.values(), *unsettled(view)]
    if view.state.stopping:  # as it will be once the stop is in the log
        return [call for call in found if call.status not in ("pending", "waiting")]
    return found


def unsettled(view: View) -> list[ToolCall]:
    """The calls that the reply under way would open, were it stored as it is."""
    reply = view.unfinished_reply()
    return list(view.fold([Run(view.state.head + 1, [reply])]).open_calls.values()) if reply else []


def locate(view: View, key: str) -> Located:
    view.sync()
    if view.is_loaded and (held := view.conversation().calls.get(key)) and held.status == "waiting":
        view.look()  # it may have been decided
    conversation = view.conversation()
    if call := conversation.calls.get(key):
        is_open = key in conversation.open_calls
        return Located(call, conversation.results.get(key), is_open, True, None, conversation.is_late(key))

    number = number_of(key)
    if 0 < number <= view.state.head:
        active = view.is_active(number)
        # A popped call is on no branch, but its result is still kept.
        tip = None if active else view.tree().tip_after(number) or number
        spans = view.branch(number) if tip is None else view.log.branch(tip, number)
        conversation = view.fold(view.entries_until(spans, lambda entry: _answers(entry, key)))
        view.mark_abandoned(conversation)
        if call := conversation.calls.get(key):
            return Located(call, conversation.results.get(key), False, False, tip, conversation.is_late(key))
    raise NotFound(
        f"session {view.id!r} has no call with the key {key!r:.80}; use `call.key`, not the provider's id",
        code="call_not_found",
    )


def _answers(entry: Entry, key: str) -> bool:
    return isinstance(entry, Message) and any(
        isinstance(part, ToolResult) and part.call_key == key for part in entry.parts
    )
