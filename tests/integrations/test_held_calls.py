"""Approvals, handoffs and retries by the ways that the scenarios do not take."""

import asyncio
import json

import agents
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

import turnkeep
from tests.integrations.drivers import google_adk, langgraph, openai_agents, pydantic_ai, strands
from tests.support.frameworks import UNKNOWN, effects, note_effect, play, requests_in, statuses
from turnkeep.integrations.langgraph import TurnkeepSaver, repaired, wrap_tool_call
from turnkeep.integrations.openai_agents import TurnkeepSession
from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore
from turnkeep.testing import Stage, Step

DONE = Step("Done.")


@pytest.fixture
def store(tmp_path):
    """The scenarios cover both databases."""
    with turnkeep.open(tmp_path / "store.db", durability="process") as store:
        yield store


def held(store):
    return [call.key for call in store.read("s").open_calls if call.status == "waiting"]


@pytest.mark.parametrize("driver", [openai_agents, pydantic_ai, langgraph, strands])
def test_one_approval_of_two_runs_its_call_and_leaves_the_other_waiting(store, tmp_path, driver):
    play(driver, store, tmp_path, "Hi", Step("Both.", {"a": "refund", "b": "refund"}))
    first, second = held(store)
    store.control("s").approve(first)
    play(driver, store, tmp_path, None)
    assert (store.read("s").status, held(store), effects(tmp_path)) == ("waiting", [second], ["refund"])
    store.control("s").finish_tool(second, "Paid by hand.")
    assert play(driver, store, tmp_path, None, DONE) == "Done."
    assert "Paid by hand." in requests_in(tmp_path)[-1] and effects(tmp_path) == ["refund"]


@pytest.mark.parametrize("driver", [openai_agents, pydantic_ai, langgraph, google_adk, strands])
def test_a_call_is_held_while_another_of_its_round_still_runs(store, tmp_path, driver):
    async def main():
        stage = Stage(tmp_path, "s", "Hi", [Step("Both.", {"a": "slow", "b": "refund"})], hangs=True)
        run = asyncio.create_task(driver.drive(store, stage))
        while statuses(store, "s") != {"slow": "running", "refund": "waiting"} or not effects(tmp_path):
            assert not run.done()
            await asyncio.sleep(0.01)
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(asyncio.wait_for(main(), 60))
    store.control("s").approve(*held(store))
    play(driver, store, tmp_path, None, DONE)
    assert effects(tmp_path) == ["refund", "slow"] and UNKNOWN in requests_in(tmp_path)[-1]


