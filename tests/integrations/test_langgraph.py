import asyncio
import dataclasses
import itertools
import operator
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

import turnkeep
from tests.support.frameworks import SECRET, assert_portable, effects, kill_when, note_effect, statuses
from turnkeep import aio
from turnkeep.integrations.langgraph import TurnkeepSaver

CONFIG = {"configurable": {"thread_id": "s"}}
CHARGED = "charged five euros to the card"


def add_all(state, writes):
    for write in writes:
        state = add_messages(state, write)
    return state


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=6)]


class ListState(TypedDict):
    messages: Annotated[list, operator.add]


@dataclasses.dataclass
class Card:
    number: str


@dataclasses.dataclass(eq=False)
class Table:
    rows: list

    def __eq__(self, other):
        raise ValueError("The truth value of a table is ambiguous")


def graph_with(saver, folder, state=MessagesState, pause=0, task_each=False):
    @tool
    def slow() -> str:
        """Takes its time."""
        note_effect(folder, "slow")
        time.sleep(pause)
        return "slept"

    @tool
    def charge() -> str:
        """Charges the card."""
        note_effect(folder, "charge")
        return CHARGED

    def model(given):
        if isinstance(given["messages"][-1], ToolMessage):
            return {"messages": [AIMessage("done")]}
        turn = len(given["messages"])
        calls = [{"name": name, "args": {}, "id": f"{name}{turn}"} for name in ("slow", "charge")]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    def one_task_each(given):
        return [Send("tools", [call]) for call in given["messages"][-1].tool_calls]

    builder = StateGraph(state).add_node("model", model).add_node("tools", ToolNode([slow, charge]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", one_task_each if task_each else tools_condition).compile(
        saver
    )


def ask(graph, text, config=CONFIG, **options):
    return graph.invoke({"messages": [HumanMessage(text)]}, config, **options)["messages"]


def texts(store, id="s"):
    return [message.text for message in store.read(id).transcript()]


def put(saver, **values):
    checkpoint = {**empty_checkpoint(), "channel_values": values}
    return saver.put(CONFIG, checkpoint, {}, dict.fromkeys(values, 1))


def test_the_conformance_package_passes_81_of_81(open_store):
    store, made = open_store(durability="process"), itertools.count()

    @checkpointer_test(name="turnkeep")
    async def factory():
        yield TurnkeepSaver(aio.Store(store.namespace(str(next(made)))))

    results = asyncio.run(validate(factory)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


@pytest.mark.parametrize(
    ("state", "durability"),
    [
        *((state, "sync") for state in (MessagesState, DeltaState, ListState)),
        (MessagesState, "async"),
        (MessagesState, "exit"),
        (DeltaState, "exit"),
    ],
)
def test_history_equals_the_in_memory_savers_and_each_message_is_stored_once(
    store, tmp_path, state, durability
):
    def history(saver):
        snapshots = graph_with(saver, tmp_path, state).get_state_history(CONFIG)
        return [(s.next, s.metadata, [m.content for m in s.values.get("messages", [])]) for s in snapshots]

    reference, graph = InMemorySaver(), graph_with(TurnkeepSaver(store), tmp_path, state)
    for _ in range(3):
        ask(graph_with(reference, tmp_path, state), "pay the invoice", durability=durability)
        messages = ask(graph, "pay the invoice", durability=durability)
    assert history(TurnkeepSaver(store)) == history(reference)
    assert graph_with(TurnkeepSaver(store), tmp_path, state).get_state(CONFIG).values["messages"] == messages
    assert [message.text for message in store.log("s", "langgraph").messages()] == [
        m.content for m in messages
    ]
    if durability == "sync":
        kept = str(store.read("s").entries.items("langgraph"))
        assert CHARGED not in kept and "pay the invoice" not in kept
    assert_portable(store, "s", "invoice", CHARGED)


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_going_back_in_time_becomes_a_branch(store, tmp_path, state):
    graph = graph_with(TurnkeepSaver(store), tmp_path, state)
    ask(graph, "one")
    after_one = graph.get_state(CONFIG).config
    abandoned = ask(graph, "two")
    after_two = graph.get_state(CONFIG).config
    messages = ask(graph, "three", after_one)
    assert texts(store) == [message.content for message in messages] and "two" not in texts(store)
    assert len(store.read("s").branches()) == 2
    assert (
        graph_with(TurnkeepSaver(store), tmp_path, state).get_state(after_two).values["messages"] == abandoned
    )


def test_a_message_that_gets_its_id_after_it_is_stored_is_stored_once(store, tmp_path):
    """LangGraph gives no id to plain text for a reducer of one's own, so a snapshot has it first."""
    graph = graph_with(TurnkeepSaver(store), tmp_path, DeltaState)
    for text in ("one", "one", "two"):
        messages = graph.invoke({"messages": [text]}, CONFIG)["messages"]
    stored = store.log("s", "langgraph").messages()
    assert [one.text for one in stored] == [one.content for one in messages] == texts(store)
    again = graph_with(TurnkeepSaver(store), tmp_path, DeltaState).get_state(CONFIG).values["messages"]
    assert again[:10] == messages[:10] and all(one.id for one in again)


def test_trimming_keeps_the_transcript_and_an_edit_replaces_the_message(store, tmp_path):
    graph = graph_with(TurnkeepSaver(store), tmp_path)
    first = ask(graph, "one")
    graph.update_state(CONFIG, {"messages": [RemoveMessage(message.id) for message in first[:-1]]})
    messages = ask(graph, "two")
    assert (len(messages), len(texts(store))) == (6, 10)
    graph.update_state(CONFIG, {"messages": [AIMessage("edited", id=messages[-1].id)]})
    assert texts(store)[-2:] == [CHARGED, "edited"]


def test_a_message_changed_in_place_is_saved_as_changed(store):
    saver, message = TurnkeepSaver(store), HumanMessage("hi", id="1", additional_kwargs={"seen": []})
    before = put(saver, messages=[message])
    message.additional_kwargs["seen"].append(True)
    put(saver, messages=[message])
    loaded = [saver.get(config)["channel_values"]["messages"][0] for config in (before, CONFIG)]
    assert [one.additional_kwargs["seen"] for one in loaded] == [[], [True]]


def test_values_of_any_kind_come_back_and_redaction_reaches_them(store):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 20}}
    values = {
        "messages": [
            HumanMessage([image, {"type": "hologram"}, f"use {SECRET}"], extra="field"),
            ToolMessage("a lone \ud800", tool_call_id="c", artifact={1: {2}, "$part": Card(SECRET)}),
            "no message at all",
        ],
        "odd": {"$": "span", 1: b"\xff", "big": 2**70, "when": datetime(2026, 1, 1, tzinfo=UTC)},
        "files": {name: name * 400 + SECRET for name in "ab"},
        "card": Card(SECRET),
        "sends": [Send("node", {"n": 1})],
    }
    put(saver := TurnkeepSaver(store), **values)
    assert TurnkeepSaver(store).get(CONFIG)["channel_values"] == values
    store.redact(SECRET)
    redacted = saver.get(CONFIG)["channel_values"]
    assert isinstance(redacted["card"], Card) and SECRET not in repr(redacted)


