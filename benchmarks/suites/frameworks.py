"""The adapters beside the stores that their frameworks ship."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import turnkeep
from benchmarks import report
from benchmarks.bench import Bench, Samples, bytes_in, finish, interleaved, quieten_collector, rotated, timed

OURS = "turnkeep"


def run(bench: Bench) -> None:
    _openai_agents(bench)
    _langgraph(bench)


@contextmanager
def _our_session(path: str, id: str) -> Iterator[Any]:
    from turnkeep.integrations.openai_agents import TurnkeepSession

    with turnkeep.open(path) as store:
        yield TurnkeepSession(id, store)


@contextmanager
def _their_session(path: str, id: str) -> Iterator[Any]:
    from agents import SQLiteSession

    session = SQLiteSession(id, path)
    yield session
    session.close()


def _as_the_runner_saves(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Responses items, with the ids and other fields that the SDK's own have."""
    items = []
    for index, item in enumerate(turnkeep.convert(messages, "anthropic", "openai-responses").messages):
        if item.get("type") == "function_call":
            item = {**item, "id": f"fc_{index:048x}", "status": "completed"}
        elif item.get("type") == "function_call_output":
            item = {"call_id": item["call_id"], "output": item["output"], "type": item["type"]}
        elif item["role"] == "user":
            item = {"content": item["content"], "role": "user"}
        else:
            text = {"annotations": [], "text": item["content"], "type": "output_text", "logprobs": []}
            item = {"id": f"msg_{index:048x}", "content": [text], "role": "assistant"}
            item |= {"status": "completed", "type": "message"}
        items.append(item)
    return items


def _openai_agents(bench: Bench) -> None:
    openers = {"SQLiteSession": _their_session, OURS: _our_session}
    paths = {name: str(bench.new_path()) for name in openers}
    sessions = {f"s{index}": _as_the_runner_saves(messages) for index, messages in enumerate(bench.sessions)}
    adding = {name: Samples() for name in openers}
    for id, items in sessions.items():
        with ExitStack() as stack:
            handles = {name: stack.enter_context(openers[name](paths[name], id)) for name in openers}
            quieten_collector()
            for turn, start in enumerate(range(0, len(items), 20)):
                for name in rotated(list(openers), turn):
                    adding[name] += [
                        timed(handles[name].add_items, [item]) for item in items[start : start + 20]
                    ]
            for name, handle in handles.items():
                if finish(handle.get_items()) != items:
                    raise SystemExit(f"{name} did not give back the items it was given")

    def load(name: str, again: bool) -> float:
        seconds = 0.0
        for id in sessions:
            with openers[name](paths[name], id) as handle:
                if again:
                    finish(handle.get_items())
                seconds += timed(handle.get_items)
        return seconds

    report.times("OpenAI Agents SDK: add_items of one item", adding)
    report.target("add_items takes", adding[OURS].mean / adding["SQLiteSession"].mean, at_most=1)
    for again, title in ((False, "from a newly opened store"), (True, "again on the same object")):
        loads = interleaved({name: partial(load, name, again) for name in openers}, bench.scaled(30, 5))
        report.times(f"get_items, {title}", loads)
        report.target("get_items is faster by", loads["SQLiteSession"].p50 / loads[OURS].p50, at_least=1.5)


def _graph(saver: Any) -> Any:
    """Each turn is a prompt, a call, a 2 KB result that never repeats, and an answer."""
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    def fetch(page: int) -> str:
        """Reads a page."""
        return random.Random(page).randbytes(1024).hex()

    def model(state: MessagesState) -> dict[str, Any]:
        if isinstance(state["messages"][-1], ToolMessage):
            return {"messages": [AIMessage("I have read the page.")]}
        page = len(state["messages"])
        return {
            "messages": [
                AIMessage("", tool_calls=[{"name": "fetch", "args": {"page": page}, "id": f"c{page}"}])
            ]
        }

    builder = StateGraph(MessagesState).add_node("model", model).add_node("tools", ToolNode([fetch]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge(
        "tools", "model"
    )
    return builder.compile(saver)


@contextmanager
def _our_saver(path: str) -> Iterator[Any]:
    from turnkeep.integrations.langgraph import TurnkeepSaver

    with turnkeep.open(path) as store:
        yield TurnkeepSaver(store)


def _turn(graph: Any, thread: str) -> float:
    start = time.perf_counter()
    graph.invoke({"messages": ["Read the next page."]}, {"configurable": {"thread_id": thread}})
    return time.perf_counter() - start


def _langgraph(bench: Bench) -> None:
    from langgraph.checkpoint.sqlite import SqliteSaver

    openers = {"SqliteSaver": SqliteSaver.from_conn_string, OURS: _our_saver}
    paths = {name: bench.new_path() for name in openers}
    turns = bench.scaled(200, 60)
    times = {name: Samples() for name in openers}
    sizes = {}
    for end in range(turns // 4, turns + 1, turns // 4):
        with ExitStack() as stack:
            graphs = {name: _graph(stack.enter_context(openers[name](str(paths[name])))) for name in openers}
            quieten_collector()
            for turn in range(end - turns // 4, end):
                for name in rotated(list(openers), turn):
                    times[name].append(_turn(graphs[name], "long"))
        sizes[f"after {end} turns"] = [bytes_in(paths[name].parent) for name in openers]
    rows = {label: [report.size(size) for size in row] for label, row in sizes.items()}
    report.table("LangGraph: size after closing", list(openers), rows)
    report.target(f"{turns} turns take", sizes[f"after {turns} turns"][1] / 1e6, at_most=3, unit=" MB")

    # A first turn is where SqliteSaver has least to write, and it needs many threads to be measured.
    with ExitStack() as stack:
        graphs = {name: _graph(stack.enter_context(openers[name](str(bench.new_path())))) for name in openers}
        first = {name: Samples() for name in openers}
        for thread in range(bench.scaled(100, 20)):
            for name in rotated(list(openers), thread):
                first[name].append(_turn(graphs[name], f"t{thread}"))
    stretches = {"turn 1": first}
    for start, end in ((1, 10), (10, turns // 4), (turns // 4, turns // 2), (turns // 2, turns)):
        stretches[f"turns {start + 1} to {end}"] = {
            name: Samples(own[start:end]) for name, own in times.items()
        }
    rows = {label: [report.duration(own.p50) for own in row.values()] for label, row in stretches.items()}
    report.table("Median turn: five checkpoints, the graph's own time included", list(openers), rows)
    worst = max(row[OURS].p50 / row["SqliteSaver"].p50 for row in stretches.values())
    report.target("the least favourable stretch takes", worst, at_most=1)
