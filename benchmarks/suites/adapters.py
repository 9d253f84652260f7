"""A whole turn through each adapter, late in a long session, beside the framework's own store.

A turn is a prompt, a call, a 2 KB result that never repeats, and an answer, from a model that takes no time.
Each function here makes the turn of one contestant: with the adapter on `store`, or else in `folder`.
"""

import asyncio
import inspect
import multiprocessing
import os
import random
import re
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from typing import Any

import turnkeep
from benchmarks import report
from benchmarks.bench import Bench, Samples, quieten_collector, rotated

Turn = Callable[[], Awaitable[Any] | Any]

PROMPT, ANSWER = "Read the next page.", "I have read the page."
_pages, _ids = count(), count()


def fetch() -> str:
    """Reads a page."""
    return random.Random(next(_pages)).randbytes(1024).hex()


def _openai_agents(store: turnkeep.Store | None, folder: Path) -> Turn:
    import agents
    from agents.testing import assistant_message, function_call

    from turnkeep.integrations.openai_agents import TurnkeepSession

    class Model(agents.Model):
        stream_response = None

        async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> Any:
            answer = assistant_message(ANSWER).model_copy(update={"id": f"m{next(_ids)}"})
            item = answer if "output" in input[-1] else function_call("fetch", {}, call_id=f"c{next(_ids)}")
            return agents.ModelResponse([item], agents.Usage(requests=1, input_tokens=9), None)

    agents.set_tracing_disabled(True)
    agent = agents.Agent("a", model=Model(), tools=[agents.function_tool(fetch)])
    if store:
        ours = TurnkeepSession("s", store)
        return lambda: ours.turn(agent, PROMPT)
    theirs = agents.SQLiteSession("s", folder / "own.db")
    return lambda: agents.Runner.run(agent, PROMPT, session=theirs)


def _pydantic_ai(store: turnkeep.Store | None, folder: Path) -> Turn:
    """It ships no store that outlasts a process, so its own is the conversation as a synced JSON file."""
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai import messages as ai
    from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
    from pydantic_ai.models.function import FunctionModel

    from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore

    async def model(messages: list[ai.ModelMessage], info: Any) -> ai.ModelResponse:
        has_result = isinstance(messages[-1].parts[-1], ai.ToolReturnPart)
        part = ai.TextPart(ANSWER) if has_result else ai.ToolCallPart("fetch", {}, f"c{next(_ids)}")
        return ai.ModelResponse([part], usage=ai.RequestUsage(input_tokens=9))

    conversations = TurnkeepConversationStore(store) if store else None
    capabilities = [conversations.capability()] if conversations else []
    agent, file = Agent(FunctionModel(model), tools=[fetch], capabilities=capabilities), folder / "own.json"

    async def turn() -> None:
        if conversations:
            stored = await conversations.load("s")
        else:
            stored = ConversationTypeAdapter.validate_json(file.read_bytes()) if file.exists() else None
        conversation = stored or Conversation(conversation_id="s")
        result = await agent.run(
            PROMPT, conversation=conversation, usage_limits=UsageLimits(request_limit=None)
        )
        if not conversations:
            with file.open("wb") as out:
                out.write(ConversationTypeAdapter.dump_json(result.conversation))
                out.flush()
                os.fsync(out.fileno())

    return turn


def _langgraph(store: turnkeep.Store | None, folder: Path) -> Turn:
    import sqlite3

    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from turnkeep.integrations.langgraph import TurnkeepSaver, wrap_tool_call

    def model(state: MessagesState) -> dict[str, Any]:
        has_result, call = isinstance(state["messages"][-1], ToolMessage), f"c{next(_ids)}"
        calls = [] if has_result else [{"name": "fetch", "args": {}, "id": call}]
        return {"messages": [AIMessage(ANSWER if has_result else "", tool_calls=calls)]}

    builder = StateGraph(MessagesState).add_node("model", model).add_edge(START, "model")
    builder.add_node("tools", ToolNode([fetch], wrap_tool_call=wrap_tool_call if store else None))
    builder.add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    if not store:
        graph = builder.compile(SqliteSaver(sqlite3.connect(folder / "own.db", check_same_thread=False)))
        return lambda: graph.invoke({"messages": [PROMPT]}, {"configurable": {"thread_id": "s"}})
    graph = builder.compile(saver := TurnkeepSaver(store))

    def turn() -> None:
        with saver.run("s") as config:
            graph.invoke({"messages": [PROMPT]}, config)

    return turn


def _google_adk(store: turnkeep.Store | None, folder: Path) -> Turn:
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import Runner
    from google.adk.sessions.sqlite_session_service import SqliteSessionService
    from google.genai import types

    from turnkeep.integrations.google_adk import TurnkeepSessionService

    class Model(BaseLlm):
        async def generate_content_async(self, llm_request: Any, stream: bool = False) -> Any:
            has_result = llm_request.contents[-1].parts[0].function_response
            part = (
                types.Part(text=ANSWER)
                if has_result
                else types.Part.from_function_call(name="fetch", args={})
            )
            usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=9)
            yield LlmResponse(content=types.ModelContent(part), usage_metadata=usage)

    service: Any = TurnkeepSessionService(store) if store else SqliteSessionService(str(folder / "own.db"))
    agent = LlmAgent(name="a", model=Model(model="m"), tools=[fetch])
    runner = Runner(app_name="app", agent=agent, session_service=service, auto_create_session=True)

    async def turn() -> Any:
        given: Any = {"user_id": "ann", "session_id": "s", "new_message": types.UserContent(PROMPT)}
        if not store:
            return [event async for event in runner.run_async(**given)]
        async with service.run(runner, **given) as durable:
            return [event async for event in runner.run_async(**durable)]

    return turn


