import os
import threading
from contextlib import ExitStack

import pytest

import turnkeep
from tests.support.children import run_python, running_python
from tests.support.turns import ask_for_tools, say, texts

HOLD = """
    import sys, turnkeep
    session = turnkeep.open(sys.argv[1]).resume("s", create=True)
    session.add_user("from the child")
    print("holding")
    sys.stdin.readline()
    try:
        session.add_user("too late")
    except turnkeep.LeaseLost as error:
        print(error.code)
"""


def test_a_live_holder_is_named_and_a_killed_one_frees_the_session_at_once(store, target):
    with running_python(HOLD, target) as child:
        assert child.stdout.readline() == "holding\n"
        with pytest.raises(turnkeep.SessionBusy, match=f"process {child.pid} "):
            store.resume("s")
        child.kill()
        child.wait()
        assert texts(store.resume("s")) == ["from the child"]


def test_a_holder_in_another_process_cannot_write_after_a_takeover(store, target):
    with running_python(HOLD, target) as child:
        child.stdout.readline()
        session = store.resume("s", takeover=True)
        assert child.communicate("\n")[0] == "lease_lost\n"
    assert texts(session) == ["from the child"]


def test_a_second_writer_in_the_same_process_is_refused(open_store, store, session):
    for other in (store, open_store()):
        with pytest.raises(turnkeep.SessionBusy):
            other.resume("s", wait=0.02)


def test_waiting_ends_when_the_holder_closes(store, session):
    threading.Timer(0.05, session.close).start()
    assert store.resume("s", wait=60).id == "s"


def test_every_kind_of_write_is_fenced(store, session):
    prompt = session.add_user("go")
    [call] = ask_for_tools(session, "t")
    steps = [
        lambda old: old.add_user("x"),
        lambda old: old.run_tool(call, lambda: pytest.fail("ran without the lease")),
        lambda old: old.finish_tool(call, "x"),
        lambda old: old.hold_tool(call),
        lambda old: say(old, "x"),
        lambda old: old.rewind(prompt.id),
        lambda old: old.compact("x"),
        lambda old: old.pop(),
    ]
    for step in steps:
        old, session = session, store.resume("s", takeover=True)
        with pytest.raises(turnkeep.LeaseLost):
            step(old)
        old.close()
    assert texts(session) == ["go", ""]
    assert session.run_tool(call, lambda: "mine").output == "mine"


def test_a_takeover_in_mid_stream_keeps_the_deltas_and_stops_the_old_writer(open_store):
    store = open_store(delta_window=0)
    old = store.create("s")
    old.add_user("hi")
    with pytest.raises(turnkeep.LeaseLost), old.reply(old.history("anthropic")) as reply:
        reply.write("kept")
        new = store.resume("s", takeover=True)
        reply.write(" lost")
    assert new.recovery.interrupted_reply.text == "kept"
    assert texts(new) == ["hi", "kept"]


def test_closing_a_store_releases_its_sessions(open_store):
    first = open_store()
    session = first.create("s")
    first.close()
    assert open_store().resume("s").id == "s"
    with pytest.raises(turnkeep.TurnkeepError) as caught:
        session.add_user("x")
    assert caught.value.code == "closed"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_after_os_fork_the_store_reconnects_and_the_parents_sessions_refuse(store, target):
    code = """
        import os, sys, turnkeep
        store = turnkeep.open(sys.argv[1])
        parents = store.create("parent")
        parents.add_user("before")
        wait, go = os.pipe()
        if os.fork() == 0:
            for step in (lambda: parents.add_user("x"), lambda: store.resume("parent")):
                try:
                    step()
                except turnkeep.TurnkeepError as error:
                    print(error.code, flush=True)
            store.create("child").add_user("own")
            store.close()
            os._exit(0)
        os.wait()
        parents.add_user("after")
        store.close()
    """
    done = run_python(code, target)
    assert (done.stdout.split(), done.stderr) == (["forked_process", "session_busy"], "")
    assert (texts(store.read("parent")), texts(store.read("child"))) == (["before", "after"], ["own"])


def test_many_processes_open_one_fresh_store_together(new_target):
    code = """
        import sys, turnkeep
        for line in sys.stdin:
            with turnkeep.open(line.strip(), timeout=30) as store, store.create(sys.argv[1]) as session:
                for number in range(3):
                    session.add_user(str(number))
            print("done")
    """
    with ExitStack() as stack:
        children = [stack.enter_context(running_python(code, f"worker {index}")) for index in range(8)]
        target = new_target()
        for _ in range(2 if "://" in target else 8):
            for child in children:
                print(target, file=child.stdin, flush=True)
            assert [child.stdout.readline() for child in children] == ["done\n"] * 8
            with turnkeep.open(target) as store:
                assert [texts(store.read(info.id)) for info in store.sessions()] == [["0", "1", "2"]] * 8
            target = new_target()
