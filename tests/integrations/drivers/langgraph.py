import json
from typing import Any

from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from turnkeep.integrations.langgraph import TurnkeepSaver, awrap_tool_call, pending_input, repaired
from turnkeep.testing import Outcome


class Scripted(BaseChatModel):
    stage: Any
    _llm_type = "scripted"

    def _ask(self, messages):
        said = [
            [m.type, m.content, getattr(m, "tool_calls", None), getattr(m, "tool_call_id", None)]
            for m in messages
        ]
        step = self.stage.ask(said)
        usage = {"input_tokens": step.input_tokens, "output_tokens": step.output_tokens, "total_tokens": 0}
        calls = [{"id": id, "name": name, "args": {}} for id, name in step.calls.items()]
        return step, {
            "tool_calls": calls,
            "usage_metadata": usage,
            "response_metadata": {"model_name": "scripted"},
        }

    def _generate(self, messages, stop=None, run_manager=None, **options):
        step, rest = self._ask(messages)
        message = AIMessage(json.dumps(step.output) if step.output else step.text, **rest)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        step, rest = self._ask(messages)
        async for piece in step.pieces():
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        yield ChatGenerationChunk(
            message=AIMessageChunk(json.dumps(step.output) if step.output else "", **rest)
        )


def graph_for(stage, saver):
    model, is_ours = Scripted(stage=stage), isinstance(saver, TurnkeepSaver)

    async def ask(state):
        return {
            "messages": [await model.ainvoke(repaired(state["messages"]) if is_ours else state["messages"])]
        }

    helper = StateGraph(MessagesState).add_node("model", ask).add_edge(START, "model").compile()

    def tool(name):
        async def run() -> str:
            if name == "delegate":
                return (await helper.ainvoke({"messages": ["Look into it."]}))["messages"][-1].text
            if name == "refund" and not interrupt("Refund?"):
                return "Refused."
            return await stage.tool(name)

        return StructuredTool.from_function(coroutine=run, name=name, description=name)

    tools = [*map(tool, ("look", "slow", "refund", "delegate"))]
    builder = StateGraph(MessagesState).add_node("model", ask).add_edge(START, "model")
    builder.add_node("tools", ToolNode(tools, awrap_tool_call=awrap_tool_call if is_ours else None))
    return builder.add_conditional_edges("model", tools_condition).add_edge("tools", "model").compile(saver)


async def run(graph, input, config, stage):
    async for _ in graph.astream(input, config, stream_mode="messages" if stage.streams else "updates"):
        pass
    return (
        (await graph.aget_state({"configurable": {"thread_id": stage.session_id}}))
        .values["messages"][-1]
        .text
    )


async def drive(store, stage):
    input = {"messages": [stage.prompt]} if stage.prompt else None
    with get_usage_metadata_callback() as counter:
        if store is None:
            async with AsyncSqliteSaver.from_conn_string(str(stage.folder / "own.db")) as saver:
                config = {"configurable": {"thread_id": stage.session_id}}
                text = await run(graph_for(stage, saver), input or Command(resume=True), config, stage)
        else:
            saver = TurnkeepSaver(store)
            async with saver.run(stage.session_id, **stage.options) as config:
                text = await run(graph_for(stage, saver), input or pending_input(config), config, stage)
    usage = counter.usage_metadata.get("scripted", {})
    output = json.loads(text) if stage.is_structured else text
    return Outcome(output, usage.get("input_tokens", 0), usage.get("output_tokens", 0))
