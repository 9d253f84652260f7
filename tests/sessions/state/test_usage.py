import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

import turnkeep
from tests.support.children import run_python
from tests.support.spending import opening_event, spend
from tests.support.turns import ask_for_tools
from turnkeep import Usage, UsageFact
from turnkeep.storage import usage
from turnkeep.testing import Fault, inject

KILLED = """
import os, sys, turnkeep
from tests.support.spending import opening_event
from tests.support.turns import ask_for_tools
session = turnkeep.open(sys.argv[1], delta_window=0).create("s")
session.goal.set("ship")
session.add_user("go")
if sys.argv[2] == "tool":
    session.run_tool(ask_for_tools(session, "deploy")[0], lambda: os.kill(os.getpid(), 9))
with session.reply(session.history("anthropic", model="m")) as reply:
    if sys.argv[2] == "stream":
        reply.feed(opening_event(70))
        reply.write("par")
    os.kill(os.getpid(), 9)
"""


def test_replies_and_tools_are_measured_unasked(store):
    session = store.create("s", workspace="w", trace="t1")
    prompt = session.add_user("go")
    slow, broken = ask_for_tools(session, "slow", "broken")
    session.run_tool(slow, lambda: time.sleep(0.02))
    session.run_tool(slow, lambda: None)
    session.run_tool(broken, lambda: 1 / 0)
    store.control("s").update(trace="t2")
    reply = spend(session, 10, cache_read_input_tokens=90, output_tokens=5)

    report = store.read("s").usage
    assert [(fact.kind, fact.name, fact.status, fact.trace) for fact in report.facts()] == [
        ("request", "", "completed", "t1"),
        ("tool", "slow", "completed", "t1"),
        ("tool", "broken", "failed", "t1"),
        ("request", "m", "completed", "t2"),
    ]
    assert report.get(slow.key).duration >= 0.02
    fact = report.get(reply.id)
    assert (fact.tokens, fact.provider, fact.workspace) == (Usage(100, 5, 90), "anthropic", "w")
    assert 0 < fact.time_to_first_token <= fact.duration
    total = report.total()
    assert (total.requests, total.tool_calls, total.failed_tool_calls, total.total_tokens) == (2, 2, 1, 105)
    assert report.totals("turn") == {prompt.id: total}
    assert list(report.totals("tool")) == ["slow", "broken"]
    assert store.usage.total(trace="t2").requests == 1
    assert store.namespace("other").usage.total() == turnkeep.UsageTotal()


def test_a_request_that_raises_is_counted_as_failed(session):
    session.add_user("go")
    for events in ([], [opening_event(30)]):
        with pytest.raises(TimeoutError), session.reply(session.history("anthropic", model="m")) as reply:
            for event in events:
                reply.feed(event)
            raise TimeoutError
    assert [(fact.status, fact.tokens.input_tokens) for fact in session.usage.facts()] == [
        ("failed", 0),
        ("failed", 30),
    ]


@pytest.mark.parametrize(("when", "tokens"), [("waiting", 0), ("stream", 70), ("tool", 0)])
def test_what_a_kill_cut_short_is_counted_once(target, store, when, tokens):
    assert run_python(KILLED, target, when).returncode == -9
    for _ in range(2):
        with store.resume("s") as session:
            *earlier, fact = session.usage.facts()
            assert (fact.status, fact.duration, fact.tokens.total_tokens) == ("interrupted", None, tokens)
            assert (len(earlier), fact.name) == ((1, "deploy") if when == "tool" else (0, "m"))
            assert session.goal.get().tokens_used == tokens


def test_a_result_and_its_fact_are_one_transaction(session):
    session.add_user("go")
    [call] = ask_for_tools(session, "t")
    with inject(Fault("db.tool.commit", skip=1)), pytest.raises(turnkeep.StorageError):
        session.run_tool(call, lambda: "done")
    assert session.usage.get(call.key) is None
    session.run_tool(call, lambda: "not again")
    assert session.usage.get(call.key).duration is not None


def test_a_denied_call_costs_nothing(session):
    session.add_user("go")
    session.deny_tool(ask_for_tools(session, "t")[0], "no")
    assert session.usage.facts("tool") == []


def test_a_rewind_refunds_nothing_and_a_fork_counts_nothing_twice(store, session):
    prompt = session.add_user("go")
    spend(session, 10, "small")
    fork = session.fork(input="more")
    spend(fork, 5, "large")
    session.rewind(prompt.id)
    for by, expected in (("session", {"s": 10, fork.id: 5}), ("model", {"small": 10, "large": 5})):
        assert {name: total.total_tokens for name, total in store.usage.totals(by).items()} == expected


def test_a_turn_keeps_its_id_across_a_compaction(session):
    prompt = session.add_user("go")
    session.run_tool(ask_for_tools(session, "t")[0], lambda: 1)
    session.compact("so far")
    spend(session, 1)
    assert list(session.usage.totals("turn")) == [prompt.id]


def test_days_are_those_of_the_zone_asked_for(store, session):
    evening = datetime(2026, 3, 1, 18, 10, tzinfo=UTC)
    facts = [
        UsageFact(key=str(n), kind="request", name="m", started_at=evening + n * timedelta(minutes=10))
        for n in range(3)
    ]
    store._db.write("import", lambda tx: usage.put(tx, session._view.codec, session._view.state.log, facts))
    nepal = timezone(timedelta(hours=5, minutes=45))
    for zone, expected in ((UTC, {"2026-03-01": 3}), (nepal, {"2026-03-01": 1, "2026-03-02": 2})):
        assert {
            day: total.requests for day, total in store.usage.totals("day", zone=zone).items()
        } == expected
    assert store.usage.total(since=facts[1].started_at, until=facts[2].started_at).requests == 1
    assert store.usage.total(since=datetime.min, until=datetime.max).requests == 3


def test_a_side_request_is_recorded_once_for_each_key(session):
    session.goal.set("ship")
    for _ in range(2):
        session.usage.record(Usage(7, 3), model="titler", duration=1.5, key="title")
    assert (session.usage.total().total_tokens, session.goal.get().tokens_used) == (10, 10)
    with pytest.raises(turnkeep.InvalidInput):
        session.usage.record(Usage(-1))
    with pytest.raises(turnkeep.InvalidInput):
        session.usage.totals("week")


def test_an_absurd_token_count_does_not_cost_the_reply(session):
    session.add_user("go")
    assert spend(session, 2**70).text == "ok"
    assert session.usage.total().requests == 1