def test_an_approval_reaches_a_graph_that_was_cut_off_before_it_could_pause(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("turnkeep.integrations.langgraph._run.GraphRun.end", lambda _: None)
        play(langgraph, store, tmp_path, "Hi", Step("Refund.", {"a": "refund"}))
    store.control("s").approve(*held(store))
    assert (play(langgraph, store, tmp_path, None, DONE), effects(tmp_path)) == ("Done.", ["refund"])


def with_runner(store, agent, input, **options):
    async def main():
        async with TurnkeepSession("s", store).run(**options) as durable:
            return await agents.Runner.run(agent, input, **durable)

    return asyncio.run(main())


def openai_agent(tmp_path, *script):
    return openai_agents.agent_for(Stage(tmp_path, "s", None, script))


@pytest.mark.parametrize("approves", [True, False])
def test_a_decision_reaches_a_runner_that_is_called_directly(store, tmp_path, approves):
    agent = openai_agent(
        tmp_path, Step("Both.", {"a": "look", "b": "refund"}), Step("More.", {"c": "look"}), DONE
    )
    with_runner(store, agent, "Hi")
    store.control("s").approve(*held(store)) if approves else store.control("s").deny(*held(store), "No way.")
    assert with_runner(store, agent, []).final_output == "Done."
    assert all(("The refund tool" if approves else "No way.") in one for one in requests_in(tmp_path)[1:])
    assert (effects(tmp_path).count("refund"), store.read("s").status) == (approves, "idle")


def test_a_retried_request_to_a_runner_that_is_called_directly_is_stored_and_sent_once(store, tmp_path):
    agent = openai_agent(tmp_path, Step("Look.", {"a": "look"}), Step(fails=True), DONE, Step("Again."), DONE)
    with pytest.raises(ConnectionError):
        with_runner(store, agent, "Hi there", key="k")
    assert "scripted model failed" in store.read("s").ending.reason
    for _ in range(2):
        with_runner(store, agent, "Hi there", key="k")
    assert len(set(requests_in(tmp_path)[1:])) == 1
    assert [one.text for one in store.read("s").transcript() if one.role != "tool" and one.text] == [
        "Hi there",
        "Look.",
        "Again.",
    ]
    with_runner(store, agent, "Next", key="l")
    with pytest.raises(turnkeep.InvalidState, match="has moved on"):
        with_runner(store, agent, "Hi there", key="k")


@pytest.mark.parametrize("prompt", [None, "Still there?"])
def test_after_a_handoff_and_a_failure_the_second_agent_goes_on(store, tmp_path, prompt):
    agent = openai_agent(tmp_path, Step("Over.", {"h": "transfer_to_second"}), Step(fails=True), DONE, DONE)
    agent.handoffs = [agents.handoff(agent.clone(name="second", instructions="You are second."))]
    with pytest.raises(ConnectionError):
        asyncio.run(TurnkeepSession("s", store).turn(agent, "Hi"))
    assert asyncio.run(TurnkeepSession("s", store).last_agent(agent)).name == "second"
    for input in (prompt, "A new matter"):
        asyncio.run(TurnkeepSession("s", store).turn(agent, input))
    assert [json.loads(one)[0] for one in requests_in(tmp_path)[2:]] == ["You are second.", "Be brief."]


@pytest.mark.parametrize("approves", [True, False])
def test_a_subagent_that_needs_an_approval_holds_its_call_and_goes_on(store, tmp_path, approves):
    def turn(prompt, *script):
        inner = openai_agent(tmp_path, *script)
        outer = inner.clone(name="outer", tools=[inner.as_tool("delegate", "Asks.")])
        return asyncio.run(TurnkeepSession("s", store).turn(outer, prompt))

    turn("Hi", Step("Asking.", {"d": "delegate"}), Step("Both.", {"a": "look", "b": "refund"}))
    store.control("s").approve(*held(store)) if approves else store.control("s").deny(*held(store), "No way.")
    assert turn(None, *[Step("Refunded.")] * approves, DONE).final_output == "Done."
    assert (effects(tmp_path), store.read("s").status) == (["look", *["refund"] * approves], "idle")
    assert store.usage.total().requests == 3 + approves


def test_a_tool_that_deferred_itself_is_not_run_again(store, tmp_path):
    conversations = TurnkeepConversationStore(store)
    model = pydantic_ai.model_for(Stage(tmp_path, "s", None, [Step("Shipping.", {"a": "ship"}), DONE]))
    agent = Agent(model, output_type=[str, DeferredToolRequests], capabilities=[conversations.capability()])

    @agent.tool_plain
    def ship() -> str:
        note_effect(tmp_path, "ship")
        raise CallDeferred

    for prompt in ("Hi", None):
        assert agent.run_sync(prompt, conversation_id="s").output.calls
    store.control("s").finish_tool(*held(store), {"parcel": 7})
    assert (agent.run_sync(conversation_id="s").output, effects(tmp_path)) == ("Done.", ["ship"])


def test_a_chat_that_a_browser_posts_back_is_stored_once_and_an_edit_is_a_branch(store, tmp_path):
    stage = Stage(tmp_path, "s", None, [Step("Look.", {"a": "look"}), DONE, Step("Two."), Step("Other.")])
    agent = pydantic_ai.agent_for(stage, [TurnkeepConversationStore(store).capability()])

    async def post(messages, text):
        prompt = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
        body = json.dumps({"id": "s", "trigger": "submit-message", "messages": [*messages, prompt]}).encode()
        results = []
        async for _ in VercelAIAdapter(agent, VercelAIAdapter.build_run_input(body)).run_stream(
            on_complete=results.append
        ):
            pass
        shown = VercelAIAdapter.dump_messages(results[0].all_messages())
        return [
            {**one.model_dump(mode="json", by_alias=True, exclude_none=True), "metadata": None}
            for one in shown
        ]

    first = asyncio.run(post([], "one"))
    asyncio.run(post(first, "two"))
    asyncio.run(post(first, "other"))
    assert [one.text for one in store.read("s").transcript()][-3:] == ["Done.", "other", "Other."]
    assert (len(store.log("s", "x").messages()), len(store.read("s").branches())) == (8, 2)


def reviewed_graph(store, tmp_path, *, journal, review=lambda state: interrupt("Go on?") and None, **options):
    def refund() -> str:
        """Refunds."""
        note_effect(tmp_path, "refund")
        return "Refunded."

    def model(state):
        calls = [
            {"id": id, "name": "refund", "args": {}} for id in "ab" if state["messages"][-1].type == "human"
        ]
        return {"messages": [AIMessage("" if calls else "Done.", tool_calls=calls)]}

    builder = (
        StateGraph(MessagesState)
        .add_node("model", model)
        .add_node("review", lambda state: review(state) or None)
    )
    builder.add_node("tools", ToolNode([refund], wrap_tool_call=wrap_tool_call if journal else None))
    builder.add_edge(START, "model").add_conditional_edges(
        "model", tools_condition, {"tools": "review", "__end__": "__end__"}
    )
    return (
        builder.add_edge("review", "tools")
        .add_edge("tools", "model")
        .compile(TurnkeepSaver(store), **options)
    )


def invoke(graph, input, **options):
    with graph.checkpointer.run("s", **options) as config:
        return graph.invoke(input, config)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_an_interrupt_outside_a_run_holds_the_calls(store, tmp_path, durability):
    graph = reviewed_graph(store, tmp_path, journal=False)
    graph.invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "s"}}, durability=durability)
    assert (store.read("s").status, len(held(store))) == ("waiting", 2)


