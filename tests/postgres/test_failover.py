"""What open handles do when the server fails over, and what is acknowledged while its standby is away."""

from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import pytest

import turnkeep
from tests.support.failover import Pair
from tests.support.handles import furnish, outcomes
from tests.support.turns import context_texts, texts
from tests.support.waiting import wait_until
from turnkeep import LeaseLost, SessionNotFound, StorageError, TurnkeepError
from turnkeep.storage import dispatch, identity


@pytest.fixture(scope="module")
def after():
    """Handles that were opened before a failover to a lagging replica."""
    with Pair() as pair, turnkeep.open(pair.url) as store:

        class Handles:
            root, alice = store, store.namespace("alice")
            writing, looking = alice.create("writing"), alice.create("looking")
            for session in (writing, looking):
                session.add_user("kept")
            for id in ("read", "logged", "retaken"):
                with alice.create(id) as session:
                    session.add_user("kept")
            # The server sets numbers aside 32 at a time. These are used up.
            pair.sql("SELECT setval('turnkeep.logs_log_seq', 100)")
            pair.start_lagging()

            for session in (writing, looking):
                session.add_user("lost")
            for id in ("read", "logged"):
                with alice.resume(id) as session:
                    session.add_user("lost")
            reader, log = alice.read("read"), alice.log("logged", "adapter")
            reader.context(), log.context()
            version = log.version()
            retaken = alice.resume("retaken")
            retaken.add_user("lost")
            lost: ClassVar = {}
            followers: ClassVar = {}
            for id in ("to bob", "to alice"):
                furnish(session := alice.create(id), "ALICE")
                lost[id] = [session, alice.read(id), alice.control(id)]
                lost[id][1].context()
                followers[id] = alice.follow(id, timeout=60)
            task = identity.for_task(store._db)
            pair.fail_over()

            bob = store.namespace("bob")
            heirs: ClassVar = {"to bob": bob.create("to bob"), "to alice": alice.create("to alice")}
            for session in heirs.values():
                furnish(session, "HEIR")

        yield Handles


@pytest.mark.parametrize("id", ["to bob", "to alice"])
def test_handles_on_a_lost_session_never_reach_the_one_that_got_its_number(after, id):
    heir, handles = after.heirs[id], after.lost[id]
    assert heir._view.state.log == handles[0]._view.state.log
    for handle in handles:
        results = outcomes(handle, "ALICE")
        assert {name: got for name, got in results.items() if not isinstance(got, TurnkeepError)} == {}
        assert {type(error) for error in results.values()} <= {SessionNotFound, LeaseLost}
        getattr(handle, "close", int)()
    results = outcomes(heir, "HEIR")
    assert all(isinstance(got, str) and "ALICE" not in got for got in results.values()), results


@pytest.mark.parametrize("id", ["to bob", "to alice"])
def test_a_follower_of_a_lost_session_hears_nothing_of_the_one_that_got_its_number(after, id):
    with pytest.raises((SessionNotFound, StorageError)):  # the second if the failover outlasted its patience
        for event in after.followers[id]:
            assert "HEIR" not in repr(event)


def test_a_worker_counts_no_try_against_the_session_that_got_a_lost_ones_number(after):
    db, log = after.root._db, after.heirs["to bob"]._view.state.log
    lost = dispatch.Ready(log, "alice", "to bob", 0, after.heirs["to bob"]._view.state.token)
    db.write("test", lambda tx: dispatch.assign(tx, log, "default", afresh=True))
    assert dispatch.claim(db, "default", lost) is None
    db.write("test", lambda tx: dispatch.set_tries(tx, lost, 5, 60))
    assert dispatch.claim(db, "default", lost._replace(namespace="bob")).tries == 1
    assert dispatch.called_off(db, {log: lost.token, log + 1000: 1}) == [log + 1000]


@pytest.mark.parametrize(("id", "step"), [("writing", lambda s: s.add_user("next")), ("looking", texts)])
def test_a_writer_is_told_once_that_its_last_writes_were_lost(after, id, step):
    session = getattr(after, id)
    with pytest.raises(StorageError) as caught:
        step(session)
    assert caught.value.code == "rolled_back"
    session.add_user("next")
    assert texts(session) == context_texts(session) == ["kept", "next"]


def test_a_writer_whose_lease_was_lost_is_told_so(after):
    with pytest.raises(LeaseLost):
        after.retaken.transcript()
    assert texts(after.alice.resume("retaken")) == ["kept"]


def test_a_reader_does_not_join_what_was_lost_to_what_took_its_place(after):
    with after.alice.resume("read") as session:
        session.add_user("new")
        session.add_user("newer")
    assert context_texts(after.reader) == ["kept", "new", "newer"]


def test_a_version_from_before_does_not_pass_for_a_log_of_the_same_length(after):
    with after.alice.resume("logged") as session:
        session.add_user("new")
    with pytest.raises(turnkeep.InvalidState) as caught:
        after.log.write(entries={"key": 1}, expect=after.version)
    assert caught.value.code == "log_changed"
    assert [message.text for message in after.log.context()] == ["kept", "new"]


def test_a_task_that_began_before_goes_no_further(after):
    for step in (after.task.now, lambda: after.task.write("test", lambda tx: tx.run("DELETE FROM sessions"))):
        with pytest.raises(StorageError) as caught:
            step()
        assert caught.value.code == "server_restarted"
    assert after.alice.sessions()


def test_nothing_is_acknowledged_until_the_synchronous_standby_has_it():
    with Pair(synchronous=True) as pair, turnkeep.open(pair.url, timeout=20) as store:
        sessions = [store.create(id) for id in "ab"]
        sessions[1].add_user("zero")
        pair.start_lagging()
        with ThreadPoolExecutor(2) as threads:
            writes = [threads.submit(session.add_user, "one", key="k") for session in sessions]
            wait_until(lambda: len(pair.waiting_for_standby()) == 2)
            for upset in ("pg_terminate_backend(pid, 5000)", "pg_cancel_backend(pid)", None):
                before = set(pair.waiting_for_standby())
                if upset:
                    pair.sql(f"SELECT {upset} FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
                else:
                    pair.primary.stop("immediate")
                    pair.primary.start()
                wait_until(
                    lambda before=before: (
                        any(write.done() for write in writes)
                        or len(set(pair.waiting_for_standby()) - before) == 2
                    )
                )
                assert not any(write.done() for write in writes)
            pair.fail_over()
            assert [write.result(60).text for write in writes] == ["one", "one"]
        assert [texts(store.read(id)) for id in "ab"] == [["one"], ["zero", "one"]]
