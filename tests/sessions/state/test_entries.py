from dataclasses import dataclass
from datetime import UTC, datetime

import pydantic
import pytest

import turnkeep
from tests.support.turns import turn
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
    def keys(**options):
        return [key for key, _ in entries.items("n", **options)]

    entries = session.entries
    entries.write({("n", key): key.encode() for key in ["a/1", "a/2", "a/é", "a%", "b/1", "A/1"]})
    assert keys(prefix="a/") == ["a/1", "a/2", "a/é"]
    assert keys(prefix="a/", after="a/1", limit=1) == ["a/2"]
    assert keys(prefix="b/", after="a/1") == ["b/1"]
    assert entries.items("n", prefix="a/", reverse=True, after="a/é") == [("a/2", b"a/2"), ("a/1", b"a/1")]
    entries.delete("n", "a/2")
    assert keys(prefix="a/", reverse=True, after="z") == ["a/é", "a/1"]


def test_entries_are_written_all_or_nothing(session):
    session.entries.put("old", "", 0)
    change = {"put": {("n", "1"): 1, ("m", "2"): 2}, "delete": [("old", "")]}
    with inject(Fault("db.entries.commit")), pytest.raises(turnkeep.StorageError):
        session.entries.write(**change)
    assert session.entries.names() == ["old"]
    session.entries.write(**change)
    assert session.entries.names() == ["m", "n"]


def test_a_rewind_leaves_entries_alone_and_a_fork_has_none(session):
    prompt = turn(session, "hi")
    session.entries.put("n", "", 1)
    assert session.fork().entries.names() == []
    session.rewind(prompt.id)
    assert session.entries.get("n") == 1


def test_a_control_writes_entries_and_a_reader_nothing(store, session):
    store.control("s").entries.put("n", "", 1)
    with pytest.raises(turnkeep.InvalidState, match=r"store\.resume"):
        store.read("s").entries.put("n", "", 3)
    assert session.entries.get("n") == 1


@pytest.mark.parametrize("bad", [{("", "k"): 1}, {("n", "\0"): 1}, {"n": 1}, {("n", "k"): object()}])
def test_a_bad_entry_spoils_the_whole_write(session, bad):
    with pytest.raises(turnkeep.InvalidInput):
        session.entries.write({("good", ""): 1, **bad})
    assert session.entries.names() == []
