import asyncio

import pytest
from strands import Agent
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import BeforeModelCallEvent
from strands.multiagent import GraphBuilder
from strands.session.snapshot_session_manager import SnapshotSessionManager
from strands.storage import LocalFileStorage

import turnkeep
from tests.integrations.drivers import strands as driver
from tests.support.frameworks import SECRET, assert_portable, play, requests_in, statuses
from turnkeep.integrations.strands import TurnkeepSessionManager
from turnkeep.testing import Stage, Step

DONE = Step("Done.")


def agent_with(manager, folder, *script, **options):
    return driver.agents_for(Stage(folder, "s", None, script), manager, **options)[0]


def said(agent):
    return [(message["role"], message["content"]) for message in agent.messages]


@pytest.mark.parametrize("with_run", [False, True])
def test_a_trimmed_and_edited_list_comes_back_as_from_strands_own_storage(store, tmp_path, with_run):
    def agents(*script):
        managers = (
            TurnkeepSessionManager("s", store),
            SnapshotSessionManager("s", storage=LocalFileStorage(str(tmp_path))),
        )
        for manager in managers:
            yield (
                manager,
                agent_with(
                    manager, tmp_path, *script, conversation_manager=SlidingWindowConversationManager(6)
                ),
            )

    for turn in range(4):
        for manager, agent in agents(Step("Look.", {f"c{turn}": "look"}), DONE):
            agent.state.set("turn", turn)
            if turn == 2:
                agent.messages[-1]["content"] = [{"text": "Edited."}]
            if with_run and isinstance(manager, TurnkeepSessionManager):
                with manager.run(f"Turn {turn}") as prompt:
                    agent(prompt)
            else:
                agent(f"Turn {turn}")
        (_, ours), (_, theirs) = agents()
        assert (said(ours), ours.state.get()) == (said(theirs), {"turn": turn})
    assert len(ours.messages) <= 6
    assert (len(store.read("s").transcript()), store.usage.total().requests) == (16, 8)


def test_blocks_of_any_kind_come_back_and_are_stored_once(store, tmp_path):
    image = {"image": {"format": "png", "source": {"bytes": b"\xff\xfe" * 4000}}}
    content = [image, {"text": f"Pay the invoice with {SECRET}"}, {"hologram": {"$part": [2**70, "\ud800"]}}]
    agent = agent_with(TurnkeepSessionManager("s", store), tmp_path)
    agent.messages.append({"role": "user", "content": content, "tracking_id": "t"})
    agent._session_manager.append_message(agent.messages[0], agent)
    assert said(agent_with(TurnkeepSessionManager("s", store), tmp_path)) == [("user", content)]
    assert len(str(store.read("s").entries.items("strands"))) < 2000
    store.redact(SECRET)
    assert SECRET not in str(agent_with(TurnkeepSessionManager("s", store), tmp_path).messages)


def test_a_session_is_an_ordinary_one_and_takes_in_what_the_plain_api_adds(store, tmp_path):
    play(driver, store, tmp_path, "Pay the invoice", Step("Look.", {"c": "look"}), DONE)
    assert_portable(store, "s", "invoice", "The look tool has run.")
    play(driver, store, tmp_path, "More?", DONE)
    assert "That is all." in requests_in(tmp_path)[-1]


def test_an_agent_that_lives_on_sees_what_another_has_added_and_without_a_run_is_refused(store, tmp_path):
    agent = agent_with(manager := TurnkeepSessionManager("s", store), tmp_path, DONE, DONE)
    stale = agent_with(TurnkeepSessionManager("s", store), tmp_path, DONE)
    play(driver, store, tmp_path, "From elsewhere", DONE)
    with pytest.raises(turnkeep.InvalidState, match="has changed"):
        stale("Late")
    with manager.run("From here") as prompt:
        agent(prompt)
    assert [one.text for one in store.read("s").transcript() if one.is_prompt] == [
        "From elsewhere",
        "From here",
    ]
    assert len(agent.messages) == 4


def test_a_new_prompt_passes_over_a_held_call(store, tmp_path):
    play(driver, store, tmp_path, "Hi", Step("Both.", {"a": "look", "b": "refund"}))
    assert play(driver, store, tmp_path, "Forget it.", DONE) == "Done."
    assert statuses(store, "s") == {"look": "finished", "refund": "skipped"}
    assert (
        "never started" in requests_in(tmp_path)[-1] and "The look tool has run." in requests_in(tmp_path)[-1]
    )


def test_an_interrupt_that_belongs_to_no_call_is_a_held_call_of_its_own(store, tmp_path):
    answers = []

    def ask(event: BeforeModelCallEvent) -> None:
        answers.append(event.interrupt("budget", reason="May I spend?"))

    def turn(given):
        agent = agent_with(manager := TurnkeepSessionManager("s", store), tmp_path, DONE)
        agent.add_hook(ask)
        with manager.run(given) as prompt:
            return agent(prompt)

    turn("Hi")
    [call] = store.read("s").open_calls
    assert (call.name, call.arguments, call.status) == ("interrupt", {"value": "May I spend?"}, "waiting")
    store.control("s").finish_tool(call.key, "Up to ten.")
    assert (str(turn(None)).strip(), answers, store.read("s").status) == ("Done.", ["Up to ten."], "idle")
    assert "interrupt" not in requests_in(tmp_path)[-1]


def test_a_graph_goes_on_at_the_node_that_failed(store, tmp_path):
    def graph(*script):
        stage, builder = Stage(tmp_path, "s", None, script), GraphBuilder()
        for name in ("one", "two"):
            builder.add_node(Agent(driver.Scripted(stage), callback_handler=None, retry_strategy=None), name)
        builder.add_edge("one", "two")
        builder.set_max_node_executions(9)
        return builder.set_session_manager(TurnkeepSessionManager("s", store)).build()

    with pytest.raises(Exception, match="scripted model failed"):
        asyncio.run(graph(Step("First."), Step(fails=True)).invoke_async("Go"))
    assert "First." in str(store.read("s").entries.items("strands"))
    assert graph().state.results["one"]


def test_a_manager_serves_one_agent(store, tmp_path):
    manager = TurnkeepSessionManager("s", store)
    with pytest.raises(turnkeep.InvalidState, match="to an Agent"), manager.run("Hi"):
        pass
    agent_with(manager, tmp_path)
    with pytest.raises(turnkeep.InvalidInput, match="of its own"):
        agent_with(manager, tmp_path)