def test_a_review_node_is_answered_once_all_its_calls_are_decided(store, tmp_path):
    answers = []
    graph = reviewed_graph(
        store, tmp_path, journal=True, review=lambda _: answers.append(interrupt("Go on?"))
    )
    invoke(graph, {"messages": ["Hi"]})
    first, second = held(store)
    store.control("s").approve(first)
    invoke(graph, None)
    assert (store.read("s").status, effects(tmp_path)) == ("waiting", [])
    store.control("s").deny(second, "Only one.")
    state = invoke(graph, None, answer=lambda calls: [call.denied for call in calls])
    assert (answers, effects(tmp_path)) == ([[False, True]], ["refund"])
    assert [one.text for one in state["messages"][2:]] == ["Refunded.", "Only one.", "Done."]
    assert (len(store.read("s").transcript()), store.read("s").status) == (5, "idle")


def test_a_denied_call_never_runs_even_with_no_journal(store, tmp_path):
    graph = reviewed_graph(store, tmp_path, journal=False, review=lambda _: None, interrupt_before=["tools"])
    invoke(graph, {"messages": ["Hi"]})
    for key in held(store):
        store.control("s").deny(key, "No way.")
    with pytest.raises(turnkeep.InvalidState, match="wrap_tool_call"):
        invoke(graph, None)
    assert effects(tmp_path) == []


@pytest.mark.parametrize("in_the_store", [True, False])
def test_an_interrupt_that_belongs_to_no_call_is_a_held_call_of_its_own(store, in_the_store):
    builder = StateGraph(MessagesState).add_node(
        "ask", lambda _: {"messages": [AIMessage(interrupt("Which?"))]}
    )
    graph = builder.add_edge(START, "ask").compile(TurnkeepSaver(store))
    invoke(graph, {"messages": ["Hi"]})
    assert [call.arguments for call in store.read("s").open_calls] == [{"value": "Which?"}]
    if in_the_store:
        store.control("s").finish_tool(*held(store), "Blue.")
    assert invoke(graph, None if in_the_store else Command(resume="Blue."))["messages"][-1].text == "Blue."
    assert (store.read("s").status, len(store.read("s").branches())) == ("idle", 1)


@pytest.mark.parametrize("by_id", [False, True])
def test_no_call_gets_the_answer_that_was_given_to_another(store, tmp_path, by_id):
    def refund(name: str) -> str:
        """Refunds."""
        return f"{name}: {interrupt(name)}, {interrupt(name)}"

    calls = [{"id": name, "name": "refund", "args": {"name": name}} for name in "ab"]
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([refund], wrap_tool_call=wrap_tool_call))
    graph = builder.add_edge(START, "tools").compile(TurnkeepSaver(store))
    state = invoke(graph, {"messages": ["Hi", AIMessage("", tool_calls=calls)]})
    for number in range(4):
        [asked] = state["__interrupt__"]
        answer = f"{asked.value}{number}"
        state = invoke(graph, Command(resume={asked.id: answer} if by_id else answer))
    assert [one.text for one in state["messages"][2:]] == ["a: a0, a1", "b: b2, b3"]


def test_the_journal_says_so_when_it_cannot_work(store, tmp_path):
    graph = reviewed_graph(store, tmp_path, journal=True, review=lambda _: None)
    with pytest.raises(turnkeep.InvalidState, match="lease"):
        graph.invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "t"}})
    with pytest.raises(turnkeep.InvalidInput, match="durability"), graph.checkpointer.run("s") as config:
        graph.invoke({"messages": ["Hi"]}, config, durability="exit")
    assert effects(tmp_path) == []


def test_a_repaired_history_has_one_result_straight_after_each_call():
    reply = AIMessage("", tool_calls=[{"id": id, "name": "t", "args": {}} for id in "ab"])
    late, stray, prompt = (
        ToolMessage("late", tool_call_id="a"),
        ToolMessage("stray", tool_call_id="z"),
        HumanMessage("Hi"),
    )
    mended = repaired([stray, reply, prompt, late, late])
    assert [one.text for one in mended] == ["", UNKNOWN, "late", "Hi"]
    assert repaired(mended) == mended
