import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeep
import turnkeep.aio
from tests.support.checker import violations
from tests.support.following import abandon
from tests.support.turns import ask_for_tools, say, texts, turn
from turnkeep.providers import FORMATS


@pytest.fixture
def control(session, open_store):
    """Of another store, as in another worker."""
    return open_store().control("s")


@pytest.fixture
def held(session):
    session.add_user("Refund me.")
    [call] = ask_for_tools(session, "refund")
    session.hold_tool(call)
    return call


@pytest.fixture(params=["open", "closed", "killed"])
def go_on(request, store, session, held):
    """Leaves the writer in each state, and gives the session to go on with."""
    if request.param == "open":
        return lambda: session
    session.close() if request.param == "closed" else abandon(session)
    return lambda: store.resume("s")


def together(*actions):
    """Each one's result, or the code of its error."""
    barrier = threading.Barrier(len(actions))

    def run(action):
        barrier.wait()
        try:
            return action()
        except turnkeep.TurnkeepError as error:
            return error.code

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


def test_an_approved_call_is_pending_again_and_says_who_and_when(store, control, held, go_on):
    assert [(one.session_id, one.call.key) for one in store.waiting_calls()] == [("s", held.key)]
    assert store.namespace("other").waiting_calls() == []
    decided = control.approve(held.key, by="desk-7")
    assert control.approve(held.key, by="desk-8") == decided and store.waiting_calls() == []
    session = go_on()
    call = session.next_call()
    assert (call.status, call.approved, call.decision.by) == ("pending", True, "desk-7")
    assert abs(call.decision.decided_at.timestamp() - time.time()) < 600
    assert session.run_tool(call, lambda: "refunded").output == "refunded"
    assert control.approve(held.key).status == "finished"


def test_a_denied_call_never_runs_and_the_model_hears_why(store, control, held, go_on):
    assert control.deny(held.key, "Too much.").denied
    control.deny(held.key, "Too much.")
    with pytest.raises(turnkeep.InvalidState, match="denied") as refusal:
        control.approve(held.key)
    assert refusal.value.code == "call_decided"
    assert texts(store.read("s")) == ["Refund me.", "", "Too much."]
    session = go_on()
    assert session.run_tool(held, pytest.fail).is_error
    assert "Too much." in str(session.history("anthropic").request) and session.status == "running"


def test_a_result_from_outside_is_stored_once(control, held, go_on):
    for _ in range(2):
        control.finish_tool(held.key, {"paid": 5})
    with pytest.raises(turnkeep.InvalidState):
        control.finish_tool(held.key, {"paid": 6})
    assert go_on().run_tool(held, pytest.fail).output == {"paid": 5}


def test_deciding_a_call_that_is_not_held_changes_nothing(store, session, control):
    session.add_user("go")
    pending, running, finished = ask_for_tools(session, "a", "b", "c")
    session.start_tool(running)
    session.finish_tool(finished, "done")
    before = store.read("s").transcript()
    for call in (pending, running, finished):
        for decide in (control.approve, lambda key: control.deny(key, "no")):
            with pytest.raises(turnkeep.InvalidState) as refusal:
                decide(call.key)
            assert refusal.value.code == "call_not_held"
    with pytest.raises(turnkeep.NotFound):
        control.approve("toolu_0")
    assert store.read("s").transcript() == before


@pytest.mark.parametrize(
    "step",
    [
        lambda session, other: session.finish_tool(other, "other result"),
        lambda session, other: session.add_user("next"),
        lambda session, other: session.todos.set([{"content": "x"}]),
        lambda session, other: session.log("n").write(
            [turnkeep.Message("user", [])], entries=lambda _: {"k": 1}
        ),
        lambda session, other: session.compact("summary"),
        lambda session, other: session.close(),
    ],
)
def test_a_writer_that_has_not_heard_of_a_decision_takes_it_in(store, session, control, step):
    session.add_user("go")
    held, other = ask_for_tools(session, "held", "other")
    session.hold_tool(held)
    session.start_tool(other)
    control.deny(held.key, "denied outside")
    step(session, other)
    reader = store.read("s")
    assert "denied outside" in texts(reader) and session.transcript() == reader.transcript()
    assert all(reader._view.message(one.id).id == one.id for one in reader.transcript())


def test_approve_against_deny_and_the_writer_has_one_outcome(store, session, open_store):
    controls = [open_store().control("s") for _ in range(2)]
    for _ in range(8):
        session.add_user("go")
        [call] = ask_for_tools(session, "refund")
        session.hold_tool(call)
        outcomes = together(
            lambda call=call: controls[0].approve(call.key),
            lambda call=call: controls[1].deny(call.key, "no"),
            lambda: session.todos.set([{"content": "meanwhile"}]),
        )[:2]
        [winner] = [one for one in outcomes if one != "call_decided"]
        assert session.call(call.key).decision == store.read("s").call(call.key).decision == winner.decision
        assert (session.next_call() is not None) == winner.approved


@pytest.mark.parametrize("window", [0, 0.05, 60])
def test_a_stop_ends_a_streaming_reply_and_keeps_its_text(open_store, window):
    store = open_store(delta_window=window)
    session = store.create("s")
    session.add_user("go")
    store.control("s").inputs.admit("queued")
    with pytest.raises(turnkeep.Stopped), session.reply(session.history("anthropic")) as reply:
        reply.write("so far")
        assert open_store().control("s").stop(by="the user")
        for _ in range(2000):
            reply.write(".")
            time.sleep(0.01)
    assert reply.message.stopped and not reply.message.interrupted and len(reply.text) < 2000
    assert (session.status, session.needs_reply, session.ending.by) == ("stopped", False, "the user")
    assert [one.text for one in session.inputs.pending()] == ["queued"]
    session.close()
    session = store.resume("s")
    assert session.status == "stopped" and session.recovery.interrupted_reply is None
    turn(session, "go on")
    assert session.status == "idle" and texts(session)[1].startswith("so far")
    for format in FORMATS:
        assert violations(session.history(format, model="m").request, format) == []


def test_a_stop_lasts_through_a_crash(open_store):
    store = open_store(delta_window=0)
    session = store.create("s")
    session.add_user("go")
    session.reply(session.history("anthropic")).__enter__().write("half")
    assert store.control("s").stop()
    abandon(session)
    reader = store.read("s")
    assert (reader.status, reader.needs_reply, reader.transcript()[-1].stopped) == ("stopped", False, True)
    session = store.resume("s")
    assert session.status == "stopped" and session.transcript() == reader.transcript()
    with pytest.raises(turnkeep.Stopped):
        say(session, "more")
    assert session.retry()
    say(session, "the rest")
    assert session.status == "idle"


def test_a_stop_keeps_the_result_of_a_running_tool_and_starts_no_other(session, control):
    session.add_user("go")
    first, second = ask_for_tools(session, "first", "second")
    assert session.run_tool(first, lambda: control.stop() and "finished anyway").output == "finished anyway"
    with pytest.raises(turnkeep.Stopped):
        session.run_tool(second, pytest.fail)
    assert session.next_call() is None and session.call(second.key).status == "skipped"


def test_a_stop_that_the_writer_has_not_heard_of_starts_no_tool(session, control):
    session.add_user("go")
    [call] = ask_for_tools(session, "tool")
    control.stop()
    with pytest.raises(turnkeep.Stopped):
        session.run_tool(call, pytest.fail)


def test_a_stop_voids_a_held_call(store, control, held, go_on):
    assert control.stop() and not control.stop()
    assert store.waiting_calls() == [] and store.read("s").open_calls == []
    with pytest.raises(turnkeep.InvalidState):
        control.approve(held.key)
    assert go_on().status == "stopped"


def test_a_stop_never_reaches_a_later_turn(session, control):
    turn(session, "one")
    assert control.stop() is False and session.status == "idle"
    session.add_user("two")
    assert control.stop()
    turn(session, "three")
    assert session.status == "idle" and not any(one.stopped for one in session.transcript())


def test_a_stop_against_the_end_of_the_reply_has_one_outcome(store, session, control):
    for _ in range(15):
        session.add_user("go")
        reply = session.reply(session.history("anthropic")).__enter__()
        reply.write("all of it")
        was_stopped, error = together(control.stop, lambda reply=reply: reply.__exit__(None, None, None))
        assert was_stopped == (error == "stopped") == reply.message.stopped
        assert session.status == store.read("s").status == ("stopped" if was_stopped else "idle")


def test_who_decided_can_be_redacted(store, session, control, held):
    control.approve(held.key, by="someone@example.com")
    control.stop(by="someone@example.com")
    session.close()
    store.redact("someone@example.com")
    with store.resume("s") as session:
        assert session.status == "stopped" and session.call(held.key).approved
        assert "someone" not in repr([session.ending, session.call(held.key)])


def test_the_loop_in_asyncio_waits_for_an_approval_and_hears_a_stop(store, session, held):
    session.close()

    async def main():
        twin = turnkeep.aio.Store(store)
        reader, control = await twin.read("s"), await twin.control("s")
        async with twin.resume("s") as session:
            assert session.status == await reader.status == "waiting"
            await control.approve(held.key)
            assert session.status == "running"
            await session.run_tool(await session.next_call(), lambda: "done")
            with pytest.raises(asyncio.CancelledError):
                async with session.reply(await session.history("anthropic")) as reply:
                    await reply.write("so far")
                    await control.stop(by="me")
                    raise asyncio.CancelledError
            assert reply.message.stopped and session.status == "stopped" and not session.needs_reply
            assert session.ending == await reader.ending

    asyncio.run(main())
