import random
import tracemalloc
from contextlib import ExitStack
from datetime import timedelta

import pytest
from msgspec.structs import replace

import turnkeep
from tests.support.children import run_cli
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep import File, StorageError, Text
from turnkeep.storage.copying import rows
from turnkeep.storage.copying.stores import copy_store
from turnkeep.storage.faults import Fault, environment

ODD = "nul \0 surrogate \ud800"
PDF = File("application/pdf", random.Random(1).randbytes(5000))


@pytest.fixture
def other_target(target, request, tmp_path):
    """A store on the other database."""
    if "://" in target:
        return str(tmp_path / "other.db")
    return request.getfixturevalue("new_postgres_target")()


@pytest.fixture
def other(other_target):
    with turnkeep.open(other_target) as store:
        yield store


def codecs(*stores):
    return tuple(store._scope.codec for store in stores)


def copy(source, target, **options):
    report = copy_store(source._db, target._db, codecs=codecs(source, target), **options)
    return {**report.sessions, **{skipped.name: skipped.reason for skipped in report.refused}}


def fill(store):
    """Something in every table. The session "live" stays open, in the middle of a reply."""
    with store.create("main", title="Main") as session:
        session.append([{"role": "user", "content": f"bulk {n}"} for n in range(300)], "anthropic")
        session.add_user([Text(ODD), PDF], key="with a file")
        done, running = ask_for_tools(session, "done", "running")
        session.run_tool(done, lambda: "x" * 70_000)
        session.start_tool(running)
        session.rewind(turn(session, "abandoned").id)
        session.compact("summary", keep_turns=1)
        for number in range(70):
            session.inputs.admit(f"queued {number}", id=f"input {number}")
        session.grants.allow_host("example.com")
        session.update(metadata={"team": "blue"})
        with session.fork(input="forked") as fork:
            fork.fork(input="forked again").close()
    store.delete(fork.id, permanently=True)  # its log lives on in its own fork
    with store.create("helper", parent="main") as session:
        turn(session, "needle")
    with store.create(ODD) as session:
        for number in range(70):
            session._writer.loose_bytes = 0  # keeps the rows from being packed
            session.add_user(f"loose {number}")
    store.settings.set("theme", "dark")
    store.prompts.add("remembered")
    live = store.create("live")
    live.add_user("stream")
    live.reply(live.history("anthropic")).__enter__().write("half")


def seen_by_a_user(store):
    sessions = {}
    for info in store.sessions(limit=0, subagents=True):
        session, control = store.read(info.id), store.control(info.id)
        info = {name: getattr(info, name) for name in info.__struct_fields__ if name != "cursor"}
        # A lease is not copied, so what is under way in the source is cut off in the copy.
        info["status"] = info["status"].replace("running", "unfinished")
        said = [
            replace(one, live=False, interrupted=True) if one.live else one for one in session.transcript()
        ]
        request = session.history("anthropic").request
        state = control.inputs.pending(), control.grants.all()
        sessions[info["id"]] = info, said, session.branches(), request, state
    hits = [(hit.session_id, hit.message_id) for hit in store.search("needle")]
    return list(sessions.items()), hits, store.settings.all(), store.prompts.recent()


def count(store, table):
    where = " WHERE log <> 0" if table == "records" else ""
    return store._db.query(f"SELECT count(*) FROM {table}{where}")[0][0]


def test_no_table_is_left_out(store):
    tables = {name for name in store._db.tables(store._db) if not name.startswith("search_index_")}
    # The search index is built again in the target. The others are about one database, not its sessions.
    assert (
        tables - {"search_index", "unindexed", "receipts", "erased_logs", "turnkeep_migrations"}
        == rows.COPIED_TABLES
    )


def test_everything_arrives_and_a_second_run_changes_nothing(open_store, other):
    store = open_store(delta_window=0)
    other.create("already here").close()  # so that the logs get other ids
    tenants = ["", ODD]
    for name in tenants:
        fill(store.namespace(name))
    steps = []
    assert copy(store, other, progress=lambda *step: steps.append(step)) == {"copied": 10}
    assert steps == [(done, 12) for done in range(13)]
    assert copy(store, other) == {"unchanged": 10}
    other.delete("already here", permanently=True)
    for table in rows.COPIED_TABLES - {"data_keys", "erased_usage"}:
        assert count(other, table) == count(store, table) > 0, table
    for name in tenants:
        assert seen_by_a_user(other.namespace(name)) == seen_by_a_user(store.namespace(name))
    assert {hit.session_id for hit in other.search("needle")} == {"helper"}
    assert (store.read("live").status, other.read("live").status) == ("running", "unfinished")
    with other.resume("live") as live:  # the lease stayed behind
        assert live.recovery.interrupted_reply.text == "half"
    with other.resume("main") as main:
        assert main.add_user("ignored", key="with a file").parts[1] == PDF
        turn(main, "goes on")


