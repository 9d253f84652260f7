import os
import signal
import threading

import pytest

import turnkeep
from tests.support.turns import ask_for_tools, texts, turn
from tests.support.waiting import wait_until
from turnkeep import StorageError
from turnkeep.engine.replies import delta_log
from turnkeep.storage.codec import Codec
from turnkeep.storage.records import Records


@pytest.fixture
def far(proxied):
    """A store behind the proxy. Its heartbeat is too slow to come between a test and its cuts."""
    with turnkeep.open(proxied, timeout=1, lease_seconds=600) as store:
        yield store


CUTS = [["before"], ["after"], ["before", "after"], ["after", "after"], ["after", "before", "before"]]


@pytest.mark.parametrize("cuts", CUTS, ids="-".join)
def test_a_write_whose_commit_is_cut_off_is_neither_lost_nor_doubled(far, store, proxy, cuts):
    def cut(step):
        proxy.cuts = cuts.copy()
        result = step()
        assert len(proxy.cuts) < len(cuts)
        proxy.cuts = []
        return result

    runs = []
    session = cut(lambda: far.create("s"))
    first = cut(lambda: session.add_user("first"))
    [call] = cut(lambda: ask_for_tools(session, "pay"))
    cut(lambda: session.run_tool(call, lambda: runs.append(1) or proxy.cuts.extend(cuts) or "paid"))
    cut(lambda: session.append([{"role": "user", "content": f"bulk {n}"} for n in range(300)], "anthropic"))
    fork = cut(session.fork)
    cut(session.close)
    session = cut(lambda: far.resume("s"))
    session.add_user("last")

    stored = store.read("s").transcript()
    assert stored == session.transcript() and stored[0] == first and runs == [1]
    assert [message.text for message in stored[3:]] == [*(f"bulk {n}" for n in range(300)), "last"]
    assert stored[2].parts[0].output == "paid"
    assert {info.id for info in store.sessions()} == {"s", fork.id}


def test_a_commit_that_arrives_after_its_retry_changes_nothing(far, store, proxy):
    setting = Records(Codec(""), 0, "test", str)  # no fence guards such a write
    proxy.cuts = ["late"]
    far._db.write("test", lambda tx: setting.put(tx, "", "old"))
    far._db.write("test", lambda tx: setting.put(tx, "", "new"))
    proxy.deliver_late()
    assert setting.get(store._db) == "new"


def test_a_commit_that_is_stuck_on_its_way_is_not_reported_as_failed(far, store, proxy):
    proxy.cuts = ["late"]
    with pytest.raises(StorageError) as caught:
        far.create("s")  # its transaction is open on the server, and the retry waits for it in vain
    assert caught.value.code == "commit_unknown"
    proxy.deliver_late()
    far.resume("s").add_user("hello")
    assert texts(store.read("s")) == ["hello"]


@pytest.mark.parametrize(("cut", "kept"), [("before", []), ("after", ["in doubt"])])
def test_a_commit_that_cannot_be_settled_says_so_and_the_session_recovers(far, store, proxy, cut, kept):
    session = far.create("s")
    proxy.cuts, proxy.down_after_cut = [cut], True
    with pytest.raises(StorageError) as caught:
        session.add_user("in doubt", key="k")
    assert caught.value.code == "commit_unknown"
    proxy.refusing = False
    assert texts(session) == kept
    session.add_user("in doubt", key="k")
    assert texts(store.read("s")) == ["in doubt"]


def test_reads_and_writes_go_on_after_a_restart_of_the_server(cluster, store, session):
    turn(session, "before")
    cluster.stop("fast")
    cluster.start()
    assert texts(store.read("s")) == ["before", "answer to before"]
    session.add_user("after")
    assert texts(store.read("s"))[2:] == ["after"]


def test_a_write_to_a_server_that_is_down_is_known_to_have_failed(far, proxy, caplog):
    session = far.create("s")
    proxy.refusing = True
    proxy.hang_up()
    with pytest.raises(StorageError, match="server is up") as caught:
        session.add_user("lost")
    assert caught.value.code == "connection_failed"
    proxy.refusing = False
    session.add_user("kept")
    assert texts(session) == ["kept"]
    assert caplog.records == []


def test_a_server_that_stops_answering_does_not_hang_the_caller(proxied, proxy):
    with turnkeep.open(proxied, timeout=0) as store:
        proxy.silent = True
        with pytest.raises(StorageError, match=r"does not answer|timeout"):
            store.sessions()


def test_a_slow_statement_on_a_healthy_server_is_waited_for(open_store):
    assert open_store(timeout=0)._db.query("SELECT 7 FROM pg_sleep(1.2)") == [(7,)]


def test_ctrl_c_during_a_commit_leaves_the_session_true_to_the_database(session, store, admin):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"

    def interrupt():
        wait_until(lambda: admin.execute(waiting).fetchone())
        os.kill(os.getpid(), signal.SIGINT)
        admin.execute("COMMIT")

    admin.execute("BEGIN; SELECT 1 FROM sessions FOR UPDATE")
    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        session.add_user("interrupted")
        thread.join()
    thread.join()
    session.add_user("next")
    assert texts(session) == texts(store.read("s")) == ["interrupted", "next"]


def test_a_lease_whose_release_was_lost_is_free_at_once_in_the_same_process(far, store, proxy):
    session = far.create("s")
    proxy.refusing = True
    proxy.hang_up()
    with pytest.raises(StorageError):
        session.close()
    store.resume("s").add_user("taken")


def test_round_trips(far, proxy):
    def trips(step):
        before = proxy.requests
        return step(), proxy.requests - before

    with far.create("s") as session:
        turn(session, "first")
    session, to_resume = trips(lambda: far.resume("s"))
    _, to_render = trips(lambda: session.history("anthropic"))
    _, to_append = trips(lambda: session.add_user("second"))
    [call] = ask_for_tools(session, "pay")
    _, to_run_a_tool = trips(lambda: session.run_tool(call, lambda: "paid"))
    assert (to_resume, to_append, to_run_a_tool) == (1, 1, 2) and to_render == 1


@pytest.mark.parametrize(
    ("choice", "wait"),
    [({"delta": {"content": "Hi."}}, 0), ({"message": {"content": "Hi."}, "finish_reason": "stop"}, 0.05)],
)
def test_first_text_is_saved_at_once_unless_the_reply_came_whole(session, monkeypatch, choice, wait):
    waits = []
    monkeypatch.setattr(delta_log._saver, "add", lambda db, log, seconds: waits.append(seconds))
    session.add_user("Hello.")
    with session.reply(session.history("openai-chat")) as reply:
        reply.feed({"choices": [{"index": 0, **choice}]})
    assert (waits, reply.text) == ([wait], "Hi.")
