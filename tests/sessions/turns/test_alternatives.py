import pytest

import turnkeep
from tests.support.turns import ask_for_tools, say, texts, turn


def test_regenerating_keeps_the_prompt_once_and_every_answer(store, session):
    turn(session, "earlier")
    prompt = session.add_user("question", key="request-1")
    answers = [say(session, "answer 0").id]
    for number in (1, 2):
        for _ in range(2):  # as a retried request would
            assert session.regenerate(answers[-1]).id == prompt.id
        assert session.add_user("question", key="request-1").id == prompt.id
        assert texts(session)[2:] == ["question"] and session.status == "running"
        answers.append(say(session, f"answer {number}").id)
    assert all(store.read("s").siblings(id) == answers for id in answers)
    assert len(session.branches()) == 3 and session.siblings(prompt.id) == [prompt.id]
    for number, id in enumerate(answers):
        session.switch(id)
        assert texts(session)[2:] == ["question", f"answer {number}"] and session.status == "idle"
        assert session.siblings(id) == answers


def test_a_turn_with_tools_is_one_alternative(session):
    session.add_user("question")
    ends = []
    for number in range(2):
        [call] = ask_for_tools(session, "tool")
        session.run_tool(call, lambda: "result")
        ends.append(say(session, f"answer {number}").id)
        if not number:
            turn(session, "later")
            session.regenerate(ends[0])
            assert texts(session) == ["question"]
    assert session.siblings(ends[0]) == session.siblings(ends[1]) == ends
    starts = session.siblings(session.transcript()[1].id)
    session.switch(starts[0])
    assert texts(session)[3:] == ["answer 0", "later", "answer to later"] and len(starts) == 2


@pytest.mark.parametrize("earlier", [0, 1])
def test_edited_prompts_are_siblings(session, earlier):
    for _ in range(earlier):
        turn(session, "earlier")
    prompts = [turn(session, "version 0").id]
    for number in (1, 2):
        session.rewind(prompts[-1])
        prompts.append(turn(session, f"version {number}").id)
    assert all(session.siblings(id) == prompts for id in prompts)


def test_a_popped_reply_and_a_parents_other_branch_are_no_alternatives(session):
    session.add_user("question")
    say(session, "popped")
    session.pop()
    first = say(session, "first")
    session.regenerate(first.id)
    second = say(session, "second")
    assert session.siblings(second.id) == [first.id, second.id]
    assert session.fork().siblings(second.id) == [second.id]


def test_regenerating_ends_a_stop_and_goes_back_across_a_compaction(store, session):
    session.add_user("question")
    ask_for_tools(session, "tool")
    store.control("s").stop()
    session.compact("summary")
    session.regenerate(session.transcript()[-1].id)
    assert session.status == "running" and [one.text for one in session.context()] == ["question"]


def test_a_reply_to_no_prompt_cannot_be_regenerated(session):
    [greeting] = session.append([{"role": "assistant", "content": "hello"}], "openai-chat")
    with pytest.raises(turnkeep.InvalidInput, match="no prompt"):
        session.regenerate(greeting.id)
    with pytest.raises(turnkeep.NotFound):
        session.siblings("99-nothing")
