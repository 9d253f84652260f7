"""Decides a held call with no lease. The decision is an append, so the log's order says which came first."""

from contextlib import suppress
from typing import cast

from turnkeep.engine import content
from turnkeep.engine.calls import Located, locate
from turnkeep.engine.journal import is_stored_as
from turnkeep.engine.turns import check_not_deleted, checked_name
from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.engine.writing.fence import Bystander
from turnkeep.model.entries import CallUpdate, Entry, now_ms
from turnkeep.model.errors import InvalidState
from turnkeep.model.messages import Decision, Message, ToolCall, ToolResult, Verdict
from turnkeep.storage.database import Conflict


def decide(
    view: View, key: str, verdict: Verdict, by: str | None, output: object = None, is_error: bool = False
) -> ToolCall:
    """Returns the call as it then stands. Unless it is approved, `output` becomes its result."""
    decision = Decision(verdict, checked_name(by), now_ms())
    writer = Writer(view.scope, view.id, view.state, Bystander())
    while True:
        writer.refresh()
        check_not_deleted(writer)
        found = locate(writer, key)
        result = None if verdict == "approved" else content.result_of(found.call, output, is_error)
        if found.call.decision is not None:
            _check_same(writer, found, verdict, result)
            with suppress(Conflict):
                writer.confirm()
                return found.call
            continue
        _check_held(writer, found)
        entries: list[Entry] = [CallUpdate(key, "pending", decision.time_ms, decision)]
        measured = None
        if result is not None:
            entries.append(Message("tool", [result]))
        if verdict == "finished":
            measured = writer.meter.tools_end(writer, [found.call], "failed" if is_error else "completed")
        with suppress(Conflict):
            writer.commit("decide", entries, measured)
            return found.call


def _check_same(writer: Writer, found: Located, verdict: Verdict, result: ToolResult | None) -> None:
    earlier = cast(Decision, found.call.decision)
    is_same = earlier.verdict == verdict
    if is_same and verdict == "finished" and result and found.result:
        is_same = is_stored_as(writer, result, found.result)
    if not is_same:
        by = f" by {earlier.by}" if earlier.by else ""
        raise InvalidState(
            f"call {found.call.key} has been {earlier.verdict}{by}, and the first decision stands",
            code="call_decided",
        )


def _check_held(writer: Writer, found: Located) -> None:
    call = found.call
    if writer.state.archived_at:
        raise InvalidState(f"session {writer.id!r} is archived; restore it first", code="session_archived")
    if writer.state.stopping:
        why = "its turn has been stopped"
    elif not found.is_open and call.status != "finished":
        why = "the conversation has moved on"
    elif call.status != "waiting":
        why = f"it is {call.status}"
    else:
        return
    raise InvalidState(
        f"call {call.key} waits for no decision: {why}; store.waiting_calls() lists those that do",
        code="call_not_held",
    )
