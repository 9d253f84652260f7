"""Cost follows the live context. It is counted in calls and in SQLite's own steps, never timed."""

import cProfile
import os
import random
from datetime import timedelta

import pytest

import turnkeep
from tests.support.turns import turn
from tests.torture.scale import SEED, scaled
from turnkeep import Message, Text, ToolCall
from turnkeep.storage.sqlite.upkeep import SqliteUpkeep
from turnkeep.testing import Fault, inject


def cost(store, action):
    steps = []
    store._db.using(lambda connection: connection.raw.set_progress_handler(lambda: bool(steps.append(1)), 10))
    with cProfile.Profile() as profile:
        action()
    return sum(entry.callcount for entry in profile.getstats()) + len(steps)


def rewound(session, count):
    for number in range(count):
        session.rewind(session.add_user("try").id)
        session.append([Message("user", [Text("question")]), Message("assistant", [Text("answer")])])
        if number % 10 == 9:
            session.compact("summary")
    return session


def forked(session, count):
    for _ in range(count):
        session.add_user("question")
        session.compact("summary")
        session, _ = session.fork(), session.close()
    return session


@pytest.mark.parametrize("past", [rewound, forked])
def test_a_turn_costs_the_same_after_ten_times_the_past(past):
    def measure(count):
        with turnkeep.open(":memory:", cache_bytes=0) as store:
            first = store.create()
            first.goal.set("an old goal")
            with past(first, count) as session:
                pass

            def act():
                with store.resume(session.id) as resumed:
                    turn(resumed, "question")
                    resumed.rewind(resumed.add_user("oops").id)
                    assert resumed.goal.get().objective == "an old goal"

            act()
            return cost(store, act)

    assert measure(scaled(400, 4000)) < 1.5 * measure(scaled(40, 400))


def test_branches_cost_the_same_each():
    def measure(count):
        with turnkeep.open(":memory:") as store:
            return cost(store, rewound(store.create(), count).branches) / count

    assert measure(300) < 1.5 * measure(30)


def test_a_call_costs_the_same_in_a_wide_round():
    def measure(count):
        with turnkeep.open(":memory:") as store, store.create() as session:
            session.add_user("go")
            session.append([Message("assistant", [ToolCall(f"c{n}", "f", "{}") for n in range(count)])])

            def act():
                while session.status == "running" and (call := session.next_call()):
                    session.run_tool(call, str)

            return cost(store, act) / count

    assert measure(600) < 1.2 * measure(60)


def test_the_kept_place_of_a_note_follows_rewinds_and_forks(open_store, monkeypatch):
    monkeypatch.setattr("turnkeep.storage.log.note_places._WORTH_KEEPING", 0)
    chance, store = random.Random(SEED), open_store(cache_bytes=0, durability="process")
    id, goal, prompts = store.create().id, None, []
    store._open_sessions.close()
    for step in range(scaled(80, 2000)):
        with store.resume(id) as session:
            found = session.goal.get()
            assert (found and found.objective) == goal
            roll = chance.random()
            if roll < 0.1:
                session.goal.set(goal := f"goal {step}")
            elif roll < 0.3 and prompts:
                at = chance.randrange(len(prompts))
                (prompt, goal), prompts = prompts[at], prompts[:at]
                session.rewind(prompt)
            elif roll < 0.45:
                with session.fork() as fork:
                    id = fork.id
            else:
                prompts.append((session.add_user("question").id, goal))
                session.compact("summary")


@pytest.fixture
def rewrites(monkeypatch):
    """The names of the steps that went through the whole file."""
    made = []
    for name in ("shrink", "wipe"):
        real = getattr(SqliteUpkeep, name)
        monkeypatch.setattr(SqliteUpkeep, name, lambda self, n=name, f=real: (f(self), made.append(n)))
    return made


@pytest.fixture
def small(tmp_path):
    with turnkeep.open(tmp_path / "a.db", durability="process") as store:
        with store.namespace("large").create() as session:
            session.append([Message("user", [Text(os.urandom(200).hex())]) for _ in range(500)])
        with store.namespace("small").create("s") as session:
            session.add_user("the word is swordfish")
        yield store.namespace("small")


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("a.db*"))


def test_a_small_prune_and_a_fruitless_redaction_leave_other_tenants_alone(small, rewrites, tmp_path):
    small.delete("s")
    assert small.prune(trash=timedelta(0)).sessions and not small.redact("swordfish").findings
    assert rewrites == [] and b"swordfish" not in on_disk(tmp_path)


def test_a_redaction_wipes_once_after_a_permanent_deletion(small, rewrites, tmp_path):
    small.search("swordfish")
    small.delete("s", permanently=True)
    small.redact("nowhere"), small.redact("nowhere")
    assert rewrites == ["wipe"] and b"swordfish" not in on_disk(tmp_path)


def test_a_wipe_that_failed_is_still_owed(small, rewrites):
    with inject(Fault("db.index.begin")), pytest.raises(turnkeep.StorageError, match="run again"):
        small.redact("swordfish")
    assert not small.redact("swordfish").findings and rewrites == ["wipe"]
