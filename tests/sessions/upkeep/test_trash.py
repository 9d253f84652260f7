import pytest

import turnkeep
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep import File, SessionBusy, SessionNotFound
from turnkeep.testing import Fault, inject


def ids(store, **filters):
    return sorted(info.id for info in store.sessions(subagents=True, **filters))


def count(store, table):
    return store._db.query(f"SELECT count(*) FROM {table}")[0][0]


def make(store, id, **options):
    with store.create(id, **options) as session:
        turn(session, f"prompt of {id}")


def test_a_deleted_session_and_its_subagents_come_back_whole(store):
    for id, parent in {"a": None, "child": "a", "grandchild": "child", "earlier": "a", "b": None}.items():
        make(store, id, parent=parent)
    store.delete("earlier")
    store.delete("a")
    store.delete("a")
    assert ids(store) == ["b"] and len(ids(store, deleted=True)) == 4
    with pytest.raises(SessionNotFound, match="trash"):
        store.resume("a", create=True)
    store.restore("a")
    assert ids(store, deleted=True) == ["earlier"]
    assert texts(store.resume("grandchild")) == ["prompt of grandchild", "answer to prompt of grandchild"]


def test_restore_also_ends_an_archive(store):
    make(store, "a")
    store.control("a").update(archived=True)
    store.restore("a")
    assert store.resume("a").id == "a"


@pytest.mark.parametrize("permanently", [False, True])
def test_a_session_with_a_live_subagent_is_not_deleted(store, permanently):
    make(store, "a")
    store.create("child", parent="a").add_user("working")
    with pytest.raises(SessionBusy, match="'child'"):
        store.delete("a", permanently=permanently)
    assert ids(store) == ["a", "child"]


def test_another_tenant_cannot_delete_or_restore(store):
    make(store, "a")
    for act in (store.namespace("other").delete, store.namespace("other").restore):
        with pytest.raises(SessionNotFound):
            act("a")


def test_a_permanent_delete_frees_the_id_and_is_all_or_nothing(store):
    make(store, "a")
    make(store, "child", parent="a")
    with inject(Fault("db.prune.commit")), pytest.raises(turnkeep.StorageError):
        store.delete("a", permanently=True)
    assert len(texts(store.read("child"))) == 2
    store.delete("a", permanently=True)
    assert texts(store.create("a")) == [] and ids(store, deleted=None) == []


def test_a_log_keeps_just_what_its_forks_need(store, session):
    pictures = [File("image/png", bytes([number]) * 5000) for number in range(2)]
    prompts = [turn(session, f"prompt {number}") for number in range(3)]
    session.add_user(["shared picture", pictures[0]])
    cut = session.add_user(["private picture", pictures[1]])
    ask_for_tools(session, "read", text="x" * 2000)
    long, short = session.fork(before=cut.id), session.fork(before=prompts[1].id)
    grandchild = long.fork()
    expected = texts(grandchild)
    for one in (session, long, short, grandchild):
        one.close()

    store.delete("s", permanently=True)
    store.delete(long.id, permanently=True)
    assert texts(store.read(grandchild.id)) == expected and count(store, "blobs") == 1
    assert store.read(grandchild.id).transcript()[-1].parts[1] == pictures[0]
    store.delete(grandchild.id, permanently=True)
    assert texts(store.read(short.id)) == expected[:2] and count(store, "blobs") == 0
    store.delete(short.id, permanently=True)
    assert count(store, "logs") == count(store, "entries") == 0
