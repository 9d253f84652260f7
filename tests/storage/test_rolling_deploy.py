"""The format 1 release and this one on the same store."""

import pytest

import turnkeep
from tests.support.children import run_python, running_python
from tests.support.following import Screen, stored
from tests.support.released import unpack_release
from tests.support.turns import ask_for_tools, say, turn

OLD = """
import os, sys, turnkeep
from tests.support.turns import *
assert not hasattr(turnkeep, "Stopped")
store = turnkeep.open(sys.argv[1], delta_window=0)
"""
EACH_STATUS = """
with store.create("idle") as session:
    turn(session, "hi")
with store.create("unfinished") as session:
    session.add_user("hi")
with store.create("waiting") as session:
    session.add_user("hi")
    session.hold_tool(*ask_for_tools(session, "refund"))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(release, target):
    def run(code):
        done = run_python(OLD + code, target, env=release)
        assert done.returncode == 0, done.stderr

    return run


def statuses(store):
    listed = {info.id: info.status for info in store.sessions()}
    assert listed == {id: store.read(id).status for id in listed}
    for status in set(listed.values()):
        assert {info.id for info in store.sessions(status=status)} == {
            id for id in listed if listed[id] == status
        }
    return listed


def test_an_upgrade_gives_each_session_its_status(old, open_store):
    old(EACH_STATUS)
    store = open_store()
    assert sorted(store._db.query("SELECT status FROM sessions")) == [
        ("idle",),
        ("unfinished",),
        ("waiting",),
    ]
    assert statuses(store) == {one: one for one in ("idle", "unfinished", "waiting")}
    [held] = store.waiting_calls()
    store.control("waiting").approve(held.call.key)
    assert store.resume("waiting").next_call().approved


def test_the_old_release_reads_and_writes_what_this_one_did(old, store, open_store):
    for id in ("stopped", "approved", "failed", "regenerated"):
        with store.create(id) as session:
            session.add_user("go")
            if id == "stopped":
                with pytest.raises(turnkeep.Stopped), session.reply(session.history("anthropic")) as reply:
                    reply.write("so far")
                    store.control(id).stop()
            elif id == "approved":
                session.hold_tool(call := ask_for_tools(session, "refund")[0])
                store.control(id).approve(call.key)
            elif id == "failed":
                session.fail("why")
            else:
                session.regenerate(say(session, "first").id)
    with store.create("asked to stop") as session:
        session.add_user("go")
    screen = Screen().catch_up(store, "approved")
    old(
        EACH_STATUS
        + """
assert not [problem for problem in store.doctor().problems if problem.is_error]
with store.resume("stopped") as session:
    assert texts(session) == ["go", "so far"]
    session.add_user("more")
with store.resume("approved") as session:
    session.run_tool(session.open_calls[0], lambda: "done")
    say(session, "refunded")
with store.resume("regenerated") as session:
    say(session, "second")
session = store.resume("asked to stop")
session.reply(session.history("anthropic")).__enter__().write("killed")
os._exit(0)
"""
    )
    expected = {"stopped": "unfinished", "approved": "idle", "failed": "failed", "regenerated": "idle"}
    expected |= {"asked to stop": "unfinished", **{one: one for one in ("idle", "unfinished", "waiting")}}
    assert statuses(open_store(read_only=True)) == statuses(store) == expected
    assert screen.catch_up(store, "approved").shown() == stored(store.read("approved"))
    assert store.resume("asked to stop").recovery.interrupted_reply.text == "killed"
    assert not store.doctor().problems


def test_an_old_writer_goes_on_through_the_upgrade_and_a_stop_reaches_no_later_turn(
    release, target, open_store
):
    code = """
session = store.create("s")
session.add_user("one")
print(flush=True)
input()
turn(session, "two")
session.add_user("three")
print(flush=True)
input()
"""
    with running_python(OLD + code, target, env=release) as child:
        child.stdout.readline()
        store = open_store()
        assert statuses(store) == {"s": "running"} and store.control("s").stop()
        print(file=child.stdin, flush=True)
        assert child.stdout.readline()
        assert statuses(store) == {"s": "running"}
    with store.resume("s") as session:
        turn(session, "four")
        assert session.status == "idle"