def test_a_copy_of_a_copy_is_whole_and_is_not_taken_for_an_older_one(store, other, new_target):
    say(store, "one")
    with turnkeep.open(new_target()) as third, turnkeep.open(new_target()) as stale:
        copy(store, stale)
        say(store, "two")
        store.settings.set("theme", "dark")
        store.prompts.add("remembered")
        copy(store, other)
        assert copy(other, third) == {"copied": 1}
        assert seen_by_a_user(third) == seen_by_a_user(store)
        assert "newer_in_target" not in copy(other, stale)


def test_a_new_column_is_copied_unasked(store, other):
    for one in (store, other):
        one._db.write("test", lambda tx: tx.run("ALTER TABLE sessions ADD COLUMN colour TEXT"))
    store.create("s").add_user("hello")
    store._db.write("test", lambda tx: tx.run("UPDATE sessions SET colour = 'red'"))
    copy(store, other)
    assert other._db.query("SELECT colour FROM sessions") == [("red",)]


def test_the_copy_shows_one_instant_while_writers_go_on(store, other):
    first, second = store.create("first"), store.create("second")
    first.add_user("before"), second.add_user("before")

    def write(done, total):
        for session in (first, second):
            session.append([{"role": "user", "content": "during"}] * 300, "anthropic")  # these seal rows too
        store.create().add_user("during")

    assert copy(store, other, progress=write) == {"copied": 2}
    assert texts(other.read("first")) == texts(other.read("second")) == ["before"]
    assert copy(store, other) == {"updated": 2, "copied": 3}
    assert other.read("second").transcript() == second.transcript()
    assert len(other.search("during", limit=1)) == 1


def say(store, text, id="s"):
    with store.resume(id, create=True) as session:
        session.add_user(text)


def test_work_follows_a_session_there_and_back_and_is_never_overwritten(store, other):
    say(store, "one")
    store.settings.set("theme", "dark")
    copy(store, other)
    say(other, "two")
    other.settings.set("theme", "light")
    assert copy(store, other) == {"newer_in_target": 1}
    assert copy(other, store) == {"updated": 1}
    assert (texts(store.read("s")), store.settings.get("theme")) == (["one", "two"], "light")
    say(store, "three")
    assert copy(other, store) == {"newer_in_target": 1}
    assert copy(store, other) == {"updated": 1}
    say(store, "here"), say(other, "there")
    store.fork("s", key="k").close()
    outcome = copy(store, other)
    assert outcome.pop("s") == "it has changed in both stores"
    assert list(outcome.values()) == ["the target lacks the history that it was forked from"]
    assert texts(other.read("s")) == ["one", "two", "three", "there"] and len(other.sessions()) == 1


def test_a_different_session_of_the_same_id_is_kept_and_adopts_nothing(store, other):
    say(store, "mine"), say(store, "fine", "unrelated"), say(other, "theirs")
    store.create("helper", parent="s").add_user("help")
    fork = store.fork("s")
    outcome = copy(store, other)
    assert outcome.keys() == {"s", "helper", fork.id, "copied"} and "different session" in outcome["s"]
    assert {info.id for info in other.sessions(subagents=True)} == {"s", "unrelated"}
    assert texts(other.read("s")) == ["theirs"]


def test_a_session_that_is_open_in_the_target_is_not_replaced(store, other):
    say(store, "one")
    copy(store, other)
    say(store, "two")
    with other.resume("s"):
        assert copy(store, other) == {"s": "it is being written in the target"}
    assert copy(store, other) == {"updated": 1}


def test_an_older_backup_does_not_replace_what_came_later(other, tmp_path):
    path, backup = tmp_path / "live.db", tmp_path / "backup.db"
    for text in ("one", "two"):
        if path.exists():
            backup.write_bytes(path.read_bytes())
        with turnkeep.open(path) as live:
            say(live, text)
            copy(live, other)
    with turnkeep.open(backup) as restored:
        assert copy(restored, other) == {"s": "the target holds entries of it that the source does not"}
    assert texts(other.read("s")) == ["one", "two"]


