import pytest

import turnkeep
from tests.support.children import running_python
from tests.support.following import abandon
from tests.support.turns import ask_for_tools, say, turn

STATUSES = ["idle", "running", "unfinished", "waiting", "stopped", "failed"]


def status_of(store, id="s"):
    """The status, on which a reader, the session's info and every filter of the list agree."""
    status = store.read(id).status
    assert store.read(id).info().status == status
    listed = [one for one in STATUSES if id in [info.id for info in store.sessions(status=one)]]
    assert listed == [status]
    return status


def test_a_turn_goes_through_its_statuses(store, session):
    assert session.status == "idle"
    session.add_user("go")
    assert session.status == status_of(store) == "running"
    first, second = ask_for_tools(session, "first", "second")
    session.hold_tool(first)
    assert session.status == "running" and session.next_call().key == second.key
    session.run_tool(second, lambda: "done")
    assert session.status == status_of(store) == "waiting"
    assert session.next_call() is None and session.needs_reply
    session.close()
    assert status_of(store) == "waiting"
    store.control("s").approve(first.key)
    assert status_of(store) == "unfinished"
    with store.resume("s") as session:
        session.run_tool(session.next_call(), lambda: "done")
        say(session, "all done")
        assert session.status == status_of(store) == "idle"


def test_a_killed_writer_leaves_its_turn_unfinished(store, target):
    code = """
        import sys, turnkeep
        session = turnkeep.open(sys.argv[1], delta_window=0).create("s")
        session.add_user("go")
        with session.reply(session.history("anthropic")) as reply:
            reply.write("half")
            print(flush=True)
            input()
    """
    with running_python(code, target) as child:
        child.stdout.readline()
        assert status_of(store) == "running"
        live = store.read("s").transcript()[-1]
        assert live.live and not live.interrupted and live.created_at.year > 2000
        child.kill()
        child.wait()
    assert status_of(store) == "unfinished"
    left = store.read("s").transcript()[-1]
    assert left.interrupted and not left.live
    recovered = store.resume("s").recovery.interrupted_reply
    assert (recovered.id, recovered.created_at) == (live.id, live.created_at)


def test_a_live_reply_keeps_its_id_and_time(open_store):
    store = open_store(delta_window=0)
    session = store.create("s")
    session.add_user("go")
    with session.reply(session.history("anthropic")) as reply:
        reply.write("so far")
        live = store.read("s").transcript()[-1]
    assert (reply.message.id, reply.message.time_ms, reply.message.live) == (live.id, live.time_ms, False)


def test_a_reader_sees_the_calls_of_a_reply_that_is_not_settled(open_store):
    store = open_store(delta_window=0)
    session = store.create("s")
    session.add_user("go")
    block = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {}}
    session.reply(session.history("anthropic")).__enter__().feed(
        {"type": "message", "role": "assistant", "content": [block], "stop_reason": "tool_use"}
    )
    abandon(session)
    [call] = store.read("s").open_calls
    assert store.read("s").call(call.key) == call == store.resume("s").next_call()


def test_a_reply_that_nothing_asked_for_is_running_too(store, session):
    turn(session, "hi")
    with session.reply() as reply:
        assert status_of(store) == "running"
        reply.write("and more")
    assert status_of(store) == "idle"
    session.reply().__enter__()
    abandon(session)
    store.resume("s").close()
    assert status_of(store) == "idle"


def test_a_pending_input_is_work_unless_a_writer_holds_the_session(store, session):
    turn(session, "hi")
    store.control("s").inputs.admit("more", "next")
    assert session.status == status_of(store) == "idle"
    session.close()
    assert status_of(store) == "unfinished"
    store.control("s").inputs.cancel("next")
    assert status_of(store) == "idle"


def test_an_unknown_call_is_never_next_and_does_not_void_an_approval(store, session):
    session.add_user("go")
    started, held = ask_for_tools(session, "started", "held")
    session.start_tool(started)
    session.hold_tool(held)
    abandon(session)
    session = store.resume("s")
    assert session.status == status_of(store) == "waiting" and session.next_call() is None
    store.control("s").deny(held.key, "no")
    assert session.status == "running" and session.next_call() is None


def test_a_failure_keeps_its_reason_until_a_retry_or_a_prompt(store, session):
    assert not session.fail("nothing to give up") and not session.retry()
    session.add_user("go")
    assert session.fail("the model is down")
    session.compact("summary")
    assert session.status == status_of(store) == "failed"
    assert store.read("s").ending.reason == "the model is down"
    assert session.retry() and session.status == "running" and session.ending is None
    session.fail("again")
    session.add_user("try this")
    assert status_of(store) == "running"


def test_forks_rewinds_and_adapters_writes_keep_the_status(store, session):
    turn(session, "one")
    prompt = session.add_user("two")
    for made, expected in [
        (session.fork(), "unfinished"),
        (session.fork(before=prompt.id), "idle"),
        (session.fork(before=prompt.id, input="other"), "unfinished"),
    ]:
        made.close()
        assert status_of(store, made.id) == expected
    session.rewind(prompt.id)
    assert status_of(store) == "idle"
    log = store.log("guest", "framework")
    log.write([{"role": "user", "content": "hi"}], "openai-responses")
    assert status_of(store, "guest") == "unfinished"
    log.write([{"role": "assistant", "content": "hello"}], "openai-responses")
    log.write(entries={"checkpoint": 1})
    assert status_of(store, "guest") == "idle"


def test_a_filtered_list_pages_past_sessions_that_are_running(store):
    for number in range(9):
        session = store.create(str(number))
        session.add_user("go")
        if number % 4 == 0:
            session.close()
    first = store.sessions(limit=2, status="unfinished")
    assert [info.id for info in first + store.sessions(after=first[-1], status="unfinished")] == [
        "8",
        "4",
        "0",
    ]
    assert len(store.sessions(status=["running", "unfinished"])) == 9
    assert store.namespace("other").sessions(status="unfinished") == []
    with pytest.raises(turnkeep.InvalidInput, match="unfinished"):
        store.sessions(status="crashed")


def test_moving_on_past_a_held_call_is_logged(session, caplog):
    session.add_user("go")
    [call] = ask_for_tools(session, "refund")
    session.hold_tool(call)
    say(session, "never mind")
    assert session.call(call.key).status == "skipped"
    assert call.key in caplog.text and "refund" in caplog.text


def test_namespaces_are_those_with_anything_stored(store):
    assert store.namespaces() == []
    store.namespace("b\0").create().close()
    store.namespace("a").settings.set("theme", "dark")
    store.create().close()
    assert sorted(store.namespaces()) == ["", "a", "b\0"]
    assert store.namespace("a").namespaces() == ["a"] and store.namespace("c").namespaces() == []


def test_resume_takes_what_create_takes_for_when_it_creates(store):
    for title in ("first", "second"):
        with store.resume("s", create=True, title=title, metadata={"user": title}) as session:
            assert (session.info().title, session.info().metadata) == ("first", {"user": "first"})
    for wrong in ({"create": True, "tilte": "x"}, {"title": "x"}):
        with pytest.raises(turnkeep.InvalidInput):
            store.resume("s", **wrong)


def test_the_doctor_mends_a_wrong_status(store, session):
    turn(session, "hi")
    session.close()
    store._db.write("test", lambda tx: tx.run("UPDATE sessions SET status = 'waiting'"))
    assert "status must be idle" in store.doctor(repair=True).repaired[0].message
    assert status_of(store) == "idle"
