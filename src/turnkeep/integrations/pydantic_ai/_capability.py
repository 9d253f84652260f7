"""The capability that holds the lease for a run, and saves as the run goes."""

from collections.abc import AsyncIterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDefinition,
    ToolReturn,
    UserPromptNode,
)
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.models import ModelRequestContext

from turnkeep import InvalidInput
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Sessions
from turnkeep.integrations.pydantic_ai._journal import Journal

# The run whose tool is running here. An agent that the tool starts is its subagent.
_ABOVE: ContextVar[Journal | None] = ContextVar("turnkeep_pydantic_ai_run", default=None)


class Settings(NamedTuple):
    scope: str | None
    wait: float
    key: str | None
    metadata: Mapping[str, Any] | None
    parent: str | None


class Saving(AbstractCapability[Any]):
    def __init__(self, sessions: Sessions, settings: Settings) -> None:
        super().__init__()
        self.id = "turnkeep"
        self._sessions, self._settings = sessions, settings
        self._journal: Journal | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    @classmethod
    def combine(cls, capabilities: Any) -> Any:
        """One given for a run, with its key, stands in for the agent's own."""
        return capabilities[-1]

    def get_ordering(self) -> CapabilityOrdering:
        """What is saved is what other capabilities have made of a result."""
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return type(self)(self._sessions, self._settings)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        if not ctx.conversation_id:
            raise InvalidInput(
                "the run has no conversation id; give it `conversation=` or `conversation_id=`"
            )
        scope, wait, key, metadata, parent = self._settings
        above = _ABOVE.get()
        if above and not parent and above.store is self._sessions.store:
            parent = above.recorder.session.id

        def end() -> None:
            if self._journal:
                self._journal.billing.count_the_rest()

        begin = partial(Journal, store=self._sessions.store, scope=scope, ctx=ctx, above=above)
        run = self._sessions.run(
            ctx.conversation_id, begin, end, wait=wait, key=key, metadata=metadata, parent=parent
        )
        async with run as self._journal:
            result: AgentRunResult[Any] = await handler()
            await self._journal.save_result(result)
            return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode) and self._journal and self._journal.recorder.is_retry:
            return replace(node, user_prompt=None)
        return node

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ai.ModelResponse:
        if self._journal and (answer := self._journal.stored_answer):
            return answer
        response: ai.ModelResponse = await handler(request_context)
        return response

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if journal := self._journal:
            await off_loop(partial(journal.request_begins, list(ctx.messages), ctx.usage))
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ai.ModelResponse
    ) -> ai.ModelResponse:
        if self._journal:
            self._journal.billing.count(response)
        return response

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """Listening must not turn a run that does not stream into one that does."""
        return False

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[ai.AgentStreamEvent]
    ) -> AsyncIterable[ai.AgentStreamEvent]:
        journal = self._journal
        async for event in stream:
            if journal and not journal.stored_answer and (heard := _text_in(event)):
                await off_loop(partial(journal.recorder.stream, heard[0], reasoning=heard[1]))
            yield event

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        journal = self._journal
        return await off_loop(partial(journal.decisions, requests)) if journal else None

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        journal, id = self._journal, call.tool_call_id
        if journal is None:
            return await handler(args)
        if not await off_loop(partial(journal.start, list(ctx.messages), ctx, id)):
            return await handler(args)
        above = _ABOVE.set(journal)
        try:
            output = await handler(args)
        except (ApprovalRequired, CallDeferred) as deferral:
            await off_loop(partial(journal.hold, id, deferral))
            raise
        except (ToolRetryError, ToolFailedError) as error:
            failure = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
            if isinstance(failure, ai.ToolReturnPart):
                await off_loop(partial(journal.finish, id, failure))
            raise
        finally:
            _ABOVE.reset(above)
        value = output.return_value if isinstance(output, ToolReturn) else output
        await off_loop(partial(journal.finish, id, ai.ToolReturnPart(call.tool_name, value, id)))
        return output


def _text_in(event: ai.AgentStreamEvent) -> tuple[str, bool] | None:
    """The text, and whether it is reasoning."""
    if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart | ai.ThinkingPart):
        return event.part.content, isinstance(event.part, ai.ThinkingPart)
    if isinstance(event, ai.PartDeltaEvent) and isinstance(
        event.delta, ai.TextPartDelta | ai.ThinkingPartDelta
    ):
        return event.delta.content_delta or "", isinstance(event.delta, ai.ThinkingPartDelta)
    return None
