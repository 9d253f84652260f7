"""What concerns one session must cost the same in a large store. SQLite's steps are counted, not timed."""

import asyncio

import pytest

import turnkeep
from tests.support.turns import turn
from turnkeep.storage import catalog
from turnkeep.storage.codec import Codec

KEY = {"project_key": "project", "session_id": "s"}


def subkeys(store):
    from turnkeep.integrations.claude_agent_sdk import TurnkeepSessionStore

    return asyncio.run(TurnkeepSessionStore(store).list_subkeys(KEY))


def pruned(store):
    store.create("gone").close()
    store.delete("gone", permanently=True)


ACTS = {
    "list": lambda store: store.sessions(),
    "subagents": lambda store: store.sessions(parent="s"),
    "next page of subagents": lambda store: store.sessions(parent="s", after=f"{2**59}:1"),
    "forks": lambda store: store.sessions(forked_from="s"),
    "trash": lambda store: (store.delete("s"), store.restore("s")),
    "destroy": pruned,
    "resume": lambda store: store.resume("s").close(),
    "fork": lambda store: store.fork("s").close(),
    "usage": lambda store: store.read("s").usage.totals("day"),
    "entries of subagents": lambda store: store.find_entries("name", parent="s"),
    "subkeys of the Claude Agent SDK": subkeys,
}


def steps_of(act, store):
    steps = []
    store._db.using(lambda connection: connection.raw.set_progress_handler(lambda: bool(steps.append(1)), 1))
    act(store)
    return len(steps)


@pytest.mark.parametrize("act", ACTS.values(), ids=ACTS)
def test_other_sessions_add_no_work(act):
    def add_others(numbers):
        def work(tx):
            for n in numbers:
                new = catalog.NewSession(id=f"x{n}", listed=1, parent_id=f"x{n - 1}" if n % 2 else "")
                catalog.insert(tx, Codec(""), new)

        store._db.write("create", work)

    with turnkeep.open(":memory:") as store:
        for id, parent in (("s", None), ("child", "s")):
            with store.create(id, parent=parent) as session:
                turn(session, "hello")
        add_others(range(200))
        before = steps_of(act, store)
        add_others(range(200, 1200))
        assert 0 < steps_of(act, store) < before + 500
