"""One run's writes. Entries saved on the way give way at the end to those of the framework's own `save`."""

import threading
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    RunUsage,
)
from pydantic_ai import messages as ai
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_core import PydanticSerializationError

from turnkeep import Store
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.pydantic_ai._continuing import beyond, continued, marks
from turnkeep.integrations.pydantic_ai._conversation import RUNNING, Stored, deferred_ids, next_record
from turnkeep.integrations.pydantic_ai._messages import dump, neutral
from turnkeep.integrations.pydantic_ai._usage import Billing

# The calls whose tool has run as far as to defer itself, which it must not do again.
_DEFERRED = "deferred"


class Journal:
    def __init__(
        self,
        recorder: Recorder,
        store: Store,
        scope: str | None,
        ctx: RunContext[Any],
        above: "Journal | None",
    ) -> None:
        self.recorder, self.store, self._scope = recorder, store, scope
        self._lock = threading.Lock()
        id, stored = recorder.session.id, Stored(recorder.log, recorder)
        if stored.catch_up():
            stored = Stored(recorder.log, recorder)
        record = stored.record
        if record and scope not in (None, record.scope):
            raise ConversationConflict(id)
        self.stored_answer: ai.ModelResponse | None = None
        self._known: set[object] = set()
        self._before = self._carried_on(stored, record, ctx) if record and record.head_id else record
        self._record = self._before or ConversationRecord(conversation_id=id, head_id=None, scope=scope)
        self._provisional: list[str] = []
        self.billing: Billing = Billing(recorder, ctx.usage, above.billing if above else None)
        self._was_held = {call.id for call in recorder.session.open_calls if call.status == "waiting"}

    def _carried_on(
        self, stored: Stored, record: ConversationRecord, ctx: RunContext[Any]
    ) -> ConversationRecord:
        """The record, with its head where the run goes on from. The run's history is put right in place."""
        assert record.head_id
        given, session = ctx.messages, self.recorder.session
        if self.recorder.is_retry or (ctx.prompt is None and (not given or session.lent)):
            if not given and not ctx.usage.requests:
                ctx.usage.incr(record.usage)
            given[:] = [entry.message for entry in stored.history(record.head_id)]
            while not session.needs_reply and given and self.stored_answer is None:
                last = given.pop()
                self.stored_answer = last if isinstance(last, ai.ModelResponse) else None
        [head] = stored.history(record.head_id, 1)
        self._known = set(marks(head.message))
        if self.stored_answer or any(not self._known.isdisjoint(marks(one)) for one in reversed(given)):
            new = beyond(given, self._known)
            self._known.update(mark for one in given[: len(given) - len(new)] for mark in marks(one))
            return record
        history = stored.history(record.head_id)
        kept = history[: continued(session.id, history, given)]
        self._known = {mark for entry in kept for mark in marks(entry.message)}
        is_left = any(isinstance(entry.message, ai.ModelResponse) for entry in history[len(kept) :])
        branches = [*record.branches, record.head_id] if is_left else record.branches
        return replace(record, head_id=kept[-1].id if kept else None, branches=branches)

    def request_begins(self, messages: list[ai.ModelMessage], usage: RunUsage) -> None:
        self._keep(messages, usage)
        self.recorder.request_begins()

    def _keep(
        self, messages: list[ai.ModelMessage], usage: RunUsage, calls: dict[str, str] | None = None
    ) -> None:
        """Save those of the run's messages that are new."""
        with self._lock:
            entries, head_id = [], self._record.head_id
            for message in beyond(messages, self._known):
                entries.append(ConversationEntry(parent_id=head_id, message=message))
                head_id = entries[-1].id
            if not entries:
                return
            record = replace(
                next_record(self._record, head_id), usage=copy(usage), deferred_tool_requests=None
            )
            Stored(self.recorder.log, self.recorder).write(record, entries, "pending", calls, running=True)
            self._record = record
            self._provisional += [entry.id for entry in entries]
            self._known.update(mark for entry in entries for mark in marks(entry.message))

    def start(self, messages: list[ai.ModelMessage], ctx: RunContext[Any], id: str) -> bool:
        """False for a call that the model did not make, such as one tool's call to another."""
        if self.stored_answer:
            raise ApprovalRequired  # an answer that is given again runs no tool
        self.recorder.check()
        reply = next((one for one in reversed(messages) if isinstance(one, ai.ModelResponse)), None)
        asked = reply.tool_calls if reply else []
        tools = ctx.tools if len(asked) > 1 else {}
        held = (one for one in asked if (tool := tools.get(one.tool_name)) and tool.defer)
        self._keep(messages, ctx.usage, {one.tool_call_id: "waiting" for one in held} | {id: "running"})
        with self._lock:
            call = next((call for call in self.recorder.session.open_calls if call.id == id), None)
            if call is None:
                return False
            if not ctx.tool_call_approved and (call.approved or id in self._was_held):
                is_external = self.recorder.log.get(_DEFERRED).get(_DEFERRED, {}).get(call.key)
                raise CallDeferred if is_external else ApprovalRequired
            if not self._provisional:
                self.recorder.write(entries={RUNNING: True})
            # An unknown call gets here only if the caller kept it unanswered on purpose.
            return self.recorder.start(id, rerun=True)

    def hold(self, id: str, deferral: Exception) -> None:
        with self._lock:
            calls = {call.key: call for call in self.recorder.session.open_calls}
            known = self.recorder.log.get(_DEFERRED).get(_DEFERRED, {})
            own = {key: isinstance(deferral, CallDeferred) for key, call in calls.items() if call.id == id}
            self.recorder.hold(
                [id], entries={_DEFERRED: {k: v for k, v in known.items() if k in calls} | own}
            )

    def decisions(self, requests: DeferredToolRequests) -> DeferredToolResults | None:
        """Only approvals: a denial or an outside result is in the history already."""
        ids = [call.tool_call_id for call in requests.approvals]
        approved = [id for id in ids if self.recorder.decision(id) is True]
        return DeferredToolResults(approvals=dict.fromkeys(approved, True)) if approved else None

    def finish(self, call_id: str, part: ai.ToolReturnPart) -> None:
        part = replace(part, tool_call_id=call_id)
        try:
            request = dump(ai.ModelRequest(parts=[part]))
        except PydanticSerializationError:  # the effect has happened, so no output is refused
            request = dump(ai.ModelRequest(parts=[replace(part, content=str(part.content))]))
        with self._lock:
            self.recorder.write(neutral(request, "unknown"))

    async def save_result(self, result: AgentRunResult[Any]) -> None:
        """Let the framework work out the entries, as if nothing had been saved since the run began."""
        if self.stored_answer:
            return
        if not isinstance(result.output, DeferredToolRequests):
            await off_loop(lambda: self._answer_last_calls(result.all_messages()))
            self.recorder.end_turn()
        # The lease and the check at the start have done the work of the revision.
        before = self._before and replace(self._before, revision=result.conversation.revision)  # type: ignore[arg-type]
        planner = _Planner(before, lambda: Stored(self.recorder.log), self._write)
        await planner.save(result, scope=self._scope)

    def _answer_last_calls(self, messages: list[ai.ModelMessage]) -> None:
        """`run_stream` answers the output tool in a list of its own, which no capability is shown."""
        last = messages[-1] if messages else None
        if not isinstance(last, ai.ModelResponse) or not last.tool_calls or last.state != "complete":
            return
        parts = []
        for call in last.tool_calls:
            result = self.recorder.result(call.tool_call_id)
            output = result.output if result else "Final result processed."
            parts.append(ai.ToolReturnPart(call.tool_name, output, call.tool_call_id))
        messages.append(ai.ModelRequest(parts, run_id=last.run_id, conversation_id=last.conversation_id))

    def _write(self, record: ConversationRecord, entries: Sequence[ConversationEntry]) -> None:
        with self._lock:
            stored = Stored(self.recorder.log, self.recorder)
            stored.write(
                record, entries, "unknown", _waiting(deferred_ids(record)), dropping=self._provisional
            )


def _waiting(ids: Collection[str]) -> dict[str, str]:
    return dict.fromkeys(ids, "waiting")


class _Planner(InMemoryConversationStore):
    """Shows `save` one record and its history, and hands on what it would write."""

    def __init__(self, record: ConversationRecord | None, stored: Callable[[], Stored], write: Any) -> None:
        super().__init__()
        self._record, self._stored, self._write = record, stored, write

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return self._record

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        return [] if head_id is None else await off_loop(lambda: self._stored().history(head_id, limit))

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        await off_loop(lambda: self._write(record, new_entries))
