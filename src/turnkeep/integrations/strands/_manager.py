"""Strands' `SessionManager`. An agent's conversation is a session."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from strands import Agent
from strands.hooks import (
    AfterInvocationEvent,
    AfterMultiAgentInvocationEvent,
    AfterNodeCallEvent,
    AfterToolCallEvent,
    AgentInitializedEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    HookOrder,
    HookRegistry,
    MessageAddedEvent,
    MultiAgentInitializedEvent,
)
from strands.middleware import ExecuteToolContext, ExecuteToolStage, InvokeModelContext, InvokeModelStage
from strands.multiagent.base import MultiAgentBase
from strands.session import SessionManager
from strands.types.agent import AgentInput
from strands.types.content import Message

from turnkeep import InvalidInput, InvalidState, UsageFact
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder, Run, Sessions
from turnkeep.integrations.kit._stores import AnyStore, digest
from turnkeep.integrations.strands._history import History
from turnkeep.integrations.strands._messages import tokens_of
from turnkeep.integrations.strands._run import AgentRun, Answer, Events, named

_NAME = "strands"
# After every other hook, so that what is stored is what they have made of it.
_LAST = HookOrder.SDK_LAST + 1


class TurnkeepSessionManager(SessionManager[Agent]):
    """Give it as `Agent(session_manager=...)`, or to a graph or a swarm. It serves one agent."""

    def __init__(self, session_id: str, store: AnyStore) -> None:
        self.session_id = session_id
        self._sessions = Sessions(store, _NAME)
        self._log = self._sessions.log(session_id)
        self._agent: Agent | None = None
        self._run: AgentRun | None = None
        self._has_asked_the_model = self._has_orchestrator = False

    def run(
        self,
        prompt: AgentInput = None,
        *,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
        answer: Answer | None = None,
    ) -> Run[AgentInput]:
        """Hold the lease for a block, and get what to give the agent.

            with manager.run("Hello") as prompt:
                result = agent(prompt)

        With no prompt, or a `key` that has been used, the agent goes on with the stored turn. Once its held
        calls are decided, an interrupt returns True or False, or what `answer` makes of those calls.
        """

        def begin(recorder: Recorder) -> AgentInput:
            if self._agent is not None:
                self._history.use(recorder.log, recorder)
                self._run = AgentRun(recorder, self._agent, self._history)
                given: AgentInput = self._run.prompt(prompt, answer)
                return given
            if not self._has_orchestrator:
                raise InvalidState("give this manager to an Agent as `session_manager` before calling run()")
            return prompt

        def end() -> None:
            self._run = None
            if self._agent is not None:
                self._history.use(self._log, None)

        return self._sessions.run(
            self.session_id, begin, end, wait=wait, key=key, metadata=metadata, parent=parent
        )

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(AgentInitializedEvent, lambda event: self.initialize(event.agent))
        registry.add_callback(BeforeInvocationEvent, self._before_invocation, order=_LAST)
        registry.add_callback(MessageAddedEvent, self._message_added, order=_LAST)
        registry.add_callback(BeforeToolCallEvent, self._before_tool, order=_LAST)
        registry.add_callback(AfterToolCallEvent, self._after_tool, order=_LAST)
        registry.add_callback(AfterInvocationEvent, self._after_invocation, order=_LAST)
        registry.add_callback(
            MultiAgentInitializedEvent, lambda event: self.initialize_multi_agent(event.source)
        )
        registry.add_callback(AfterNodeCallEvent, self._node_ended)
        registry.add_callback(AfterMultiAgentInvocationEvent, self._node_ended)

    def initialize(self, agent: Agent, **kwargs: Any) -> None:
        if not isinstance(agent, Agent):
            raise InvalidInput(f"turnkeep keeps the session of an Agent, not of a {type(agent).__name__}")
        if self._agent not in (None, agent):
            raise InvalidInput(
                "each agent needs a manager and a session id of its own; tie them with `parent=`"
            )
        self._history = History(agent, self._log)
        if self._agent is None:
            agent.add_middleware(InvokeModelStage, self._model)
            agent.add_middleware(ExecuteToolStage, self._tool)
        self._agent = agent

    def append_message(self, message: Message, agent: Agent, **kwargs: Any) -> None:
        usage = []
        if self._run is None and (counts := message.get("metadata", {}).get("usage")):
            model = named(agent.model)
            usage.append(
                UsageFact(
                    key="",
                    kind="request",
                    name=model["model"],
                    provider=model["provider"],
                    tokens=tokens_of(counts),
                    started_at=datetime.now(UTC),
                )
            )
        # What the loop says to the model in mid-turn, as to ask for structured output, opens no turn.
        self._history.save_new(usage, synthetic=self._has_asked_the_model)

    def sync_agent(self, agent: Agent, **kwargs: Any) -> None:
        self._history.save_all()

    def redact_latest_message(self, redact_message: Message, agent: Agent, **kwargs: Any) -> None:
        self._history.replace_prompt(redact_message)

    def initialize_multi_agent(self, source: MultiAgentBase, **kwargs: Any) -> None:
        self._has_orchestrator = True
        for state in self._log.get(_orchestrator_key(source)).values():
            source.deserialize_state(state)

    def sync_multi_agent(self, source: MultiAgentBase, **kwargs: Any) -> None:
        recorder = self._sessions.recorder(self.session_id)
        (recorder.log if recorder else self._log).write(
            entries={_orchestrator_key(source): source.serialize_state()}
        )

    async def _node_ended(self, event: AfterNodeCallEvent | AfterMultiAgentInvocationEvent) -> None:
        await off_loop(partial(self.sync_multi_agent, event.source))

    def _before_invocation(self, event: BeforeInvocationEvent) -> None:
        self._has_asked_the_model = False
        if self._run and self._run.recorder.is_retry:
            event.messages, event.cancel = [], self._run.stored_answer or event.cancel

    async def _message_added(self, event: MessageAddedEvent[Any]) -> None:
        if self._run and self._run.stored_answer:
            event.agent.messages.pop()
        elif self._run and (task := asyncio.current_task()) and task.cancelling():
            self._history.forget()  # Strands answers every open call as cancelled, though some may have run
        else:
            await off_loop(partial(self.append_message, event.message, event.agent))

    async def _model(self, context: InvokeModelContext, next_fn: Callable[..., Events]) -> Events:
        self._has_asked_the_model = True
        async for event in self._run.model(context, next_fn) if self._run else next_fn(context):
            yield event

    async def _tool(self, context: ExecuteToolContext, next_fn: Callable[..., Events]) -> Events:
        async for event in self._run.tool(context, next_fn) if self._run else next_fn(context):
            yield event

    async def _before_tool(self, event: BeforeToolCallEvent[Any]) -> None:
        if self._run and any(
            one["response"] is None for one in self._history.interrupts()["interrupts"].values()
        ):
            await off_loop(partial(self._run.hold_if_interrupted, event.tool_use["toolUseId"]))

    async def _after_tool(self, event: AfterToolCallEvent[Any]) -> None:
        if self._run and not event.retry:
            event.result = await off_loop(partial(self._run.finish, event.result))

    async def _after_invocation(self, event: AfterInvocationEvent) -> None:
        self._has_asked_the_model = False

        def save() -> None:
            if self._run and self._history.is_stale:
                return
            if self._run:
                self._history.save_all()
                self._run.end(event.result)
            else:
                self._history.save_all(calls=self._history.held(event.result))

        await off_loop(save)


def _orchestrator_key(source: MultiAgentBase) -> str:
    return f"orchestrator/{digest(source.id)}"
