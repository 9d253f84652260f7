import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkeep
from tests.support.spending import opening_event, spend
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep import Todo

STATUS_AFTER = {"pause": "paused", "resume": "active", "complete": "complete"}


@settings(max_examples=10)
@given(
    steps=st.lists(
        st.sampled_from(["set", "spend", "spend", "clear", *STATUS_AFTER]), min_size=6, max_size=20
    )
)
def test_the_goal_follows_its_model(store, steps):
    with store.create(uuid.uuid4().hex) as session:
        status, used = None, 0
        for verb in ["set", *steps]:
            if verb == "set":
                session.goal.set("ship", token_budget=15)
                status, used = "active", 0
            elif verb == "spend":
                session.add_user("go")
                spend(session, 10)
                used += 10 * (status == "active")
            elif verb == "clear":
                session.goal.clear()
                status = None
            elif status is None or (status == "complete" and verb != "complete"):
                with pytest.raises(turnkeep.InvalidState):
                    getattr(session.goal, verb)()
            else:
                getattr(session.goal, verb)()
                status = STATUS_AFTER[verb]
            goal = store.read(session.id).goal.get()
            shown = "budget_limited" if status == "active" and used >= 15 else status
            assert (goal and (goal.status, goal.tokens_used)) == (status and (shown, used))


def test_a_failed_request_is_charged_and_a_larger_budget_revives_the_goal(session):
    session.goal.set("ship", token_budget=100)
    session.add_user("go")
    with pytest.raises(ConnectionError), session.reply(session.history("anthropic")) as reply:
        reply.feed(opening_event(120))
        raise ConnectionError
    goal = session.goal.get()
    assert (goal.status, goal.tokens_used) == ("budget_limited", 120)
    assert goal.time_used > 0
    assert session.goal.set_budget(token_budget=500).status == "active"
    assert session.goal.set_budget(time_budget=goal.time_used).status == "budget_limited"


def test_a_slow_verifier_cannot_complete_the_next_goal(session):
    first = session.goal.set("one")
    session.goal.set("two")
    with pytest.raises(turnkeep.InvalidState, match="replaced"):
        session.goal.complete(first.id)
    assert session.goal.get().status == "active"


def test_goal_and_todos_follow_rewind_and_fork_and_nothing_is_refunded(session):
    session.goal.set("ship")
    session.todos.set(["write"])
    prompt = session.add_user("go")
    spend(session, 10)
    session.todos.set([Todo("write", "completed"), {"content": "test", "priority": "high"}])
    session.goal.complete()
    later = [Todo("write", "completed"), Todo("test", priority="high")]
    assert session.fork().todos.get() == later

    fork = session.fork(before=prompt.id)
    session.rewind(prompt.id)
    for each in (session, fork):
        assert each.todos.get() == [Todo("write")]
        assert (each.goal.get().status, each.goal.get().tokens_used) == ("active", 10)
    fork.add_user("again")
    spend(fork, 5)
    assert (session.goal.get().tokens_used, fork.goal.get().tokens_used) == (10, 15)
    session.redo()
    assert (session.todos.get(), session.goal.get().status) == (later, "complete")


def test_bad_todos_and_goals_change_nothing(session):
    session.todos.set(["keep"])
    for bad in (
        "text",
        [Todo("x", "done")],
        [{"status": "pending"}],
        [{"content": "x", "state": "y"}],
        [" "],
        [3],
    ):
        with pytest.raises(turnkeep.InvalidInput):
            session.todos.set(bad)
    for objective, budget in ((" ", 1), (None, 1), ("x", -1), ("x", 1.5)):
        with pytest.raises(turnkeep.InvalidInput):
            session.goal.set(objective, token_budget=budget)
    assert (session.todos.get(), session.goal.get()) == ([Todo("keep")], None)


def test_a_reminder_is_stored_once_for_the_model_alone(store, session):
    turn(session, "hi", "hello")
    assert session.remind() is None
    session.goal.set("ship it")
    session.todos.set(["write tests"])
    assert "write tests" in session.remind().text
    assert not session.needs_reply
    turn(session, "go on", "fine")
    live = session.history("anthropic").request
    session.close()

    resumed = store.resume("s")
    assert resumed.remind() is None
    assert resumed.history("anthropic").request == live
    assert "ship it" in str(live)
    assert texts(resumed) == ["hi", "hello", "go on", "fine"]
    resumed.compact("so far")
    assert "ship it" in resumed.remind().text


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "openai-responses", "gemini", "bedrock"])
def test_a_reminder_between_a_call_and_its_result_spoils_neither(session, format):
    session.goal.set("ship it")
    session.add_user("go")
    [call] = ask_for_tools(session, "ls")
    session.remind()
    session.run_tool(call, lambda: "app.py")
    tools = [{"name": "ls", "input_schema": {"type": "object"}}]
    history = session.history(format, tools=tools)
    assert turnkeep.check(history.messages, format, tools=tools) == []
    assert str(history.messages).index("app.py") < str(history.messages).index("ship it")
