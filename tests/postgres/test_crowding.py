"""More work than connections, and connections that lead nowhere."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import turnkeep
from tests.support.turns import texts
from tests.support.waiting import wait_until
from turnkeep import SessionBusy, StorageError


def hog(store, stack):
    """Keep one of the store's connections until the stack closes."""
    has_it, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=store._db.reading, args=[lambda _: has_it.set() or done.wait()])
    thread.start()
    stack.callback(thread.join)
    stack.callback(done.set)
    assert has_it.wait(20)


def test_those_who_wait_for_a_connection_are_served_in_order(target):
    served = []
    with turnkeep.open(f"{target}&pool_size=1", timeout=60) as store, ThreadPoolExecutor(12) as threads:
        with ExitStack() as stack:
            hog(store, stack)
            for number in range(12):
                threads.submit(store._db.reading, lambda _, number=number: served.append(number))
                wait_until(lambda number=number: len(store._db._pool._queue) == number + 2)
        threads.shutdown()
    assert served == list(range(12))


def test_a_queue_that_moves_is_waited_for_past_the_timeout(target):
    with turnkeep.open(f"{target}&pool_size=1", timeout=1) as store, ThreadPoolExecutor(15) as threads:
        assert list(threads.map(store._db.query, ["SELECT 1 FROM pg_sleep(0.1)"] * 15)) == [[(1,)]] * 15


def test_the_heartbeat_goes_on_while_every_connection_is_busy(target, store):
    with turnkeep.open(f"{target}&pool_size=1", timeout=2, lease_seconds=1.5) as busy:
        session = busy.create("s")
        with ExitStack() as stack:
            hog(busy, stack)
            with pytest.raises(StorageError, match="pool_size") as caught:
                session.add_user("late")
            assert caught.value.code == "connection_failed"
            with pytest.raises(SessionBusy):
                store.resume("s")
        session.add_user("still mine")


def test_a_full_server_has_the_connections_that_there_are_shared(store, admin, cluster, schema):
    admin.execute(f"CREATE ROLE {schema} LOGIN PASSWORD 'x' CONNECTION LIMIT 2 IN ROLE pg_read_all_data")
    url = f"postgresql://{schema}:x@127.0.0.1:{cluster.port}/postgres?schema={schema}"
    with turnkeep.open(url, read_only=True, timeout=20) as limited, ThreadPoolExecutor(10) as threads:
        assert list(threads.map(limited._db.query, ["SELECT 1 FROM pg_sleep(0.02)"] * 30)) == [[(1,)]] * 30


def test_connections_that_lead_nowhere_are_all_given_up_at_once(proxied, proxy):
    with turnkeep.open(proxied, timeout=0) as store:
        session = store.create("s")
        with ExitStack() as stack:
            for _ in range(4):
                hog(store, stack)
        proxy.swallow()
        session.add_user("through a new one")
        assert texts(store.read("s")) == ["through a new one"]


@pytest.mark.parametrize("cut", ["silent before", "silent after"])
def test_a_commit_that_meets_silence_is_made_once_and_leaves_no_lock(proxied, proxy, cut):
    with turnkeep.open(proxied, timeout=0.2, lease_seconds=600) as store:
        proxy.cuts = [cut]
        store.create("s").add_user("hello")  # creating has a transaction open before it commits
        assert proxy.cuts == [] and texts(store.read("s")) == ["hello"]


def test_the_deltas_of_many_sessions_are_saved_together_and_a_stuck_one_holds_up_no_other(open_store, admin):
    store, other = open_store(delta_window=0.5, lease_seconds=600), open_store()
    sessions = [store.create(str(number)) for number in range(40)]
    threads = threading.active_count()
    with ExitStack() as stack:
        replies = [stack.enter_context(session.reply()) for session in sessions]
        admin.execute("BEGIN; SELECT 1 FROM sessions WHERE id = '0' FOR UPDATE")
        for reply in replies:
            reply.write("so far")
        assert threading.active_count() <= threads + 1
        wait_until(lambda: all(texts(other.read(str(number))) == ["so far"] for number in range(1, 40)))
        assert texts(other.read("0")) == []
        assert admin.execute("SELECT count(DISTINCT xmin::text) FROM deltas").fetchone()[0] < 10
        admin.execute("COMMIT")
        wait_until(lambda: texts(other.read("0")) == ["so far"])
