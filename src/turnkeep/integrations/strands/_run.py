"""One run of an agent under the lease: where it goes on from, its requests, tools and interrupts."""

import threading
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from strands import Agent
from strands.middleware import ExecuteToolContext, InvokeModelContext, ModelStopReason, ToolResultEvent

from turnkeep import Message, Text, ToolCall, ToolResult, Usage, missing_result
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._interrupts import Interrupts, is_question
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.strands._history import History
from turnkeep.integrations.strands._messages import calls_in, neutral, tokens_of, tool_result

Answer = Callable[[list[ToolCall]], Any]
Events = AsyncGenerator[Any, None]

_PROVIDERS = {"bedrock": "aws", "gemini": "google", "openai_responses": "openai"}


def named(model: Any) -> dict[str, Any]:
    config, module = model.get_config(), type(model).__module__
    name = config.get("model_id") if isinstance(config, dict) else None
    provider = module.rpartition(".")[2] if module.startswith("strands.models.") else ""
    return {"model": str(name or ""), "provider": _PROVIDERS.get(provider, provider)}


class AgentRun:
    def __init__(self, recorder: Recorder, agent: Agent, history: History) -> None:
        self.recorder, self._agent, self._history = recorder, agent, history
        self._interrupts = Interrupts(recorder)
        self._started: set[str] = set()
        self._asked: dict[str, list[str]] = {}
        self._lock = threading.Lock()
        self.stored_answer: str | None = None

    def prompt(self, given: Any, answer: Answer | None) -> Any:
        """What to give the agent. Brings its messages up to date, unless it is to go on from an interrupt."""
        recorder, history, messages = self.recorder, self._history, self._agent.messages
        given = None if recorder.is_retry else given
        if isinstance(given, list) and any("interruptResponse" in one for one in given):
            return given
        unseen, state = history.unseen(), history.interrupts()
        is_paused = state["activated"] and (
            "pending_tool_execution" not in state or bool(messages and calls_in(messages[-1]))
        )
        if is_paused and given is None and all(message.role == "tool" for message in unseen):
            answers = {
                id: one for id, one in self._interrupts.answers(answer).items() if id in state["interrupts"]
            }
            return [
                {"interruptResponse": {"interruptId": id, "response": one}} for id, one in answers.items()
            ]
        if state["activated"]:
            history.reset_interrupts({})
        held = [call for call in recorder.session.open_calls if call.status == "waiting" or call.approved]
        if held and given is None and not any(map(is_question, held)):
            # The run was cut before it could pause, so the agent goes through the round's calls again.
            history.reset_interrupts(self._interrupts.answers(answer))
            return None
        history.take_in(history.unseen(moving_on=True) if held else unseen)
        if recorder.is_retry and not recorder.session.needs_reply:
            self.stored_answer = turn_in(recorder.log)[-1].text or "."
        return given

    async def model(self, context: InvokeModelContext, next_fn: Callable[..., Events]) -> Events:
        recorder = self.recorder
        await off_loop(recorder.request_begins)
        try:
            async for event in next_fn(context):
                await self._hear(recorder, event)
                if isinstance(event, ModelStopReason):
                    recorder.request_ends(tokens_of(event["stop"][2]), **named(context.model))
                yield event
        except Exception:
            recorder.request_ends(Usage(), **named(context.model), failed=True)
            raise

    @staticmethod
    async def _hear(recorder: Recorder, event: Any) -> None:
        if isinstance(text := event.get("data") or event.get("reasoningText"), str):
            await off_loop(partial(recorder.stream, text, reasoning="reasoningText" in event))

    async def tool(self, context: ExecuteToolContext, next_fn: Callable[..., Events]) -> Events:
        id = context.tool_use["toolUseId"]
        if stored := await off_loop(partial(self._claim, id)):
            yield ToolResultEvent(tool_result(stored))
            return
        subagent, child = getattr(context.tool, "agent", None), None
        if isinstance(subagent, Agent):
            child = await off_loop(partial(self._subagent, id, context.tool_use["input"]))
        async for event in next_fn(context):
            if "tool_interrupt_event" in event:
                self._started.discard(id)
                asked = [one.id for one in event["tool_interrupt_event"]["interrupts"]]
                await off_loop(partial(self._hold, id, asked))
            elif child and isinstance(inner := event.get("tool_stream_event", {}).get("data"), dict):
                await self._hear(child, inner)
                if isinstance(inner.get("message"), dict):
                    await off_loop(partial(self._file, child, subagent, inner["message"]))
            elif child and isinstance(event, ToolResultEvent):
                child.end_turn()
                await off_loop(child.close)
            yield event

    def _claim(self, id: str) -> ToolResult | None:
        """Start the call, or return what stands for its output. A hook may have a tool tried again."""
        if id in self._started:
            return None
        if result := self.recorder.result(id):
            return result
        if (call := self.recorder.call(id)) and call.status == "unknown":
            return ToolResult(id, missing_result(call), is_error=True)
        if self.recorder.start(id):
            self._started.add(id)
        return None

    def _subagent(self, id: str, input: Any) -> Recorder:
        call = self.recorder.call(id)
        child = self.recorder.child(call.key if call else id)
        if not child.log.context():
            child.write(
                [Message("user", [Text(str(input.get("input", "") if isinstance(input, dict) else input))])]
            )
        return child

    @staticmethod
    def _file(child: Recorder, agent: Any, message: Any) -> None:
        if usage := message.get("metadata", {}).get("usage"):
            child.request_ends(tokens_of(usage), **named(agent.model))
        child.write(neutral(message))

    def hold_if_interrupted(self, id: str) -> None:
        """At once, as the other tools of the round may take long."""
        asked = self._history.interrupts()["interrupts"]
        if own := [key for key, one in asked.items() if f":{id}:" in key and one["response"] is None]:
            self._hold(id, own)

    def _hold(self, id: str, interrupts: list[str]) -> None:
        with self._lock:
            self._asked |= {one: [id] for one in interrupts}
            self._interrupts.pause(self._asked)

    def finish(self, result: Any) -> Any:
        """Store a result. Returns the one that stands, if the call had one before its tool could start."""
        id = result["toolUseId"]
        stored = self.recorder.result(id)
        if stored and id not in self._started:
            return tool_result(stored)
        self._started.discard(id)
        calls = self.recorder.session.open_calls
        # The last result of a round is stored with the round, which follows at once.
        if len(calls) > 1 and any(call.id == id for call in calls):
            self.recorder.write(neutral({"role": "user", "content": [{"toolResult": result}]}))
        return result

    def end(self, result: Any) -> None:
        if result is None:
            return
        interrupts = {one.id: one for one in result.interrupts or ()}
        calls = [call.id for call in self.recorder.session.open_calls if not is_question(call)]
        paused = {id: [one for one in calls if f":{one}:" in id] or calls for id in interrupts}
        self._interrupts.pause(paused, {id: one.reason for id, one in interrupts.items()})
        if not interrupts:
            self.recorder.end_turn()
