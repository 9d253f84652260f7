import os
import signal
import threading
import time

import pytest

import turnkeep
from tests.support.children import run_python, running_python
from tests.support.turns import texts
from tests.support.waiting import wait_until
from turnkeep import LeaseLost, SessionBusy, StorageError
from turnkeep.storage import catalog, processes

HOLDER = """
    import sys, turnkeep
    store = turnkeep.open(sys.argv[1], lease_seconds=float(sys.argv[2]))
    session = store.resume("s", create=True)
    session.add_user("held")
    print("ready")
    for line in sys.stdin:
        try:
            exec(line)
            print("done")
        except turnkeep.TurnkeepError as error:
            print(error.code)
"""


def tell(child, code):
    print(code, file=child.stdin, flush=True)
    return child.stdout.readline().strip()


def test_a_frozen_worker_loses_its_session_and_cannot_write_when_it_wakes(store, target):
    with running_python(HOLDER, target, 1) as child:
        assert child.stdout.readline() == "ready\n"
        child.send_signal(signal.SIGSTOP)
        store.resume("s", wait=20).add_user("taken")
        child.send_signal(signal.SIGCONT)
        assert tell(child, "session.add_user('stale')") == "lease_lost"
    assert texts(store.read("s")) == ["held", "taken"]


def test_a_worker_frozen_inside_a_transaction_loses_its_locks(store, target):
    freeze_once = (
        "import os, signal; stops = [signal.SIGCONT, signal.SIGSTOP]; session._writer.write('test',"
        " lambda tx: (tx.query('SELECT 1'), print('locked'), os.kill(os.getpid(), stops.pop())))"
    )
    with running_python(HOLDER, target, 1) as child:
        assert child.stdout.readline() == "ready\n"
        assert tell(child, freeze_once) == "locked"
        store.resume("s", wait=20).add_user("taken")
        child.send_signal(signal.SIGCONT)
        assert child.stdout.readline() == "lease_lost\n"


def test_a_dead_holder_on_this_host_frees_its_session_at_once_even_before_it_is_reaped(store, target):
    with running_python(HOLDER, target, 600) as child:
        assert child.stdout.readline() == "ready\n"
        os.kill(child.pid, signal.SIGKILL)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert texts(store.resume("s")) == ["held"]


def test_a_process_is_known_by_more_than_its_id():
    pid, start, table, host = processes.own_name().split(" ", 3)
    assert not processes.is_gone(processes.own_name())
    assert processes.is_gone(f"{pid} {start}0 {table} {host}")  # the id went to a new process
    assert not processes.is_gone(f"{pid} {start}0 other-container {host}")
    assert not processes.is_gone(f"{pid} {start}0 {table} other-host")
    assert not processes.is_gone("nonsense")


def test_a_holder_on_another_host_is_waited_for_by_the_databases_clock(store, admin, monkeypatch):
    store.create("s").close()
    admin.execute("UPDATE sessions SET token = 7, holder = '1 1 x far-away', expires_at = now_us() + 600e6")
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    monkeypatch.setattr(time, "time_ns", lambda: int(tomorrow * 1e9))
    with pytest.raises(SessionBusy, match="process 1 on far-away"):
        store.resume("s")
    admin.execute("UPDATE sessions SET expires_at = now_us() + 200000")
    store.resume("s", wait=20).add_user("taken")


def test_order_does_not_come_from_a_workers_clock(store, session, monkeypatch):
    session.add_user("first")
    earlier = time.time() - 600
    monkeypatch.setattr(time, "time", lambda: earlier)
    monkeypatch.setattr(time, "time_ns", lambda: int(earlier * 1e9))
    session.add_user("second")
    store.create("later").add_user("third")
    assert texts(store.read("s")) == ["first", "second"]
    assert [info.id for info in store.sessions()] == ["later", "s"]


def expiry(admin, id):
    return admin.execute("SELECT expires_at FROM sessions WHERE id = %s", [id]).fetchone()[0]


def test_the_heartbeat_keeps_an_idle_session_past_its_lease(open_store, admin):
    open_store(lease_seconds=1).create("s")
    first = expiry(admin, "s")
    wait_until(lambda: admin.execute("SELECT now_us() > %s", [first + 200_000]).fetchone()[0])
    wait_until(lambda: expiry(admin, "s") > first + 1_000_000)
    with pytest.raises(SessionBusy):
        open_store().resume("s")


