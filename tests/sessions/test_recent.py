"""A store resumes from memory what it closed lately, and never gives what the database would not."""

import gc
import tracemalloc
import weakref

import pytest

import turnkeep
from tests.support.turns import ask_for_tools, say, texts, turn
from turnkeep.storage.log.reading import Log


@pytest.fixture
def read(monkeypatch):
    """The number of each entry that is read from any log."""
    numbers, real = [], Log.read

    def noting(self, spans, **options):
        numbers.extend(number for first, last in spans for number in range(first, last + 1))
        return real(self, spans, **options)

    monkeypatch.setattr(Log, "read", noting)
    return numbers


def one_turn(store, prompt, id="s", answer="Yes."):
    with store.resume(id, create=True) as session:
        turn(session, prompt, answer)


def resumed(store, id="s"):
    with store.resume(id) as session:
        history = session.history("anthropic")
        return history.request, history.repairs, history.divergence, session.open_calls, session.todos.get()


def test_a_resume_after_its_own_close_reads_no_entry(store, read):
    for number in range(5):
        one_turn(store, f"prompt {number}")
    read.clear()
    one_turn(store, "again")
    assert read == []


def test_a_resume_reads_what_another_worker_added_and_no_more(store, open_store, read):
    one_turn(store, "one")
    one_turn(store, "two")
    with open_store().resume("s") as session:
        session.add_user("three")
        session.start_tool(ask_for_tools(session, "read")[0])
    expected = resumed(open_store())
    read.clear()
    assert resumed(store) == expected
    assert min(read) == 6 and len(read) == len(set(read))


@pytest.mark.parametrize(
    "act",
    [
        lambda session: session.rewind(session.transcript()[2].id),
        lambda session: session.compact("In short."),
        lambda session: session.clear_context(),
        lambda session: session.pop(),
        lambda session: session.evict(session.transcript()[1].id),
        lambda session: session.todos.set([{"content": "Rest.", "status": "pending"}]),
        lambda session: say(session, "In another format.", "gemini"),
    ],
)
def test_whatever_another_worker_did_shows(store, open_store, act):
    one_turn(store, "one")
    one_turn(store, "two")
    before = resumed(store)
    with open_store().resume("s") as session:
        act(session)
    assert before != resumed(store) == resumed(open_store())


@pytest.mark.parametrize("by_another", [False, True])
def test_a_redaction_is_never_answered_from_memory(store, open_store, by_another):
    one_turn(store, "the key is hunter2-hunter2")
    with store.fork("s") as fork:
        turn(fork, "and on")
    (open_store() if by_another else store).redact("hunter2-hunter2")
    assert "hunter2" not in repr([resumed(store), resumed(store, fork.id)])


def test_a_redaction_just_before_the_close_is_not_missed(store, open_store):
    with store.create("s") as session:
        turn(session, "the key is hunter2-hunter2")
        open_store().redact("hunter2-hunter2")
    assert "hunter2" not in repr(resumed(store))


def test_what_is_destroyed_does_not_linger_in_the_process(store):
    for destroy in (
        lambda: store.redact("hunter2-hunter2"),
        lambda: store.delete("s", permanently=True),
        lambda: store.erase(everything=True),
    ):
        with store.resume("s", create=True) as session:
            turn(session, "the key is hunter2-hunter2")
            loaded = weakref.ref(session._writer.conversation())
        assert loaded()
        destroy()
        gc.collect()
        assert not loaded()


def test_a_new_session_under_an_old_id_starts_empty(store, open_store):
    one_turn(store, "old")
    other = open_store()
    other.delete("s", permanently=True)
    one_turn(other, "new")
    assert "old" not in repr(resumed(store)[0])


def test_tenants_with_one_id_each_get_their_own(store):
    for _ in range(2):
        for name in ("acme", "globex"):
            one_turn(store.namespace(name), name)
    assert "globex" not in repr(resumed(store.namespace("acme")))


class Lagging:
    """Puts a store's rows back as they were, as a failover to a replica that lagged does."""

    TABLES = ("sessions", "entries", "records", "marks", "usage")

    def __init__(self, store):
        self._db = store._db
        self._rows = {table: self._db.query(f"SELECT * FROM {table}") for table in self.TABLES}

    def fail_over(self):
        def put_back(tx):
            for table, rows in self._rows.items():
                tx.run(f"DELETE FROM {table}")
                for row in rows:
                    tx.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

        self._db.write("failover", put_back)


@pytest.mark.parametrize("turns_since", [0, 1, 2])
def test_after_a_failover_what_was_lost_is_not_answered_from_memory(store, open_store, turns_since):
    one_turn(store, "kept")
    replica = Lagging(store)
    one_turn(store, "lost")
    replica.fail_over()
    for _ in range(turns_since):
        one_turn(open_store(), "written anew")
    assert "lost" not in repr(resumed(store)[0])
    assert resumed(store) == resumed(open_store())


def test_a_lost_redaction_is_not_taken_for_the_one_that_followed(store, open_store):
    one_turn(store, "first-secret-text and second-secret-text")
    replica = Lagging(store)
    store.redact("first-secret-text")
    resumed(store)
    replica.fail_over()
    open_store().redact("second-secret-text")
    assert "second-secret-text" not in repr(resumed(store))


def test_a_closed_session_still_reads_and_leaves_the_next_writers_memory_alone(store):
    with store.create("s") as first:
        turn(first, "one")
    with store.resume("s") as second:
        turn(second, "two")
        assert first.context() == second.context()
        assert len(second.history("anthropic").messages) == 4 == len(texts(first))


def test_the_session_closed_longest_ago_gives_way(open_store, read):
    store = open_store(cache_bytes=180_000)
    for id in "abac":
        one_turn(store, id * 20_000, id)
    one_turn(store, "h" * 200_000, "huge")

    def is_remembered(id):
        read.clear()
        with store.resume(id) as session:
            session.context()
        return 1 not in read

    assert [is_remembered(id) for id in ("huge", "a", "c", "b")] == [False, True, True, False]


def test_with_no_room_nothing_is_remembered(open_store, read):
    store = open_store(cache_bytes=0)
    one_turn(store, "one")
    read.clear()
    resumed(store)
    assert read == [1, 2, 3]


@pytest.mark.parametrize("size", [10, 20_000, 70_000])
def test_the_memory_held_stays_within_the_bound(tmp_path, size):
    with turnkeep.open(tmp_path / "store.db", durability="process", cache_bytes=400_000) as store:
        one_turn(store, "to load what is loaded once")
        tracemalloc.start()
        try:
            for number in range(60):
                one_turn(store, "x" * size, f"s{number // 2}")
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert 100_000 < held < 400_000


@pytest.mark.parametrize("value", [-1, 1.5, "1 MB", None, True])
def test_a_bound_that_is_no_number_of_bytes_is_refused(value):
    with pytest.raises(turnkeep.InvalidInput, match="cache_bytes"):
        turnkeep.open(":memory:", cache_bytes=value)


@pytest.mark.parametrize("leaves", ["with its store", "for another session"])
def test_a_session_is_packed_when_it_leaves_memory(open_store, leaves):
    store = open_store(cache_bytes=100_000)
    for number in range(4):
        one_turn(store, f"prompt {number}", answer="word " * 400)
    rows = "SELECT size FROM entries WHERE position < 2 * 4294967296"
    assert len(store._db.query(rows)) > 1
    store.close() if leaves == "with its store" else one_turn(store, "x" * 40_000, "other")
    assert open_store()._db.query(rows) == [(12,)]