def test_an_artifact_that_cannot_be_compared_is_stored_once(store):
    saver, message = TurnkeepSaver(store), ToolMessage("rows", tool_call_id="c", artifact=Table([1]))
    put(saver, messages=[message])
    put(saver, messages=[message, AIMessage("done")])
    assert TurnkeepSaver(store).get(CONFIG)["channel_values"]["messages"][0].artifact.rows == [1]
    assert len(store.log("s", "langgraph").messages()) == 2


def test_text_redacted_during_a_run_is_not_given_to_the_next(store):
    saver, message = TurnkeepSaver(store), HumanMessage(f"use {SECRET}", id="1")
    with saver.run("s"):
        put(saver, messages=[message])
        store.redact(SECRET)
        put(saver, messages=[message])
    assert SECRET not in repr(saver.get(CONFIG))


@pytest.mark.parametrize(("values", "commits"), [([0, 1, 2], 1), ([0, range(3), 2], None)])
def test_writes_that_wait_share_a_commit_and_a_bad_one_fails_alone(store, values, commits):
    saver = TurnkeepSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
    config, thread = put(saver), saver._thread("s")
    head = store._db.query("SELECT head FROM sessions")[0][0]
    with ThreadPoolExecutor(3) as pool, thread._lock:
        writes = [pool.submit(saver.put_writes, config, [("n", v)], str(i)) for i, v in enumerate(values)]
        while len(thread._changes._waiting) < 3:
            time.sleep(0.001)
    assert [write.exception() is None for write in writes] == [type(value) is int for value in values]
    stored = [value for *_, value in TurnkeepSaver(store).get_tuple(config).pending_writes]
    assert stored == [value for value in values if type(value) is int]
    assert commits in (None, store._db.query("SELECT head FROM sessions")[0][0] - head)