def test_a_locked_session_holds_up_no_other_heartbeat_and_gets_its_own_as_soon_as_it_can(open_store, admin):
    store = open_store(lease_seconds=4)
    store.create("busy"), store.create("idle")
    with admin.transaction():
        admin.execute("SELECT 1 FROM sessions WHERE id = 'busy' FOR UPDATE")
        busy, idle = expiry(admin, "busy"), expiry(admin, "idle")
        wait_until(lambda: expiry(admin, "idle") > idle)
    wait_until(lambda: expiry(admin, "busy") > busy)
    assert expiry(admin, "busy") != expiry(admin, "idle")  # it did not wait for the next beat


def test_an_expired_lease_that_nobody_took_still_writes(session, admin):
    admin.execute("UPDATE sessions SET expires_at = 1")
    session.add_user("still mine")
    assert texts(session) == ["still mine"]


@pytest.fixture
def crash(cluster, admin):
    """Crashes and restarts the server, so that it forgets every commit that did not wait for the disk."""
    [(wal_writer,)] = admin.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    stopped = [wal_writer]
    os.kill(wal_writer, signal.SIGSTOP)

    def crash():
        os.kill(stopped.pop(), signal.SIGKILL)
        cluster.stop("immediate")
        cluster.start()

    yield crash
    for pid in stopped:
        os.kill(pid, signal.SIGCONT)


def test_a_lease_survives_a_crash_of_the_server(store, crash):
    store.create("s").close()
    session = store.resume("s")
    session.add_user("mine")
    crash()
    session.add_user("still mine")
    assert texts(store.read("s")) == ["mine", "still mine"]


def test_a_writer_whose_unused_lease_a_crash_undid_is_refused_before_it_calls_a_model(store, crash):
    store.create("s").close()
    store.create("other")  # syncs the release
    forgotten = store.resume("s")
    history = forgotten.history("anthropic")
    crash()
    store.resume("s").add_user("the next holder's")
    with pytest.raises(LeaseLost), forgotten.reply(history):
        pytest.fail("it would have called the model")
    assert texts(store.read("s")) == ["the next holder's"]


def test_a_reply_goes_on_through_a_crash_of_the_server(open_store, crash):
    store = open_store(delta_window=0)
    session = store.create("s")
    session.add_user("hello")
    with session.reply(session.history("anthropic")) as reply:
        reply.write("before ")
        crash()
        reply.write("and after")
        assert texts(store.read("s")) == ["hello", "before and after"]  # what a kill would leave
    assert texts(store.read("s")) == ["hello", "before and after"]


def test_a_writer_is_told_when_a_crash_undid_what_it_chose_not_to_sync(open_store, crash):
    store = open_store()
    store.create("s").close()
    session = open_store(durability="process").resume("s")
    store.create("other")  # syncs the lease
    session.add_user("lost")
    crash()
    with pytest.raises(StorageError) as caught:
        session.add_user("next")
    assert caught.value.code == "rolled_back"
    session.add_user("next")
    assert texts(session) == texts(store.read("s")) == ["next"]


