"""The capability that holds the lease for a run, and saves as the run goes."""

from typing import Any, Self

from pydantic_ai import AgentRunResult, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.messages import ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext

from turnkeep import InvalidInput, Store
from turnkeep.aio import off_loop
from turnkeep.integrations._stores import Run
from turnkeep.integrations.pydantic_ai._journal import Journal


class Saving(AbstractCapability[Any]):
    def __init__(self, store: Store, scope: str | None, wait: float) -> None:
        super().__init__()
        self._store, self._scope, self._wait = store, scope, wait
        self._journal: Journal | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """What is saved is what other capabilities have made of a result."""
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return type(self)(self._store, self._scope, self._wait)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        if not ctx.conversation_id:
            raise InvalidInput(
                "the run has no conversation id; give it `conversation=` or `conversation_id=`"
            )
        given = list(ctx.messages)
        run = Run(self._store, ctx.conversation_id, self._wait, lambda s: Journal(s, self._scope, given))
        async with run as self._journal:
            result: AgentRunResult[Any] = await handler()
            await self._journal.save_result(result)
            return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if journal := self._journal:
            messages = list(ctx.messages)
            await off_loop(lambda: journal.keep(messages, ctx.usage))
        return request_context

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        journal, messages = self._journal, list(ctx.messages)
        if journal is None or not await off_loop(
            lambda: journal.start(messages, ctx.usage, call.tool_call_id)
        ):
            return await handler(args)
        try:
            output = await handler(args)
        except (ToolRetryError, ToolFailedError) as error:
            failure = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
            if isinstance(failure, ToolReturnPart):
                await off_loop(lambda: journal.finish(call.tool_call_id, failure))
            raise
        value = output.return_value if isinstance(output, ToolReturn) else output
        await off_loop(
            lambda: journal.finish(
                call.tool_call_id, ToolReturnPart(call.tool_name, value, call.tool_call_id)
            )
        )
        return output