def _strands(store: turnkeep.Store | None, folder: Path, *, keeps_all: bool = True) -> Turn:
    """An agent is made for each turn, as a service does. Its own manager saves each message, as ours does."""
    import strands
    from strands.agent.conversation_manager import NullConversationManager
    from strands.models.model import Model as BaseModel
    from strands.session.snapshot_session_manager import SnapshotSessionManager
    from strands.storage import LocalFileStorage

    from turnkeep.integrations.strands import TurnkeepSessionManager

    class Model(BaseModel):
        get_config = update_config = structured_output = lambda *_, **__: {}

        async def stream(self, messages: list[Any], *_: Any, **__: Any) -> Any:
            has_result = "toolResult" in messages[-1]["content"][0]
            yield {"messageStart": {"role": "assistant"}}
            if has_result:
                yield {"contentBlockDelta": {"delta": {"text": ANSWER}}}
            else:
                yield {
                    "contentBlockStart": {
                        "start": {"toolUse": {"toolUseId": f"c{next(_ids)}", "name": "fetch"}}
                    }
                }
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "end_turn" if has_result else "tool_use"}}

    tool, storage = strands.tool(fetch), LocalFileStorage(str(folder))

    async def turn() -> Any:
        manager: Any = (
            TurnkeepSessionManager("s", store)
            if store
            else SnapshotSessionManager("s", storage=storage, save_latest_on="message")
        )
        window = NullConversationManager() if keeps_all else None
        agent = strands.Agent(
            Model(), tools=[tool], session_manager=manager, conversation_manager=window, callback_handler=None
        )
        if not store:
            return await agent.invoke_async(PROMPT)
        async with manager.run(PROMPT) as prompt:
            return await agent.invoke_async(prompt)

    return turn


def _claude_agent_sdk(store: turnkeep.Store | None, folder: Path) -> Turn:
    """The real CLI and its own transcript file. The process must have been isolated."""
    from uuid import uuid4

    from tests.integrations.drivers.claude_agent_sdk import drive
    from turnkeep.testing import Stage, Step

    class Reading(Stage):
        async def tool(self, name: str) -> str:
            return fetch()

    id = str(uuid4())
    return lambda: drive(
        store, Reading(folder, id, PROMPT, [Step("", {f"c{next(_ids)}": "look"}), Step(ANSWER)])
    )


CONTESTS: dict[str, Callable[[turnkeep.Store | None, Path], Turn]] = {
    "OpenAI Agents SDK: SQLiteSession": _openai_agents,
    "Pydantic AI: a JSON file": _pydantic_ai,
    "LangGraph: SqliteSaver": _langgraph,
    "Google ADK: SqliteSessionService": _google_adk,
    "Strands: LocalFileStorage": _strands,
    "Strands, window of 40: LocalFileStorage": lambda *given: _strands(*given, keeps_all=False),
    "Claude Agent SDK: the CLI's file": _claude_agent_sdk,
}


def run(bench: Bench) -> None:
    """Each contest has a process of its own. ADAPTERS in the environment is a pattern for their names."""
    report.table("Median turn, late in a long session", ["turns", "its own", "turnkeep"], {})
    for name, make in CONTESTS.items():
        if not re.search(os.environ.get("ADAPTERS", ""), name):
            continue
        folders = bench.new_path().parent, bench.new_path().parent
        sys.stdout.flush()
        turns = bench.scaled(200, 40) // (5 if make is _claude_agent_sdk else 1)
        child = multiprocessing.get_context("fork").Process(
            target=_contest, args=(name, make, turns, *folders)
        )
        child.start()
        child.join()
        if child.exitcode:
            raise SystemExit(f"the contest {name!r} failed")


def _contest(name: str, make: Any, turns: int, ours: Path, theirs: Path) -> None:
    if make is _claude_agent_sdk:
        from tests.integrations.drivers.claude_agent_sdk import isolate

        isolate()
    loop = asyncio.new_event_loop()

    async def timed(turn: Turn) -> float:
        start = time.perf_counter()
        if inspect.isawaitable(result := turn()):
            await result
        return time.perf_counter() - start

    with turnkeep.open(ours / "store.db") as store:
        contestants = [(make(None, theirs), Samples()), (make(store, ours), Samples())]
        for turn in range(turns):
            for one_turn, samples in rotated(contestants, turn):
                samples.append(loop.run_until_complete(timed(one_turn)))
            if turn == 0:
                quieten_collector()
    first = turns - max(turns // 5, 4)
    own, adapted = (Samples(samples[first:]).p50 for _, samples in contestants)
    cells = (f"{first + 1}–{turns}", report.duration(own), report.duration(adapted))
    report.note(f"{name:<54}" + "".join(f"{cell:>12}" for cell in cells))
    report.target("the adapter's turn takes", adapted / own, at_most=1)
