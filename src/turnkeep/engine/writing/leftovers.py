"""Finds what a dead writer, or a failed write, left unfinished."""

from typing import NamedTuple, cast

from turnkeep.engine.metering import Meter, Step
from turnkeep.engine.view import View
from turnkeep.history.conversation import Conversation
from turnkeep.model.entries import CallUpdate, Entry, now_ms
from turnkeep.model.messages import Message
from turnkeep.model.sizes import in_fragments
from turnkeep.storage.log import streams


class Leftovers(NamedTuple):
    """The commit that writes it down."""

    entries: list[Entry]
    measured: list[Step | None]
    nonce: str  # that the reply began with, so that it keeps its id


def find(view: View, conversation: Conversation, meter: Meter) -> Leftovers | None:
    """`conversation` is as the log has it, with its calls still running."""
    state, abandoned = view.state, view.mark_abandoned(conversation)
    entries: list[Entry] = [CallUpdate(call.key, "unknown", now_ms()) for call in abandoned]
    reply, nonce = None, ""
    if state.streaming:
        draft, damaged_rows = streams.load(view.db, view.codec, state.log)
        nonce = draft.nonce
        if (reply := draft.message()).parts:
            if damaged_rows:
                reply.metadata = {"damaged_deltas": damaged_rows}
            entries += in_fragments(reply)
            reply = cast(Message, entries[-1])
    request = meter.request_recovered(view, reply)
    if entries or request or state.streaming or state.stopping or state.status != conversation.status:
        return Leftovers(entries, [request, meter.tools_end(view, abandoned, "interrupted")], nonce)
    return None