def test_a_pickle_is_neither_stored_nor_loaded(store):
    saver = TurnkeepSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
    with pytest.raises(turnkeep.InvalidInput, match="pickle"):
        put(saver, value=range(3))
    put(saver, value=1)
    log = store.log("s", "langgraph")
    [(key, record)] = log.entries("c/").items()
    record["values"]["value"] = {"$": "serialized", "v": ["pickle", pickle.dumps(1)]}
    log.write(entries={key: record})
    with pytest.raises(turnkeep.InvalidInput, match="pickle"):
        saver.get(CONFIG)


def test_an_asynchronous_graph_resumes_an_interrupt_inside_a_subgraph(store):
    class State(MessagesState):
        answer: Any

    def build():
        inner = StateGraph(State).add_node("ask", lambda _: {"messages": [AIMessage(interrupt("sure?"))]})
        outer = StateGraph(State).add_node("inner", inner.add_edge(START, "ask").compile())
        return outer.add_edge(START, "inner").compile(TurnkeepSaver(aio.Store(store)))

    async def main():
        await build().ainvoke({"messages": ["hello"]}, CONFIG)
        assert [one.value for one in (await build().aget_state(CONFIG)).interrupts] == ["sure?"]
        graph = build()
        async with graph.checkpointer.run("s") as config:
            await graph.ainvoke(Command(resume="yes"), config)

    asyncio.run(main())
    assert texts(store) == ["hello", "yes"]


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_a_pruned_or_copied_thread_keeps_its_state_and_goes_on(store, tmp_path, state):
    graph = graph_with(saver := TurnkeepSaver(store), tmp_path, state)
    ask(graph, "one")
    messages, count = ask(graph, "two"), len(list(saver.list(CONFIG)))
    saver.copy_thread("s", "copy")
    saver.prune(["s"])
    assert len(list(saver.list(CONFIG))) < count / 2
    assert graph.get_state(CONFIG).values["messages"] == messages
    saver.delete_thread("s")
    assert ask(graph, "three", {"configurable": {"thread_id": "copy"}})[:10] == messages
    assert (len(ask(graph, "anew")), len(texts(store, "copy"))) == (5, 15)


def child(target, folder, task_each):
    saver = TurnkeepSaver(turnkeep.open(target))
    with saver.run("s") as config:
        ask(
            graph_with(saver, folder, pause=600, task_each=task_each),
            "pay",
            config,
            durability="sync",
        )


@pytest.mark.parametrize(("task_each", "charges"), [(True, 1), (False, 2)])
def test_after_a_kill_langgraph_reruns_every_task_that_had_not_ended(
    store, target, tmp_path, task_each, charges
):
    graph = graph_with(saver := TurnkeepSaver(store), tmp_path, task_each=task_each)

    def charged():
        return len(effects(tmp_path)) == 2 and (not task_each or saver.get_tuple(CONFIG).pending_writes)

    def second_run_fails():
        with pytest.raises(turnkeep.SessionBusy), saver.run("s"):
            pass
        with pytest.raises(turnkeep.SessionBusy):
            ask(graph, "again", durability="sync")

    kill_when(
        charged,
        child,
        *(target, tmp_path, task_each),
        while_alive=second_run_fails,
    )
    assert statuses(store, "s") == {"slow": "unknown", "charge": "unknown"}
    with saver.run("s", wait=10) as config:
        graph.invoke(None, config)
    assert effects(tmp_path) == ["charge"] * charges + ["slow"] * 2
    assert texts(store) == ["pay", "", "slept", CHARGED, "done"]
