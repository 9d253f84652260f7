"""The plugin that hears requests, streamed text and tools, of which a session service is told nothing."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import uuid4

from google.adk.agents import InvocationContext
from google.adk.agents.callback_context import CallbackContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from turnkeep import ToolResult, Usage, missing_result
from turnkeep.aio import off_loop
from turnkeep.integrations.google_adk import _events
from turnkeep.integrations.google_adk._run import AgentRun
from turnkeep.integrations.kit import Recorder

NAME = "turnkeep"

# The call whose tool is running here. An `AgentTool` runs its agent in a session of its own, in memory.
_CALL: ContextVar[tuple[Recorder, str] | None] = ContextVar("turnkeep_google_adk_call", default=None)


class Journal(BasePlugin):
    def __init__(self, run_of: Callable[[Session], AgentRun | None]) -> None:
        super().__init__(NAME)
        self._run_of = run_of
        self._subagents: dict[str, Recorder] = {}  # by the id of ADK's session
        self._requests: dict[tuple[str, str], tuple[str, str]] = {}  # each agent's: a key, and the model
        self._speaking: dict[
            str, tuple[str, str]
        ] = {}  # whose text each session records, as agents may overlap

    def _recorder(self, session: Session) -> Recorder | None:
        return run.recorder if (run := self._run_of(session)) else self._subagents.get(session.id)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> types.Content | None:
        session = invocation_context.session
        if run := self._run_of(session):
            return run.stored_answer
        if above := _CALL.get():
            child = self._subagents[session.id] = await off_loop(partial(above[0].child, above[1]))
            await off_loop(
                lambda: child.write([one for event in session.events for one in _events.neutral(event)])
            )
        return None

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        if not event.partial and (child := self._subagents.get(invocation_context.session.id)):
            await off_loop(partial(child.write, _events.neutral(event)))
            if event.is_final_response():
                child.end_turn()

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        self._speaking.pop(invocation_context.session.id, None)
        self._requests = {k: v for k, v in self._requests.items() if k[0] != invocation_context.invocation_id}
        if child := self._subagents.pop(invocation_context.session.id, None):
            await off_loop(child.close)

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        session, agent = (
            callback_context.session,
            (callback_context.invocation_id, callback_context.agent_name),
        )
        if (recorder := self._recorder(session)) is None:
            return None
        speaker = self._speaking.get(session.id)
        is_alone = speaker is None or speaker == agent or speaker[0] != agent[0]

        def begin() -> bool:
            if recorder.session.status == "waiting":  # a reply would pass over the calls that are still held
                return False
            (recorder.request_begins if is_alone else recorder.check)()
            return True

        if is_alone:
            self._speaking[session.id] = agent
        if not await off_loop(begin):
            return LlmResponse(content=types.Content(role="model", parts=[]))
        self._requests[agent] = uuid4().hex, llm_request.model or ""
        return None

    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        session, agent = (
            callback_context.session,
            (callback_context.invocation_id, callback_context.agent_name),
        )
        if (recorder := self._recorder(session)) is None or agent not in self._requests:
            return
        is_speaking = self._speaking.setdefault(session.id, agent) == agent
        if llm_response.partial:
            for part in (llm_response.content and llm_response.content.parts) or ():
                if part.text and is_speaking:
                    await off_loop(partial(recorder.stream, part.text, reasoning=bool(part.thought)))
            return
        if is_speaking:
            del self._speaking[session.id]
        key, model = self._requests[agent]
        recorder.request_ends(
            _events.tokens_of(llm_response),
            model=llm_response.model_version or model,
            provider=_events.provider_of(model),
            key=key,
            failed=bool(llm_response.error_code and not llm_response.content),
        )

    async def on_model_error_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest, error: Exception
    ) -> None:
        request = self._requests.get((callback_context.invocation_id, callback_context.agent_name))
        if request and (recorder := self._recorder(callback_context.session)):
            key, model = request
            recorder.request_ends(
                Usage(), model=model, provider=_events.provider_of(model), key=key, failed=True
            )

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        recorder, id = self._recorder(tool_context.session), tool_context.function_call_id or ""
        if recorder is None:
            return None

        def claim() -> ToolResult | str:
            if result := recorder.result(id):
                return result
            if (call := recorder.call(id)) and call.status == "unknown":
                return ToolResult(id, missing_result(call), is_error=True)
            recorder.start(id)
            return call.key if call else id

        claimed = await off_loop(claim)
        if isinstance(claimed, ToolResult):
            return _events.response_of(claimed)
        _CALL.set((recorder, claimed))
        return None

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: dict[str, Any]
    ) -> None:
        run, id, actions = (
            self._run_of(tool_context.session),
            tool_context.function_call_id or "",
            tool_context.actions,
        )
        if run is None:
            return
        if id in actions.requested_tool_confirmations or id in actions.requested_auth_configs:
            await off_loop(partial(run.recorder.hold, [id]))
        elif tool.is_long_running and not result:
            await off_loop(partial(run.pause, {id: [id]}))
        elif not _may_be_rewritten(tool_context):
            await off_loop(partial(_write_ahead, run.recorder, id, tool.name, result))


def _may_be_rewritten(context: ToolContext) -> bool:
    """A later callback may take out what the model is not to see, so the raw result is then not stored."""
    invocation = context.get_invocation_context()
    others = (plugin for plugin in invocation.plugin_manager.plugins if not isinstance(plugin, Journal))
    return bool(getattr(invocation.agent, "canonical_after_tool_callbacks", ())) or any(
        type(plugin).after_tool_callback is not BasePlugin.after_tool_callback for plugin in others
    )


def _write_ahead(recorder: Recorder, id: str, name: str, result: object) -> None:
    """The last result of a round is stored with the round, which follows at once."""
    calls = recorder.session.open_calls
    if len(calls) > 1 and any(call.id == id and call.status == "running" for call in calls):
        response = _events.plain(result if isinstance(result, dict) else {"result": result})
        recorder.write(_events.of_parts([_events.answer(id, name, response)], "user"))
