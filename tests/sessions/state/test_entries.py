from dataclasses import dataclass
from datetime import UTC, datetime

import pydantic
import pytest

import turnkeep
from tests.support.turns import texts, turn
from turnkeep.testing import Fault, inject


@dataclass
class Cursor:
    line: int
    seen: datetime
    raw: bytes


class Shell(pydantic.BaseModel):
    name: str


def test_values_come_back_as_the_type_asked_for(store, session):
    cursor = Cursor(3, datetime(2026, 1, 1, tzinfo=UTC), b"\0\xff")
    session.entries.put("editor", "cursor", cursor)
    session.entries.put("shell", "", Shell(name="zsh"))
    entries = store.read("s").entries
    assert entries.get("editor", "cursor", type=Cursor) == cursor
    assert entries.get("editor", "cursor")["raw"] == b"\0\xff"
    assert entries.get("shell", type=Shell) == Shell(name="zsh")
    assert entries.get("editor", "other") is None
    assert entries.names() == ["editor", "shell"]
    with pytest.raises(turnkeep.InvalidInput, match="does not fit"):
        entries.get("editor", "cursor", type=Shell)


def test_keys_are_listed_by_prefix_and_paged_both_ways(session):
    entries = session.entries
    entries.write({("n", key): key.encode() for key in ["a/1", "a/2", "a/é", "a%", "b/1", "A/1"]})
    assert entries.keys("n", prefix="a/") == ["a/1", "a/2", "a/é"]
    assert entries.keys("n", prefix="a/", after="a/1", limit=1) == ["a/2"]
    assert entries.keys("n", prefix="b/", after="a/1") == ["b/1"]
    assert entries.items("n", prefix="a/", reverse=True, after="a/é") == [("a/2", b"a/2"), ("a/1", b"a/1")]
    entries.delete("n", "a/2")
    assert entries.keys("n", prefix="a/", reverse=True, after="z") == ["a/é", "a/1"]


def test_entries_and_messages_are_written_all_or_nothing(session):
    change = {"put": {("n", "1"): 1, ("m", "2"): 2}, "messages": [{"role": "user", "content": "hi"}]}
    with inject(Fault("db.append.commit")), pytest.raises(turnkeep.StorageError):
        session.entries.write(**change, format="anthropic")
    assert (session.entries.names(), texts(session)) == ([], [])
    session.entries.write(**change, format="anthropic")
    assert (session.entries.names(), texts(session)) == (["m", "n"], ["hi"])


def test_entries_are_written_even_if_every_message_is_known(session):
    known = session.add_user("hi", key="k")
    assert session.entries.write({("n", ""): 1}, messages=[known]) == [known]
    assert session.entries.get("n") == 1


def test_a_rewind_leaves_entries_alone_and_a_fork_has_none(session):
    prompt = turn(session, "hi")
    session.entries.put("n", "", 1)
    assert session.fork().entries.names() == []
    session.rewind(prompt.id)
    assert session.entries.get("n") == 1


def test_a_control_writes_entries_but_no_messages_and_a_reader_nothing(store, session):
    store.control("s").entries.put("n", "", 1)
    with pytest.raises(turnkeep.InvalidState, match=r"store\.resume"):
        store.control("s").entries.write({("n", ""): 2}, messages=[turnkeep.Message("user", [])])
    with pytest.raises(turnkeep.InvalidState):
        store.read("s").entries.put("n", "", 3)
    assert session.entries.get("n") == 1


@pytest.mark.parametrize("bad", [{("", "k"): 1}, {("n", "\0"): 1}, {"n": 1}, {("n", "k"): object()}])
def test_a_bad_entry_spoils_the_whole_write(session, bad):
    with pytest.raises(turnkeep.InvalidInput):
        session.entries.write({("good", ""): 1, **bad})
    assert session.entries.names() == []
