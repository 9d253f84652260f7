import pytest

import turnkeep
from tests.support.turns import ask_for_tools, context_texts, say, texts, turn
from turnkeep.testing import Fault, inject


@pytest.fixture
def prompts(session):
    return [turn(session, name, name.upper()) for name in "abc"]


def test_rewinds_and_redos_nest(store, session, prompts):
    assert session.rewind(prompts[2].id).text == "c"
    session.rewind(prompts[0].id)
    assert texts(session) == []
    session.close()
    session = store.resume("s")
    session.redo()
    assert texts(session) == context_texts(session) == list("aAbB")
    session.redo()
    assert texts(session) == list("aAbBcC")
    with pytest.raises(turnkeep.InvalidState, match="no rewind"):
        session.redo()


def test_an_earlier_branch_is_listed_and_can_be_switched_to(session, prompts):
    session.rewind(prompts[1].id)
    turn(session, "x", "X")
    with pytest.raises(turnkeep.InvalidState, match="switch"):
        session.redo()
    active, earlier = session.branches()
    assert (active.active, active.prompt, earlier.active, earlier.prompt) == (True, "x", False, "b")
    assert earlier.parted_after == session.transcript()[1].id
    assert [message.text for message in session.transcript(branch=earlier.id)] == list("aAbBcC")
    session.switch(earlier.id)
    assert context_texts(session) == list("aAbBcC")
    assert [branch.prompt for branch in session.branches()] == ["c", "x"]


def test_a_wrong_message_is_refused_with_the_reason(store, session, prompts):
    stranger = store.create("other").add_user("a")
    session.rewind(prompts[2].id)
    wrong = {
        "nonsense": "message_not_found",
        stranger.id: "message_not_found",
        prompts[2].id: "off_branch",
        session.transcript()[1].id: "not_a_prompt",
    }
    for id, code in wrong.items():
        for step in (session.rewind, lambda id: session.fork(before=id)):
            with pytest.raises(turnkeep.TurnkeepError) as caught:
                step(id)
            assert caught.value.code == code
    assert texts(session) == list("aAbB") and len(store.sessions()) == 2


def test_a_late_result_stays_on_its_own_branch(session, prompts):
    prompt = session.add_user("d")
    [call] = ask_for_tools(session, "slow")
    session.start_tool(call)
    session.rewind(prompt.id)
    session.finish_tool(call, "late")
    assert texts(session) == context_texts(session) == list("aAbBcC")
    assert session.run_tool(call, pytest.fail).output == "late"
    session.redo()
    assert (texts(session)[-1], session.open_calls) == ("late", [])


def test_a_rewind_does_not_reopen_a_settled_call(session):
    session.add_user("go")
    [call] = ask_for_tools(session, "t")
    session.rewind(session.add_user("never mind").id)
    assert (session.open_calls, session.call(call.key).status) == ([], "skipped")


def test_going_to_and_fro_does_not_lengthen_the_branch(session, prompts):
    for _ in range(30):
        session.rewind(prompts[2].id)
        session.redo()
    for _ in range(30):
        session.rewind(session.add_user("x").id)
    assert len(session._writer.branch()) == 2


def test_pop_takes_one_item_and_never_makes_a_finished_call_look_new(session):
    session.append(
        [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
        ],
        format="anthropic",
    )
    assert session.pop().text == "ok"
    assert [call.status for call in session.open_calls] == ["unknown"]
    assert [session.pop().role, session.pop().role, session.pop()] == ["assistant", "user", None]


def test_pop_does_not_undo_a_compaction(session, prompts):
    session.compact("summary", keep_turns=1)
    assert session.pop().text == "C"
    assert context_texts(session) == ["summary", "c"]


def test_compaction_keeps_whole_turns_and_the_transcript(store, session, prompts):
    session.compact("first", keep_turns=2)
    turn(session, "d", "D")
    session.compact("second", keep_turns=2)
    session.close()
    session = store.resume("s")
    assert context_texts(session) == ["second", *"cCdD"]
    assert texts(session) == list("aAbBcCdD")
    assert [m.text for m in session.transcript(markers=True) if m.metadata] == ["first", "second"]


def test_a_rewind_crosses_a_compaction_and_redo_restores_it(session, prompts):
    session.compact("summary")
    session.rewind(prompts[1].id)
    assert context_texts(session) == list("aA")
    session.redo()
    assert context_texts(session) == ["summary"]


def test_compaction_keeps_whether_a_reply_is_needed_and_any_open_round(session, prompts):
    session.compact("idle")
    assert not session.needs_reply
    session.add_user("d")
    session.compact("mid-turn")
    assert session.needs_reply
    [call] = ask_for_tools(session, "t")
    session.compact("mid-round")
    assert session.run_tool(call, lambda: "ok").output == "ok"
    assert session.history("anthropic").repairs == []


def test_a_compaction_that_never_finished_is_reported_and_has_no_effect(store, session, prompts):
    with pytest.raises(ZeroDivisionError):
        session.compact(lambda: 1 / 0)
    session.close()
    session = store.resume("s")
    assert session.recovery.unfinished_compaction
    assert context_texts(session) == list("aAbBcC")
    session.compact(lambda: "summary")
    session.close()
    assert not store.resume("s").recovery.unfinished_compaction