def test_a_session_pruned_in_the_source_stays_in_the_target(store, other):
    say(store, "one")
    copy(store, other)
    store.fork("s").close()
    store.delete("s", permanently=True)
    assert copy(store, other) == {"copied": 1}
    assert [texts(other.read(info.id)) for info in other.sessions()] == [["one"], ["one"]]


def test_two_stores_merge_into_one_and_the_targets_settings_win(store, other, new_target):
    with turnkeep.open(new_target()) as second:
        store.settings.set("theme", "dark")
        second.settings.set("theme", "light"), second.settings.set("font", "mono")
        say(store, "one", "a"), say(second, "two", "b")
        assert copy_store(store._db, other._db, codecs=codecs(store, other)).merged == []
        assert len(copy_store(second._db, other._db, codecs=codecs(second, other)).merged) == 1
    assert other.settings.all() == {"theme": "dark", "font": "mono"} and len(other.sessions()) == 2


def test_what_the_source_has_removed_goes_from_the_target_and_the_targets_own_stays(store, other, tmp_path):
    store.settings.set("rules", {"allow": ["rm"]})
    store.prompts.add("private")
    other.settings.set("theme", "dark", directory=tmp_path)
    copy(store, other)
    store.settings.set("rules", None)
    store.prompts.clear()
    assert copy_store(store._db, other._db, codecs=codecs(store, other)).merged == []
    assert (other.settings.all(), other.prompts.recent()) == ({}, [])
    assert other.settings.all(directory=tmp_path) == {"theme": "dark"}


def test_what_does_not_read_back_is_never_committed(store, other, monkeypatch):
    say(store, "one")
    insert = rows.Rows.insert
    monkeypatch.setattr(rows.Rows, "insert", lambda own, *rest: own.table == "entries" or insert(own, *rest))
    with pytest.raises(StorageError) as caught:
        copy(store, other)
    assert caught.value.code == "copy_mismatch" and count(other, "logs") == 0


def test_memory_does_not_grow_with_a_session(store, other):
    rng, size = random.Random(1), 200_000
    with store.create("s") as session:
        for _ in range(60):
            session.add_user([File("application/pdf", rng.randbytes(size))])
    with ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        assert copy(store, other) == {"copied": 1}
        assert tracemalloc.get_traced_memory()[1] < 15 * size


def test_the_command_is_safe_to_kill_and_to_run_again(store, target, other_target):
    for id in "abc":
        say(store.namespace(id), f"in {id}")
    command = "--db", target, "copy", other_target
    kill = environment(Fault("db.copy.commit", skip=1, action="kill"))
    assert run_cli(*command, env=kill).returncode == -9
    done = run_cli(*command, env={"TTY_COMPATIBLE": "1"})
    assert done.returncode == 0 and "2 sessions copied and verified, 1 already there." in done.stdout
    assert "Copying" in done.stderr and "3/3" in done.stderr
    with turnkeep.open(other_target) as other:
        assert [texts(other.namespace(id).read("s")) for id in "abc"] == [["in a"], ["in b"], ["in c"]]


def test_the_command_names_what_it_refuses_and_keeps_to_a_namespace(tmp_path):
    paths = tmp_path / "a.db", tmp_path / "b.db"
    with turnkeep.open(paths[0]) as store, turnkeep.open(paths[1]) as other:
        for one in (store, store.namespace("acme"), other.namespace("acme")):
            say(one, "hello")
        store.settings.set("theme", "dark")
        done = run_cli("--db", paths[0], "--namespace", "acme", "copy", paths[1], "--json")
        assert (done.returncode, other.sessions(), other.settings.all()) == (1, [], {})
    assert '"copied": 0' in done.stdout
    assert done.stderr.startswith("turnkeep: session 's' of namespace 'acme': the target has a different")
    assert run_cli("--db", paths[0], "copy", paths[0]).returncode == 2
    assert run_cli("--db", tmp_path / "missing.db", "copy", tmp_path / "new.db").returncode == 1
    assert not (tmp_path / "new.db").exists()


def test_each_store_keeps_its_own_date_of_the_last_retention(new_target):
    with (
        turnkeep.open(new_target(), retention={"trash": timedelta(days=1)}) as one,
        turnkeep.open(new_target(), retention={"trash": timedelta(days=2)}) as other,
    ):
        assert copy_store(one._db, other._db, codecs=codecs(one, other)).merged == []
