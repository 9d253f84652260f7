import pytest

import turnkeep
from tests.support.turns import texts


def make(store, id, **options):
    with store.create(id, **options) as session:
        session.add_user(f"prompt of {id}")


def ids(infos):
    return [info.id for info in infos]


def test_a_session_is_listed_once_it_has_content(store, session):
    assert store.sessions() == []
    session.add_user("  Why does\nthe test fail? " + "x" * 200)
    [info] = store.sessions()
    assert info.title.startswith("Why does the test fail? xx") and len(info.title) == 80


def test_a_given_title_stays_and_comes_back_exactly(store):
    make(store, "odd \0 id \ud800", title="nul \0 and \ud800 and \x1b")
    assert [(info.id, info.title) for info in store.sessions()] == [
        ("odd \0 id \ud800", "nul \0 and \ud800 and \x1b")
    ]


def test_the_last_written_session_comes_first(store, tmp_path):
    for id in "abc":
        make(store, id, directory=tmp_path / ("here" if id != "c" else "there"))
    with store.resume("a") as session:
        session.add_user("again")
    store.resume("b").close()
    assert ids(store.sessions()) == ["a", "c", "b"]
    assert ids(store.sessions(tmp_path / "there" / ".." / "here")) == ["a", "b"]
    assert store.resume_latest(tmp_path / "there").id == "c"
    assert store.resume_latest().id == "a"


def test_resume_latest_names_the_directory_that_has_no_session(store, tmp_path):
    with pytest.raises(turnkeep.SessionNotFound, match=tmp_path.name):
        store.resume_latest(tmp_path)


def test_pages_neither_skip_nor_repeat_while_sessions_are_added(store):
    for number in range(7):
        make(store, str(number))
    first = store.sessions(limit=3)
    make(store, "new")
    second = store.sessions(limit=3, after=first[-1])
    third = store.sessions(limit=3, after=second[-1].cursor)
    assert ids(first + second + third) == list("6543210")
    with pytest.raises(turnkeep.InvalidInput):
        store.sessions(after="nonsense")


def test_update_times_never_go_backwards(store, session):
    session.add_user("one")
    store._db.write("test", lambda tx: tx.run("UPDATE sessions SET updated_at = updated_at + 3600000000"))
    ahead = session.info().updated_at
    session.add_user("two")
    assert session.info().updated_at >= ahead


def test_subagents_are_hidden_unless_asked_for(store):
    make(store, "main")
    make(store, "helper", parent="main")
    assert ids(store.sessions()) == ["main"]
    assert ids(store.sessions(subagents=True)) == ["helper", "main"]
    assert ids(store.sessions(parent="main")) == ["helper"]
    assert store.resume_latest().id == "main"
    with pytest.raises(turnkeep.SessionNotFound):
        store.create(parent="nobody")


def test_an_id_is_taken_once(store):
    make(store, "a")
    with pytest.raises(turnkeep.InvalidState) as caught:
        store.create("a")
    assert caught.value.code == "session_exists"
    assert texts(store.resume("a", create=True)) == ["prompt of a"]


def test_an_unknown_id_is_not_found(store):
    for attempt in (store.resume, store.read, store.fork):
        with pytest.raises(turnkeep.SessionNotFound):
            attempt("nobody")


def test_quick_appends_in_turn_keep_the_order_and_the_exact_time(store):
    first, second = store.create("first"), store.create("second")
    times = []
    for session in (first, second, first, first, second, second, second, first):
        session.add_user("Again.")
        assert store.sessions()[0].id == session.id
        times.append(session.info().updated_at)
    assert times == sorted(set(times))
