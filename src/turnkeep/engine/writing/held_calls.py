"""Moving on past a held call voids it. That is allowed, but seldom meant."""

from collections.abc import Sequence

from turnkeep.engine.view import View
from turnkeep.history.turns import opens_round
from turnkeep.model.entries import Entry, Sent
from turnkeep.model.messages import ToolCall


def in_the_way(view: View, entries: Sequence[Entry]) -> list[ToolCall]:
    """Those that `entries` may move on past."""
    may_hold = view.last_round().open_calls if view.is_loaded else view.state.status == "waiting"
    if not (may_hold and any(type(entry) is Sent or opens_round(entry) for entry in entries)):
        return []
    return [call for call in view.conversation().open_calls.values() if call.status == "waiting"]


def warn_of_skipped(id: str, calls: Sequence[ToolCall]) -> None:
    import logging

    for call in calls:
        if call.status == "skipped":
            logging.getLogger("turnkeep").warning(
                "session %r moved on past the held call %s to %r, which can no longer be approved;"
                " loop on `session.status` to wait for the decision",
                *(id, call.key, call.name),
            )
