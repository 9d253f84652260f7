import os
from datetime import timedelta

import pytest

import turnkeep
from tests.support.stored import decoded
from tests.support.turns import texts, turn
from turnkeep import File, InvalidInput, StorageError
from turnkeep.testing import Fault, inject
from turnkeep.upkeep.pruning import Plan

NOW, MONTH = timedelta(0), timedelta(days=30)


def make(store, id, *, days_old=0, bulk=0, **options):
    with store.create(id, **options) as session:
        turn(session, f"prompt of {id}")
        if bulk:
            session.add_user([File("application/pdf", os.urandom(bulk))])
    age(store, id, days_old)


def age(store, id, days):
    def work(tx):
        shift = days * 86_400 * 10**6
        tx.run("UPDATE sessions SET updated_at = updated_at - ? WHERE id = ?", shift, id)
        logs = "SELECT log FROM sessions WHERE id = ?"
        tx.run(f"UPDATE usage SET started_at = started_at - ? WHERE log IN ({logs})", shift, id)

    store._db.write("age", work)


def left(store):
    return sorted(id for (id,) in store._db.query("SELECT id FROM sessions"))


def reasons(pruning):
    return {session.id: session.reason for session in pruning.sessions}


def test_the_preview_changes_nothing_and_equals_what_is_done(store):
    make(store, "old", days_old=40)
    make(store, "new")
    make(store, "binned")
    store.delete("binned")
    store.create("blank").close()
    store.search("prompt")
    rules = {"older_than": MONTH, "trash": NOW, "empty": NOW}
    before = decoded(store)
    preview = store.prune(dry_run=True, **rules)
    assert reasons(preview) == {"old": "age", "binned": "trash", "blank": "empty"} and preview.bytes > 0
    assert decoded(store) == before
    assert store.prune(**rules) == preview and left(store) == ["new"]
    assert [hit.session_id for hit in store.search("prompt of")] == ["new", "new"]
    assert b"binned" not in decoded(store) and store.doctor().problems == []


def test_the_trash_is_pruned_by_when_it_was_filled(store):
    make(store, "a", days_old=400)
    store.delete("a")
    assert store.prune(trash=MONTH, older_than=MONTH).sessions == []
    assert reasons(store.prune(trash=NOW)) == {"a": "trash"}


def test_pinned_and_live_sessions_and_their_parents_are_spared(store):
    for id in ("pinned", "live", "parent", "busy parent", "gone"):
        make(store, id, days_old=40, pinned=id == "pinned")
    make(store, "child", parent="parent", days_old=40, pinned=True)
    make(store, "young child", parent="busy parent")
    make(store, "gone child", parent="gone", days_old=40)
    store.resume("live")
    done = store.prune(older_than=MONTH)
    assert reasons(done) == {"gone": "age", "gone child": "age"}
    assert done.spared == {
        "pinned": "it is pinned",
        "live": "it is being written",
        "parent": "its subagent 'child' is pinned",
    }


def test_a_fork_keeps_its_history_when_its_source_is_pruned(store):
    make(store, "source", days_old=40, bulk=5000)
    with store.fork("source") as fork:
        expected = fork.transcript()
    assert reasons(store.prune(older_than=MONTH)) == {"source": "age"}
    assert store.read(fork.id).transcript() == expected and store.doctor().problems == []
    assert {hit.session_id for hit in store.search("prompt")} == {fork.id}


def test_a_session_with_only_a_queued_input_is_not_empty(store):
    with store.create("waiting") as session:
        session.inputs.admit("do this later")
    store.create("open")
    assert store.prune(empty=NOW).sessions == []


def test_by_size_the_trash_goes_first_then_the_oldest_and_the_file_shrinks(store, target):
    for days, id in enumerate(["binned", "new", "middle", "old"]):
        make(store, id, days_old=days, bulk=300_000)
    store.delete("binned")
    assert list(reasons(store.prune(max_bytes=700_000))) == ["binned", "old"]
    assert left(store) == ["middle", "new"]
    if os.path.exists(target):
        assert os.path.getsize(target) + os.path.getsize(target + "-wal") < 800_000


def test_old_usage_facts_go_and_their_sessions_stay(store):
    make(store, "old", days_old=40)
    make(store, "pinned", days_old=40, pinned=True)
    make(store, "new")
    assert store.prune(usage=MONTH).usage_facts == 1
    assert store._db.query("SELECT count(*) FROM usage") == [(2,)] and len(left(store)) == 3


@pytest.mark.parametrize("change", ["write", "pin", "subagent"])
def test_a_session_that_changes_after_the_preview_is_spared(store, change):
    make(store, "a", days_old=40)
    plan = Plan(store._scope, {"older_than": MONTH})
    if change == "write":
        with store.resume("a") as session:
            session.add_user("still here")
    elif change == "pin":
        store.control("a").update(pinned=True)
    else:
        make(store, "child", parent="a")
    assert list(plan.run().spared) == ["a"] and "a" in left(store)


def test_a_failed_prune_and_another_tenants_destroy_nothing(store):
    make(store, "a")
    assert store.namespace("other").prune(older_than=NOW).sessions == []
    with inject(Fault("db.prune.commit")), pytest.raises(StorageError):
        store.prune(older_than=NOW)
    assert len(texts(store.read("a"))) == 2


@pytest.mark.parametrize(
    "rules", [{}, {"trash": True}, {"older_than": 30}, {"usage": -MONTH}, {"max_bytes": -1}, {"age": MONTH}]
)
def test_a_missing_or_doubtful_rule_is_refused(rules):
    with turnkeep.open(":memory:") as store, pytest.raises(InvalidInput):
        store.prune(**rules)


def test_a_retention_policy_is_opt_in_and_runs_once_a_day(store, open_store):
    make(store, "old", days_old=40)
    assert left(open_store()) == left(open_store(read_only=True, retention={"older_than": MONTH})) == ["old"]
    assert left(open_store(retention={"older_than": MONTH})) == []
    make(store, "later", days_old=40)
    assert left(open_store(retention={"older_than": MONTH})) == ["later"]
    assert left(open_store(retention={"older_than": MONTH, "trash": MONTH})) == []
    with pytest.raises(InvalidInput, match="older_than"):
        open_store(retention={"days": 30})


def test_the_words_of_a_pruned_session_leave_the_index_too():
    with turnkeep.open(":memory:") as store:
        for id in ("kept", "zanzibar"):
            make(store, id)
        store.search("prompt")
        store.delete("zanzibar")
        store.prune(trash=NOW)
        index = b"".join(block for (block,) in store._db.query("SELECT block FROM search_index_data"))
        assert b"kept" in index and b"zanzibar" not in index


def test_a_snapshot_of_the_project_is_no_content(store, tmp_path):
    with store.create("opened", directory=tmp_path) as session:
        session.project.capture()
    assert reasons(store.prune(empty=NOW)) == {"opened": "empty"}


def test_an_adapter_that_writes_only_its_own_state_keeps_its_session_young(store):
    for id in ("busy", "idle"):
        store.log(id, "graph").write(entries={"checkpoint/1": 1})
        age(store, id, 40)
    store.log("busy", "graph").write(entries={"checkpoint/2": 2})
    assert reasons(store.prune(older_than=MONTH)) == {"idle": "age"}