def test_what_is_added_while_the_summary_is_made_is_kept(session, prompts):
    session.compact(lambda: session.add_user("meanwhile") and "summary")
    assert context_texts(session) == ["summary", "meanwhile"]


def test_clearing_gives_a_fresh_start_and_keeps_the_transcript(session, prompts):
    session.add_user("d")
    [call] = ask_for_tools(session, "slow")
    session.start_tool(call)
    session.clear_context()
    session.finish_tool(call, "late")
    assert (context_texts(session), session.needs_reply, session.open_calls) == ([], False, [])
    assert texts(session) == [*"aAbBcCd", "", "late"]


def test_an_evicted_part_leaves_the_request_and_comes_back(session):
    message = session.add_user(["keep this", "hide this"])
    whole = session.history("anthropic").request
    session.evict(message.id, 1)
    hidden = repr(session.history("anthropic").request)
    assert "keep this" in hidden and "hide this" not in hidden
    session.unevict(message.id, 1)
    assert session.history("anthropic").request == whole
    with pytest.raises(turnkeep.InvalidInput):
        session.evict(message.id, 2)


def test_a_fork_shares_history_and_goes_its_own_way(store, session, prompts):
    session.compact("summary", keep_turns=1)
    whole, early = session.fork(), session.fork(before=prompts[1].id, input="x")
    turn(session, "d", "D")
    say(early, "X")
    assert (context_texts(whole), texts(whole)) == (["summary", *"cC"], list("aAbBcC"))
    assert texts(early.fork()) == list("aAxX")
    assert {info.id for info in store.sessions(forked_from="s")} == {whole.id, early.id}
    whole.rewind(prompts[0].id)
    assert (texts(whole), texts(session)) == ([], list("aAbBcCdD"))


def test_a_fork_copies_no_entries(store, session, prompts):
    count = "SELECT sum(size) FROM entries"
    [(before,)] = store._db.query(count)
    session.fork()
    assert store._db.query(count) == [(before + 1,)]


def test_the_same_key_gives_the_same_fork(store, session, prompts):
    first = session.fork(key="k", input="x")
    turn(session, "d")
    assert session.fork(key="k", input="x") is first
    first.close()
    assert texts(store.fork("s", key="k", input="x")) == [*"aAbBcC", "x"]
    with pytest.raises(turnkeep.InvalidInput) as caught:
        session.fork(key="k", input="y")
    assert caught.value.code == "key_conflict"


def test_a_fork_of_a_live_session_inherits_open_calls_as_unknown(open_store, session):
    session.add_user("go", key="k")
    done, pending = ask_for_tools(session, "a", "b")
    session.run_tool(done, lambda: "ok")
    fork = open_store().fork("s")
    assert [(call.key, call.status) for call in fork.open_calls] == [(pending.key, "unknown")]
    assert fork.run_tool(done.key, pytest.fail).output == "ok"
    assert fork.add_user("go", key="k") == session.transcript()[0]
    assert session.open_calls[0].status == "pending"


@pytest.mark.parametrize("operation", ["fork", "compact", "rewind"])
def test_a_fault_at_any_step_leaves_all_or_nothing(store, session, prompts, operation):
    step = {
        "fork": lambda: session.fork(key="k", input="x"),
        "compact": lambda: session.compact("summary", keep_turns=1),
        "rewind": lambda: session.rewind(prompts[1].id),
    }[operation]

    def state():
        return store.sessions(), context_texts(session), context_texts(store.read("s"))

    before = state()
    for skip in range(50):
        with inject(Fault("db.*", skip=skip)):
            try:
                step()
                break
            except turnkeep.StorageError:
                assert state() == before
    assert skip > 2 and state() != before


def test_shared_context_is_pending_until_attached(store, session):
    turn(store.create("source"), "the password is swordfish")
    shared = session.shared_context.add("source")
    assert session.shared_context.add("source") == shared
    turn(session, "one")
    assert "swordfish" not in repr(context_texts(session))

    with inject(Fault("db.append.commit")), pytest.raises(turnkeep.StorageError):
        session.add_user("two", key="k", attach=[shared.id])
    assert session.shared_context.pending() == [shared]
    prompt = session.add_user("two", key="k", attach=[shared.id])
    assert session.add_user("two", key="k", attach=[shared.id]) == prompt
    assert repr(context_texts(session)).count("<shared-context>") == 1
    assert "swordfish" not in repr(texts(session)) and session.needs_reply

    session.rewind(prompt.id)
    assert session.shared_context.pending() == [shared]
    session.shared_context.discard(shared.id)
    with pytest.raises(turnkeep.InvalidState):
        session.add_user("three", attach=[shared.id])
    with pytest.raises(turnkeep.SessionNotFound):
        store.namespace("other").create().shared_context.add("source")


def test_the_context_is_the_summary_and_the_turns_that_were_kept(store):
    with store.create("s") as session:
        for text in ("one", "two"):
            session.add_user(text)
        session.compact("gist", keep_turns=1)
        session.add_user("three")
        for view in (session, store.read("s")):
            assert [message.text for message in view.context()] == ["gist", "two", "three"]
