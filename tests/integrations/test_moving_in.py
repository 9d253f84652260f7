import asyncio
import dataclasses
import pickle
import sqlite3
import sys
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, interrupt
from pydantic_ai import Agent
from pydantic_ai.conversation import ConversationTypeAdapter
from pydantic_ai.models.test import TestModel

import turnkeep
from turnkeep.integrations.langgraph import TurnkeepSaver
from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
built = []


@dataclasses.dataclass
class Card:
    number: str

    def __post_init__(self):
        built.append(self.number)


def add_all(state, writes):
    for write in writes:
        state = add_messages(state, write)
    return state


class State(MessagesState):
    card: Card


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=3)]
    card: Card


def graph_with(saver, state=State):
    def model(given):
        text = interrupt("Sure?") if given["messages"][-1].text == "ask" else "ok"
        return {"messages": [AIMessage(text, usage_metadata=USAGE)], "card": Card("4242")}

    return StateGraph(state).add_node("model", model).add_edge(START, "model").compile(saver)


def thread(id):
    return {"configurable": {"thread_id": id}}


def history(saver, id, state):
    """Not the ids of prompts, which a `DeltaChannel` makes up anew each time."""
    snapshots = graph_with(saver, state).get_state_history(thread(id))
    return [
        (
            [m.text for m in one.values["messages"]],
            one.values.get("card"),
            one.next,
            one.metadata,
            one.interrupts,
        )
        for one in snapshots
    ]


def fill(saver, state=State):
    for id, text in [("a", "one"), ("a", "two"), ("a", "three"), ("b", "ask")]:
        graph_with(saver, state).invoke({"messages": [text]}, thread(id))


@pytest.mark.parametrize("state", [State, DeltaState])
@pytest.mark.parametrize("way", ["import", "copy_from"])
def test_threads_move_in_whole_and_go_on(store, tmp_path, way, state):
    path, saver = tmp_path / "old.db", TurnkeepSaver(store)

    def move():
        built.clear()
        if way == "copy_from":
            return saver.copy_from(old) > 0
        report = turnkeep.import_sessions(store, path)
        assert (built, report.files[0].format, report.damaged, report.skipped) == ([], "langgraph", [], [])
        return bool(report.imported)

    with SqliteSaver.from_conn_string(str(path)) as old:
        fill(old, state)
        assert (move(), move()) == (True, False)
        graph_with(old, state).invoke({"messages": ["four"]}, thread("a"))
        assert move()
        assert [history(saver, id, state) for id in "ab"] == [history(old, id, state) for id in "ab"]
    assert (store.usage.total().input_tokens, store.read("a").info().source) == (400, "langgraph")
    assert len(graph_with(saver, state).invoke({"messages": ["five"]}, thread("a"))["messages"]) == 10
    assert graph_with(saver, state).invoke(Command(resume="yes"), thread("b"))["messages"][-1].text == "yes"
    assert (len(store.read("a").transcript()), len(store.read("a").branches())) == (10, 1)


def test_a_thread_is_never_mixed_with_another_session_of_its_name(store):
    old, saver = InMemorySaver(), TurnkeepSaver(store)
    fill(old)
    graph_with(saver).invoke({"messages": ["mine"]}, thread("a"))
    with store.create("b") as plain:
        plain.add_user("mine")
    for id in "ab":
        with pytest.raises(turnkeep.InvalidState):
            saver.copy_from(old, [id])
        assert store.read(id).transcript()[0].text == "mine"


@pytest.mark.parametrize(
    ("kind", "data", "complaint"),
    [
        ("pickle", pickle.dumps(1), "pickle"),
        ("msgpack+aes", b"x", "encrypted"),
        ("msgpack", b"\xc1", "cannot be read"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_costs_only_its_thread(store, tmp_path, kind, data, complaint):
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as old:
        fill(old)
    with closing(sqlite3.connect(tmp_path / "old.db")) as file, file:
        file.execute("UPDATE checkpoints SET type = ?, checkpoint = ? WHERE thread_id = 'a'", (kind, data))
    [report] = turnkeep.import_sessions(store, tmp_path / "old.db").files
    assert report.imported == ["b"] and complaint in report.problems[0]


def test_a_file_whose_framework_is_missing_says_what_to_install(store, tmp_path, monkeypatch):
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as old:
        fill(old)
    for name in [name for name in sys.modules if name.startswith("turnkeep.integrations.langgraph")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.1")
    [report] = turnkeep.import_sessions(store, tmp_path / "old.db").files
    assert report.failed and "turnkeep[langgraph]" in report.skipped[0]


@pytest.mark.parametrize("form", ["list", "lines", "conversation"])
def test_pydantic_ais_messages_move_in_and_go_on(store, tmp_path, form):
    def weather() -> str:
        return "sunny"

    agent, path, results = (
        Agent(TestModel(), system_prompt="Be brief.", tools=[weather]),
        tmp_path / "chat.json",
        [],
    )
    for prompt in ("one", "two"):
        earlier = results[-1].conversation if results else None
        results.append(
            agent.run_sync(prompt, conversation=earlier, conversation_id=None if earlier else "chat-1")
        )
        forms = {
            "list": results[-1].all_messages_json(),
            "lines": b"\n".join(result.new_messages_json() for result in results),
            "conversation": ConversationTypeAdapter.dump_json(results[-1].conversation),
        }
        path.write_bytes(forms[form])
        assert turnkeep.import_sessions(store, path).imported == ["chat-1"]
    (tmp_path / "copy.json").write_bytes(b"\xef\xbb\xbf" + forms["list"])
    assert turnkeep.import_sessions(store, tmp_path / "copy.json").unchanged == ["chat-1"]
    conversations = TurnkeepConversationStore(store)
    loaded = asyncio.run(conversations.load("chat-1"))
    assert loaded.messages == results[-1].all_messages()
    assert store.usage.total().input_tokens == loaded.usage.input_tokens == results[-1].usage.input_tokens
    agent.run_sync("three", conversation=loaded, capabilities=[conversations.capability()])
    assert [one.text for one in store.read("chat-1").transcript() if one.is_prompt] == ["one", "two", "three"]


def test_a_message_that_pydantic_ai_refuses_is_reported_and_the_rest_come_in(store, tmp_path):
    messages = Agent(TestModel()).run_sync("one").all_messages_json()
    (tmp_path / "chat.json").write_bytes(messages[:-1] + b', {"kind": "hologram"}]')
    [report] = turnkeep.import_sessions(store, tmp_path / "chat.json").files
    assert "message 3 is left out" in report.problems[0]
    assert len(store.read(report.imported[0]).transcript()) == 2
