import pytest

import turnkeep
from tests.support.turns import turn


def listed(store, **filters):
    return sorted(info.id for info in store.sessions(**filters))


def test_metadata_given_at_creation_is_listed_and_filtered_on(store, tmp_path):
    b, a = str(tmp_path / "b"), str(tmp_path / "a")
    labels = {"channel": "web", "workspace": "w1", "trace": "t1", "pinned": True}
    metadata = {"user": 7, "tags": ["x"]}
    store.create("one", summary="About x", folders=[b, a, b], metadata=metadata, **labels).add_user("hi")
    store.create("two", directory=a, metadata={"user": 8}).add_user("hi")
    store.create("three").add_user("hi")

    info = store.read("one").info()
    assert (info.summary, info.folders, info.metadata) == ("About x", [b, a], metadata)
    assert info in store.sessions()
    for name, value in labels.items():
        assert getattr(info, name) == value
        assert listed(store, **{name: value}) == ["one"]
    assert listed(store, folder=a) == ["one", "two"]
    assert listed(store, folder=b) == ["one"]
    assert listed(store, metadata={"user": 8}) == ["two"]
    assert listed(store, metadata={"user": 7, "tags": ["y"]}) == []
    assert listed(store, metadata={"user": None}) == ["three"]


def test_an_automatic_title_never_replaces_the_users(store, session):
    turn(session, "first prompt")
    assert session.info().title_source == "prompt"
    assert session.update(title="Guessed", title_source="generated").title == "Guessed"
    store.control("s").update(title="Mine")
    info = session.update(title="Guessed again", title_source="generated")
    assert (info.title, info.title_source) == ("Mine", "user")


def test_a_title_given_by_another_worker_outlasts_the_first_prompt(store, session):
    store.control("s").update(title="Mine")
    turn(session, "first prompt")
    assert session.info().title == "Mine"


def test_metadata_is_merged_and_none_clears(session):
    session.update(summary="s", channel="web", metadata={"a": 1, "b": "\0\ud800"})
    info = session.update(summary=None, channel=None, metadata={"a": None, "c": 2**70})
    assert (info.summary, info.channel, info.metadata) == (None, None, {"b": "\0\ud800", "c": 2**70})
    session.update(folders=["."])
    assert session.update(folders=None).folders == []


def test_a_metadata_filter_does_not_mind_the_order_of_keys(store):
    store.create("s", metadata={"user": [{"team": 1, "id": 2}]}).add_user("hi")
    assert listed(store, metadata={"user": [{"id": 2, "team": 1}]}) == ["s"]
    assert listed(store, metadata={"user": [{"id": 1, "team": 2}]}) == []


def test_an_archived_session_is_hidden_and_not_resumable_until_restored(store, session):
    turn(session, "hi")
    session.close()
    store.control("s").update(archived=True)
    assert listed(store) == []
    assert listed(store, archived=True) == listed(store, archived=None) == ["s"]
    with pytest.raises(turnkeep.InvalidState, match="archived"):
        store.resume("s", create=True)
    store.control("s").update(archived=False)
    assert store.resume("s").info().archived is False


@pytest.mark.parametrize(
    "bad",
    [
        {"title": 3},
        {"pinned": "yes"},
        {"folders": "/one"},
        {"metadata": {"k": object()}},
        {"metadata": [1]},
        {"title_source": "oracle"},
        {"colour": "red"},
        {"kind": ""},
        {"kind": "workflow"},
    ],
)
def test_a_bad_value_changes_nothing(session, bad):
    before = session.info()
    with pytest.raises(turnkeep.InvalidInput):
        session.update(**{"title": "New", "channel": "web", **bad})
    assert session.info() == before


def test_a_fork_keeps_labels_folders_and_metadata(store, tmp_path):
    session = store.create(channel="web", folders=[tmp_path], metadata={"user": 7}, pinned=True, summary="s")
    turn(session, "hi")
    info = session.fork().info()
    assert (info.channel, info.folders, info.metadata) == ("web", [str(tmp_path)], {"user": 7})
    assert (info.pinned, info.summary) == (False, None)


def test_a_writer_that_lost_its_lease_cannot_rename(open_store, session):
    open_store().resume("s", takeover=True)
    with pytest.raises(turnkeep.LeaseLost):
        session.update(title="Late")


def test_control_sees_only_its_own_namespace(store, session):
    with pytest.raises(turnkeep.SessionNotFound):
        store.namespace("other").control("s")
