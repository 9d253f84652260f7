"""Carries on a stored turn with no `RunState`: the Runner is shown the stored reply as if it were new."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import agents
from agents import Agent, Handoff, ModelResponse, RunConfig, RunHooks, Runner, RunResult, RunState
from openai.types.responses import Response, ResponseCompletedEvent

from turnkeep import InvalidState, ToolCall
from turnkeep.aio import off_loop
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.openai_agents import _items, _private
from turnkeep.integrations.openai_agents._hooks import ToolHooks
from turnkeep.integrations.openai_agents._items import FORMAT, Item
from turnkeep.integrations.openai_agents._journal import PAUSED, Journal, final_reply
from turnkeep.integrations.openai_agents._usage import Billing

Options = dict[str, Any]
# A run that is yet to start: the Runner's agent, input and other arguments.
Plan = tuple[Agent[Any], Any, Options]


def agent_named(first: Agent[Any], name: str | None) -> Agent[Any]:
    """`first`, if no agent that it can hand over to has the name."""
    found = [first]
    for agent in found:
        if agent.name == name:
            return agent
        targets = (_private.target_of(one) if isinstance(one, Handoff) else one for one in agent.handoffs)
        found += [one for one in targets if one and not any(one is known for known in found)]
    return first


class _AskedAgain(Exception):
    pass


class _Replay(agents.Model):
    def __init__(self, output: list[Item]) -> None:
        self._outputs = [output]

    async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
        if not self._outputs:
            raise _AskedAgain
        return ModelResponse(self._outputs.pop(), agents.Usage(), None)

    async def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[ResponseCompletedEvent]:
        response = Response.model_construct(
            id="stored", output=(await self.get_response()).output, usage=None
        )
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response)


def _replaying(agent: Agent[Any], history: list[Item], output: list[Item], options: Options) -> Plan:
    config = replace(
        run_config_in(options),
        model=_Replay(output),
        input_guardrails=None,
        call_model_input_filter=None,
        session_input_callback=None,
    )
    options = {"context": options.get("context"), "run_config": config}
    return agent.clone(input_guardrails=[]), history, options


def run_config_in(options: Options) -> RunConfig:
    config = options.get("run_config") or {}
    return config if isinstance(config, RunConfig) else RunConfig(**config)


class _Outputs:
    """The session of a run that only carries out stored calls."""

    session_settings = None

    def __init__(self, journal: Journal, wanted: set[str]) -> None:
        self.session_id, self._journal, self._wanted = journal.session_id, journal, wanted

    async def get_items(self, limit: int | None = None) -> list[Item]:
        return []

    async def add_items(self, items: list[Item]) -> None:
        if outputs := [item for item in items if _items.answered([item]) & self._wanted]:
            await off_loop(lambda: self._journal.save(outputs))

    async def pop_item(self) -> None:
        return None

    async def clear_session(self) -> None:
        return None


class Resuming:
    def __init__(self, journal: Journal, billing: Billing, hooks: RunHooks[Any]) -> None:
        self._journal, self._recorder = journal, journal.recorder
        self._hooks = ToolHooks(journal, billing, hooks)

    async def open_calls(self) -> list[ToolCall]:
        calls = await off_loop(lambda: self._recorder.session.open_calls)
        return [call for call in calls if call.status in ("pending", "waiting")]

    async def stored_answer(self, agent: Agent[Any], options: Options) -> Plan:
        """A run that gives the answer which the conversation ends in. It stores nothing."""
        reply = await off_loop(lambda: final_reply(self._recorder) or turn_in(self._recorder.log)[-1:])
        text = next((message.text for message in reversed(reply) if message.text), "")
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {
            "type": "message",
            "id": "stored",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
        return _replaying(agent, await off_loop(self._journal.history), [item], options)

    async def stored_calls(self, agent: Agent[Any], calls: list[ToolCall], options: Options) -> Plan:
        """A run whose model asks for these calls again. They go through the SDK's own checks."""
        ids = {call.id for call in calls}
        items = await off_loop(lambda: self._recorder.log.items(FORMAT))
        asked = {id: index for index, item in enumerate(items) for id in _items.unanswered([item]) & ids}
        history = [item for index, item in enumerate(items) if index not in asked.values()]
        agent, history, options = _replaying(agent, history, [items[at] for at in asked.values()], options)
        return agent, history, options | {"hooks": self._hooks, "session": _Outputs(self._journal, ids)}

    async def run_calls(self, agent: Agent[Any], options: Options) -> RunResult | None:
        """Run the calls that are approved or were never started. Returns a result if they end the run."""
        if not (calls := [call for call in await self.open_calls() if call.status == "pending"]):
            return None
        if any(call.id in (self._journal.paused or {}).get("calls", ()) for call in calls):
            raise InvalidState(
                "a subagent paused for this approval, and only its RunState can carry it on; approve it"
                " there and give that to the Runner, or run the agent with turn(), which keeps the state"
            )
        agent, history, options = await self.stored_calls(agent, calls, options)
        result = None
        self._journal.end_round()
        with suppress(_AskedAgain):
            paused = await Runner.run(agent, history, **options)
            state = await self.decided(paused.to_state()) if paused.interruptions else None
            result = await Runner.run(agent, state, **options) if state else paused
        self._journal.end_round()
        if result and result.interruptions:
            held = [one.call_id or "" for one in result.interruptions]
            await off_loop(lambda: self._recorder.hold(held))
        return result

    async def outputs_of_approved(self, agent: Agent[Any], context: Any) -> dict[str, Item]:
        """For a Runner that was called directly, and has read the history by now."""
        calls = await self.open_calls()
        if not any(call.approved for call in calls):
            return {}
        await self.run_calls(agent_named(agent, self._journal.agent_name_at_start), {"context": context})
        items, ids = await off_loop(lambda: self._recorder.log.items(FORMAT)), {call.id for call in calls}
        return {id: item for item in items for id in _items.answered([item]) & ids}

    async def decided(self, state: RunState[Any, Any]) -> RunState[Any, Any]:
        """`state`, with the decisions that the store has. That on a subagent's call covers what it asks."""
        outer = (self._journal.paused or {}).get("calls", [])

        def apply() -> None:
            for asked in state.get_interruptions():
                ids = [asked.call_id] if asked.call_id and self._recorder.call(asked.call_id) else outer
                if answers := [found for id in ids if (found := self._recorder.result(id))]:
                    state.reject(asked, rejection_message=answers[0].text)
                elif ids and all(self._recorder.decision(id) for id in ids):
                    state.approve(asked)

        await off_loop(apply)
        return state

    async def keep_state(self, result: Any) -> None:
        """Only the SDK's state holds a subagent's run, so it is kept while one waits for an approval."""
        paused = self._journal.paused
        if paused and result.interruptions:
            paused = {**paused, "state": result.to_state().to_json(context_serializer=lambda _: {})}
            await off_loop(lambda: self._recorder.write(entries={PAUSED: paused}))
        elif paused:
            await off_loop(lambda: self._recorder.write(entries={PAUSED: None}))

    async def kept_state(self, first: Agent[Any], options: Options) -> RunState[Any, Any] | None:
        paused = self._journal.paused or {}
        if "state" not in paused or not any(call.id in paused["calls"] for call in await self.open_calls()):
            return None
        restored = await RunState.from_json(first, paused["state"], context_override=options.get("context"))
        state = await self.decided(restored)

        def start_approved() -> None:
            for id in paused["calls"]:  # no hook tells that it goes on
                if self._recorder.decision(id) is True:
                    self._journal.start(id, None, is_subagent=True)

        await off_loop(start_approved)
        return state
