"""Run hooks that feed the journal, and pass every event on to the caller's own hooks."""

from typing import Any

from agents import CustomTool, FunctionTool, ItemHelpers, ModelResponse, RunHooks, Tool, ToolOriginType
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from turnkeep.aio import off_loop
from turnkeep.integrations.openai_agents._items import Item
from turnkeep.integrations.openai_agents._journal import Journal


class JournalHooks(RunHooks[Any]):
    def __init__(self, journal: Journal, inner: RunHooks[Any]) -> None:
        self._journal, self._inner = journal, inner

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        self._journal.reply = response.to_input_items()
        await self._inner.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Tool) -> None:
        await self._inner.on_tool_start(context, agent, tool)
        if call := _call_item(context, tool):
            await off_loop(lambda: self._journal.start(call["call_id"], call, may_repeat=_is_agent(tool)))

    async def on_tool_end(self, context: Any, agent: Any, tool: Tool, result: object) -> None:
        if call := _call_item(context, tool):
            await off_loop(lambda: self._journal.finish(_output_item(call, result)))
        await self._inner.on_tool_end(context, agent, tool, result)

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        await self._inner.on_llm_start(*args, **kwargs)

    async def on_agent_start(self, *args: Any, **kwargs: Any) -> None:
        await self._inner.on_agent_start(*args, **kwargs)

    async def on_agent_end(self, *args: Any, **kwargs: Any) -> None:
        await self._inner.on_agent_end(*args, **kwargs)

    async def on_handoff(self, *args: Any, **kwargs: Any) -> None:
        await self._inner.on_handoff(*args, **kwargs)


def _call_item(context: object, tool: Tool) -> Item | None:
    """None for the shell, computer and patch tools, whose hooks do not say which call they are for."""
    if not isinstance(context, ToolContext):
        return None
    call = {"call_id": context.tool_call_id, "name": context.tool_name}
    if isinstance(tool, CustomTool):
        return {"type": "custom_tool_call", **call, "input": context.tool_arguments}
    return {"type": "function_call", **call, "arguments": context.tool_arguments}


def _output_item(call: Item, result: object) -> Item:
    if call["type"] == "custom_tool_call":
        return {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": str(result)}
    return ItemHelpers.tool_call_output_item(ResponseFunctionToolCall(**call), result)


def _is_agent(tool: Tool) -> bool:
    """An agent used as a tool can pause for an approval, and is then started again to carry on."""
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL
