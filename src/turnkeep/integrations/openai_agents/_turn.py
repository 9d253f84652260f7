"""One whole turn under the lease: a new one, or the stored one from wherever it stands."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, cast

from agents import (
    Agent,
    RunHooks,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    SessionSettings,
    StreamEvent,
)

from turnkeep import InvalidInput
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.openai_agents._hooks import JournalHooks
from turnkeep.integrations.openai_agents._journal import Journal
from turnkeep.integrations.openai_agents._resuming import Options, Plan, Resuming, agent_named, run_config_in
from turnkeep.integrations.openai_agents._usage import Billing

_IS_REASONING = {
    "response.output_text.delta": False,
    "response.refusal.delta": False,
    "response.reasoning_summary_text.delta": True,
    "response.reasoning_text.delta": True,
}


class Turn:
    def __init__(self, recorder: Recorder, settings: SessionSettings | None, options: Options) -> None:
        self._recorder, self._options = recorder, options
        self._inner = options.get("hooks") or RunHooks()
        self.journal = Journal(recorder, settings)
        model = run_config_in(options).model if "run_config" in options else None
        self.billing = Billing(recorder, model, (self.journal.paused or {}).get("usage", ()))
        self.journal.usage_so_far = self.billing.total
        self._resuming = Resuming(self.journal, self.billing, self._inner)
        self._needs_reply = recorder.session.needs_reply
        self._has_approvals = any(call.approved for call in recorder.session.open_calls)

    def hooks_for_a_runner(self) -> RunHooks[Any]:
        settle = self._resuming.outputs_of_approved if self._has_approvals else None
        return JournalHooks(self.journal, self.billing, self._inner, settle)

    async def _plan(self, first: Agent[Any], input: Any) -> Plan:
        resuming, journal, recorder = self._resuming, self.journal, self._recorder
        hooks = JournalHooks(journal, self.billing, self._inner)
        options = self._options | {"session": journal, "hooks": hooks}
        last = agent_named(first, journal.agent_name_at_start)
        if isinstance(input, RunState):
            return first, await resuming.decided(input), options
        if input and not recorder.is_retry:
            return last if self._needs_reply else first, input, options
        await off_loop(recorder.check)
        if not (turn := await off_loop(lambda: turn_in(recorder.log))):
            raise InvalidInput(f"session {journal.session_id!r} has no turn to go on with; give an input")
        if state := await resuming.kept_state(first, options):
            return first, state, options
        if len(turn) == 1 and self._needs_reply:  # a prompt that the plain API or a worker has added
            return first, [], options
        result = await resuming.run_calls(last, options)
        if waiting := await resuming.open_calls():
            return await resuming.stored_calls(last, waiting, options)
        if result:  # the agent takes a tool's output as its own
            recorder.end_turn()
        return (
            await resuming.stored_answer(last, options)
            if result or not self._needs_reply
            else (last, [], options)
        )

    async def run(self, first: Agent[Any], input: Any) -> RunResult:
        agent, input, options = await self._plan(first, input)
        result = await Runner.run(agent, input, **options)
        await self._resuming.keep_state(result)
        return result

    async def start_stream(self, first: Agent[Any], input: Any) -> RunResultStreaming:
        agent, input, options = await self._plan(first, input)
        result = Runner.run_streamed(agent, input, **options)
        self._events, self._cancel, self._replies = result.stream_events, result.cancel, 0
        result.stream_events = self._heard  # type: ignore[method-assign]
        return result

    async def _heard(self) -> AsyncIterator[StreamEvent]:
        async with aclosing(cast(Any, self._events())) as events:
            async for event in events:
                if event.type == "raw_response_event":
                    if event.data.type in _IS_REASONING:
                        await self._hear(event.data.delta, _IS_REASONING[event.data.type])
                    self._replies += event.data.type == "response.completed"
                yield event

    async def _hear(self, text: str, reasoning: bool) -> None:
        try:
            await off_loop(lambda: self.journal.hear(self._replies, text, reasoning))
        except BaseException:
            self._cancel()  # or closing the events would wait for the reply to end
            raise

    async def end_stream(self, result: RunResultStreaming, *, failed: bool) -> None:
        """The run must be over before the lease goes. What the caller left unread is read here."""
        if failed:
            result.cancel()
            with suppress(Exception):  # the caller's own error is the one to raise
                async for _ in self._events():
                    pass
            return
        if not result.is_complete:
            try:
                async for _ in self._heard():
                    pass
            except BaseException:
                await self.end_stream(result, failed=True)
                raise
        await self._resuming.keep_state(result)
