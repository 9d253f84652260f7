"""Run hooks that feed the journal, and pass every event on to the caller's own hooks."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agents import (
    Agent,
    CustomTool,
    FunctionTool,
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    ToolOriginType,
    UserError,
)
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from turnkeep.aio import off_loop
from turnkeep.integrations.openai_agents import _items, _private
from turnkeep.integrations.openai_agents._items import Item
from turnkeep.integrations.openai_agents._journal import Journal
from turnkeep.integrations.openai_agents._subagents import Subagent
from turnkeep.integrations.openai_agents._usage import Billing

# Runs the approved calls of an agent, with a context, and gives their outputs by call id.
Settle = Callable[[Agent[Any], Any], Awaitable[dict[str, Item]]]


class ToolHooks(RunHooks[Any]):
    def __init__(self, journal: Journal, billing: Billing, inner: RunHooks[Any]) -> None:
        self._journal, self._billing, self._inner = journal, billing, inner
        self._subagents: dict[str, Subagent] = {}
        self._totals: dict[str, Any] = {}  # the run's usage, which a subagent's context no longer has

    async def on_tool_start(self, context: Any, agent: Any, tool: Tool) -> None:
        self._billing.watch(context.usage)
        await self._inner.on_tool_start(context, agent, tool)
        if call := _call_item(context, tool):
            await off_loop(lambda: self._journal.start(call["call_id"], call, is_subagent=_is_agent(tool)))
            if _is_agent(tool):
                self._totals[call["call_id"]] = context.usage
                self._subagents[call["call_id"]] = await off_loop(lambda: self._subagent(context))

    def _subagent(self, context: ToolContext[Any]) -> Subagent:
        recorder = self._journal.recorder
        call = recorder.call(context.tool_call_id)
        return Subagent(recorder.child(call.key if call else context.tool_call_id), self._billing, context)

    async def on_tool_end(self, context: Any, agent: Any, tool: Tool, result: object) -> None:
        if call := _call_item(context, tool):
            output = _output_item(call, tool, result)
            await off_loop(lambda: self._journal.finish(output))
            if _is_agent(tool):
                self._billing.watch(self._totals.pop(call["call_id"], context.usage))
                subagent = self._subagents.pop(call["call_id"], None) or await off_loop(
                    lambda: self._subagent(context)
                )
                await off_loop(lambda: subagent.finish(output))
        await self._inner.on_tool_end(context, agent, tool, result)


class JournalHooks(ToolHooks):
    def __init__(
        self, journal: Journal, billing: Billing, inner: RunHooks[Any], settle: Settle | None = None
    ) -> None:
        super().__init__(journal, billing, inner)
        self._settle = settle
        self._outputs: dict[str, Item] = {}
        self._is_handed_over = False

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        if settle := self._settle:
            self._settle = None
            self._outputs = await settle(agent, context.context)
        self._billing.watch(context.usage)
        if not self._is_handed_over and agent.name != self._journal.agent_name_at_start:
            self._journal.hand_to(None)
        await self._inner.on_agent_start(context, agent)

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]
    ) -> None:
        self._billing.watch(context.usage)
        await off_loop(self._journal.request_begins)
        self._mend(input_items)
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)

    def _mend(self, items: list[Item]) -> None:
        """The Runner read the history before the approved calls ran, and adds a retried prompt again."""
        for index, item in enumerate(items) if self._outputs else ():
            for id in _items.answered([item]) & self._outputs.keys():
                items[index] = self._outputs[id]
        if (shown := self._journal.prompts_shown) is not None:
            prompts = [index for index, item in enumerate(items) if _items.is_from_user(item)]
            for index in reversed(prompts[max(shown, 1) :]):
                del items[index]

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        items = response.to_input_items()
        guarded = await _guarded(context, agent, items)
        self._journal.replied(items, self._billing.count(agent, response.usage), guarded)
        await self._inner.on_llm_end(context, agent, response)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        self._journal.recorder.end_turn()
        await self._inner.on_agent_end(context, agent, output)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        self._is_handed_over = True
        self._journal.hand_to(to_agent.name)
        await self._inner.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)


async def _guarded(context: RunContextWrapper[Any], agent: Agent[Any], reply: list[Item]) -> set[str]:
    """The calls that must not look free to run while another call of their reply does."""
    if len(ids := _items.unanswered(reply)) < 2:
        return set()
    tools = [*agent.tools, *(await agent.get_mcp_tools(context) if agent.mcp_servers else ())]
    names = {tool.name for tool in tools if getattr(tool, "needs_approval", False)}
    calls = (item for item in reply if item.get("call_id") in ids)
    return {
        call["call_id"] for call in calls if call.get("name", call["type"].removesuffix("_call")) in names
    }


def _call_item(context: object, tool: Tool) -> Item | None:
    """None for the shell, computer and patch tools, whose hooks do not say which call they are for."""
    if not isinstance(context, ToolContext):
        return None
    call = {"call_id": context.tool_call_id, "name": context.tool_name}
    if isinstance(tool, CustomTool):
        return {"type": "custom_tool_call", **call, "input": context.tool_arguments}
    given = context.tool_call.model_dump(exclude_unset=True) if context.tool_call else {}
    return {**given, "type": "function_call", **call, "arguments": context.tool_arguments}


def _output_item(call: Item, tool: Tool, result: object) -> Item:
    """As the Runner will save it."""
    if not isinstance(tool, FunctionTool):
        return {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": str(result)}
    parsed, schema = ResponseFunctionToolCall(**call), tool.output_json_schema
    with suppress(UserError):  # the message of a failure need not fit the schema
        return ItemHelpers.tool_call_output_item(
            parsed, result, output_json_schema=schema, output_type_adapter=_private.output_adapter(tool)
        )
    is_for_program = (call.get("caller") or {}).get("type") == "program"
    return ItemHelpers.tool_call_output_item(parsed, {"error": result} if is_for_program else result)


def _is_agent(tool: Tool) -> bool:
    """An agent used as a tool can pause for an approval, and is then started again to carry on."""
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL
