import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeep
from tests.support.turns import ask_for_tools, say
from turnkeep import File, Text
from turnkeep.testing import Fault, inject


@pytest.fixture
def call(session):
    session.add_user("go")
    return ask_for_tools(session, "charge", amount=5)[0]


def never(**_):
    raise AssertionError("this tool must not run")


def interrupted(**_):
    raise KeyboardInterrupt


def test_a_finished_call_returns_its_result_for_ever(store, session, call):
    assert session.run_tool(call, lambda amount: {"paid": amount}).output == {"paid": 5}
    assert call.status == "finished"
    say(session, "done")
    session.compact("summary")
    session.close()
    assert store.resume("s").run_tool(call.key, never, rerun=True).output == {"paid": 5}


def test_an_exception_becomes_an_error_result(session, call):
    result = session.run_tool(call, lambda amount: 1 / 0)
    assert (result.output, result.is_error) == ("ZeroDivisionError: division by zero", True)


class Unprintable:
    def __str__(self):
        raise RuntimeError


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        (None, None),
        (10**30, 10**30),
        (
            {
                1,
            },
            "{1}",
        ),
        (b"\xff", "b'\\xff'"),
        (cyclic(), "[[...]]"),
        (Unprintable(), "<a Unprintable that cannot be shown as text>"),
        (["a", File("image/png", b"x")], [Text("a"), File("image/png", b"x")]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_no_output_is_refused_after_the_effect(session, call, output, stored):
    result = session.run_tool(call, lambda amount: output)
    assert (result.output, result.is_error) == (stored, False)


def test_an_interrupt_leaves_the_call_unknown_until_the_caller_reruns_it(session, call):
    with pytest.raises(KeyboardInterrupt):
        session.run_tool(call, interrupted)
    assert session.call(call.key).status == "unknown"
    with pytest.raises(turnkeep.OutcomeUnknown):
        session.run_tool(call, never)
    assert session.run_tool(call, lambda amount: "again", rerun=True).output == "again"


def test_unknown_and_never_started_read_differently_to_the_model(session):
    session.add_user("go")
    started, _ = ask_for_tools(session, "a", "b")
    with pytest.raises(KeyboardInterrupt):
        session.run_tool(started, interrupted)
    first, second = session.history("anthropic").messages[-1]["content"]
    assert first["content"] != second["content"]


def test_a_held_call_waits_across_a_close(store, session, call):
    session.hold_tool(call)
    session.close()
    resumed = store.resume("s")
    assert [(call.key, call.status) for call in resumed.open_calls] == [(call.key, "waiting")]
    assert resumed.deny_tool(call, "too dear").is_error
    assert resumed.run_tool(call, never).output == "too dear"


def test_a_call_left_running_at_close_is_unknown(store, session, call):
    session.start_tool(call)
    session.close()
    resumed = store.resume("s")
    resumed.finish_tool(call, "it did happen")
    assert [found.key for found in resumed.recovery.unknown_calls] == [call.key]
    assert resumed.open_calls == []


def test_moving_on_settles_a_call_for_good(session, call):
    session.add_user("never mind")
    assert (session.open_calls, session.call(call.key).status) == ([], "skipped")
    with pytest.raises(turnkeep.InvalidState) as caught:
        session.run_tool(call, never)
    assert caught.value.code == "call_settled"


def test_a_late_result_does_not_change_what_was_sent(session, call):
    session.start_tool(call)
    sent = session.history("anthropic")
    with session.reply(sent) as reply:
        reply.write("carrying on")
    session.finish_tool(call, "at last")
    later = session.history("anthropic").messages
    assert later[: len(sent.messages)] == sent.messages
    assert "at last" in repr(later[-1])


def test_on_unknown_raise_stops_the_conversation_until_the_call_is_settled(store, session, call):
    session.start_tool(call)
    session.close()
    resumed = store.resume("s", on_unknown="raise")
    with pytest.raises(turnkeep.OutcomeUnknown):
        resumed.add_user("next")
    with pytest.raises(turnkeep.OutcomeUnknown):
        say(resumed, "next")
    resumed.finish_tool(call, "checked")
    assert say(resumed, "next").text == "next"


def test_a_second_different_result_is_refused(session, call):
    first = session.finish_tool(call, "one")
    assert session.finish_tool(call, "one") == first
    with pytest.raises(turnkeep.InvalidState):
        session.finish_tool(call, "two")


def test_calls_that_share_an_id_keep_their_own_results(store, session):
    block = {"type": "tool_use", "id": "same", "name": "t"}
    calling = {"role": "assistant", "content": [{**block, "input": {"n": 1}}, {**block, "input": {"n": 2}}]}
    session.append([{"role": "user", "content": "go"}, calling], format="anthropic")
    first, second = session.open_calls
    session.run_tool(second, lambda n: n)
    session.close()
    resumed = store.resume("s")
    assert [call.key for call in resumed.open_calls] == [first.key]
    assert resumed.run_tool(second, never).output == 2


def test_threads_that_race_for_a_call_run_it_once(session, call):
    runs, barrier = [], threading.Barrier(4)

    def race(_):
        barrier.wait()
        return session.run_tool(call, lambda amount: runs.append(amount) or "paid").output

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(race, range(4))) == ["paid"] * 4
    assert runs == [5]


def test_a_tool_does_not_run_unless_its_start_was_saved(session, call):
    with inject(Fault("db.tool.commit", code="ENOSPC")), pytest.raises(turnkeep.StorageError):
        session.run_tool(call, never)
    assert session.call(call.key).status == "pending"


def test_a_result_that_could_not_be_saved_is_saved_by_the_next_try(session, call):
    with inject(Fault("db.tool.commit", code="ENOSPC", skip=1)), pytest.raises(turnkeep.StorageError):
        session.run_tool(call, lambda amount: "paid")
    assert session.call(call.key).status == "unknown"
    assert session.run_tool(call, never).output == "paid"


def test_the_sync_run_tool_refuses_a_coroutine_function(session, call):
    async def tool(amount):
        return amount

    class Tool:
        async def __call__(self, amount):
            return amount

    for fn in (tool, Tool()):
        with pytest.raises(turnkeep.InvalidInput, match="aio"):
            session.run_tool(call, fn)
    assert call.status == "pending"


def test_a_tool_that_runs_its_own_call_gets_an_error_and_no_deadlock(session, call):
    result = session.run_tool(call, lambda amount: session.run_tool(call, never))
    assert result.is_error and "wait for itself" in result.text


def test_a_providers_id_is_not_a_key(session, call):
    with pytest.raises(turnkeep.NotFound, match=r"call\.key"):
        session.call(call.id)