def test_of_many_that_resume_at_once_one_wins(store, admin):
    store.create("s").close()
    for dead_token in (0, 7):
        admin.execute(
            "UPDATE sessions SET token = %s, holder = '1 1 x far-away', expires_at = 0", [dead_token]
        )
        start, winners = threading.Barrier(8), []

        def resume(start=start, winners=winners):
            start.wait()
            with pytest.raises((SessionBusy, StopIteration)):
                winners.append(store.resume("s"))
                raise StopIteration

        threads = [threading.Thread(target=resume) for _ in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert len(winners) == 1


def test_a_stalled_stream_is_saved_within_the_window_and_survives_a_kill(store, target):
    stream = (
        "reply = session.reply(session.history('anthropic')).__enter__(); reply.write('a'); reply.write('b')"
    )
    with running_python(HOLDER, target, 600) as child:
        assert child.stdout.readline() == "ready\n"
        assert tell(child, stream) == "done"
        wait_until(lambda: texts(store.read("s")) == ["held", "ab"])
    assert store.resume("s").recovery.interrupted_reply.text == "ab"


def test_deltas_within_one_window_are_one_write(open_store):
    store = open_store(delta_window=600)
    session = store.create("s")
    session.add_user("hello")
    with session.reply(session.history("anthropic")) as reply:
        before = store._db.round_trips
        for _ in range(100):
            reply.write("x")
        assert store._db.round_trips == before
    assert texts(store.read("s")) == ["hello", "x" * 100]


def test_a_stream_that_lost_its_lease_finds_out_at_a_later_delta(open_store):
    session = open_store().create("s")
    session.add_user("hello")
    with pytest.raises(LeaseLost), session.reply(session.history("anthropic")) as reply:
        open_store().resume("s", takeover=True)
        wait_until(lambda: reply.write("x") and False)


def test_a_writer_stuck_in_a_transaction_holds_up_no_other_session(open_store):
    stuck_store, store = open_store(), open_store(timeout=0.2)
    stuck, big = stuck_store.create("stuck"), "x" * 100_000
    stuck.add_user(big)
    inside, finish = threading.Event(), threading.Event()

    def stall(tx):
        catalog.update(tx, stuck._view.codec, stuck._view.state.log, title="Stuck")
        tx.query("SELECT 1")
        inside.set()
        finish.wait(20)

    prompt = turnkeep.Message("user", [turnkeep.Text("stalled")])
    thread = threading.Thread(target=stuck._writer.commit, args=("append", [prompt], stall))
    thread.start()
    try:
        assert inside.wait(20)
        for other in (store, stuck_store):
            with other.create() as session:
                session.add_user(big)  # the same blob
                with session.reply(session.history("anthropic")) as reply:
                    reply.write("answer")
                session.fork().close()
            for _ in range(20):
                version = other.changes.version()
                other.create(pinned=True).close()
                assert other.changes.version() != version
            other.resume(session.id).close()
        assert texts(store.read("stuck")) == [big]
        with pytest.raises(StorageError) as caught:
            store.resume("stuck", takeover=True)
        assert caught.value.code == "lock_timeout"
    finally:
        finish.set()
        thread.join()


def test_forked_children_have_their_own_connections_and_heartbeats(store, target):
    done = run_python(
        """
        import os, sys, threading, time, turnkeep
        store = turnkeep.open(sys.argv[1], lease_seconds=0.4)
        parent = store.create("parent")
        children = []
        for name in "abc":
            parent.add_user(name)
            if not (pid := os.fork()):
                session = store.create(name)
                [(first,)] = store._db.query("SELECT expires_at FROM sessions WHERE id = ?", name)
                while store._db.query("SELECT expires_at FROM sessions WHERE id = ?", name) == [(first,)]:
                    time.sleep(0.01)
                session.add_user(f"from {name}")
                if name == "a":
                    store.close()
                sys.exit()  # the others leave it to the interpreter
            children.append(pid)
        [(backend,)] = store._db.query("SELECT pg_backend_pid()")
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
        assert store._db.query("SELECT 1 FROM pg_stat_activity WHERE pid = ?", backend)
        parent.add_user("end")
        """,
        target,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert texts(store.read("parent")) == ["a", "b", "c", "end"]
    assert [texts(store.read(name)) for name in "abc"] == [["from a"], ["from b"], ["from c"]]


def test_the_doctor_does_not_call_a_writer_stopped_because_its_own_look_was_slow(open_store, admin):
    open_store(lease_seconds=1.5).create("live").add_user("hello")
    doctor = open_store(timeout=20)
    admin.execute(
        "CREATE FUNCTION slow_now() RETURNS BIGINT LANGUAGE sql AS 'SELECT 1 FROM pg_sleep(1.6)';"
        " ALTER TABLE logs RENAME TO real_logs; CREATE VIEW logs AS SELECT * FROM real_logs WHERE"
        " CASE WHEN statement_timestamp() = now() AND current_setting('transaction_read_only') = 'on'"
        " THEN slow_now() = 1 ELSE true END"
    )
    assert doctor.doctor().problems == []
