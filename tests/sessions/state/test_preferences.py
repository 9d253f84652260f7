import signal
import time

import pytest

import turnkeep
from tests.support.children import run_python
from tests.support.turns import turn
from turnkeep.state import preferences
from turnkeep.testing import Fault, inject

TYPING = """
import os, signal, sys, time, turnkeep
from turnkeep.state import preferences
preferences.WINDOW_SECONDS = 600
session = turnkeep.open(sys.argv[1]).create("s")
def host(*_):
    print("the host's handler ran", flush=True)
    os._exit(7)
if sys.argv[2] == "handled":
    signal.signal(signal.SIGTERM, host)
session.preferences.set_draft("half a thou")
if sys.argv[2] == "in a write":
    session._writer.write("test", lambda tx: os.kill(os.getpid(), signal.SIGTERM))
elif sys.argv[2] != "exit":
    os.kill(os.getpid(), signal.SIGTERM)
time.sleep(0 if sys.argv[2] == "exit" else 60)
"""


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_choices_follow_the_branch_but_the_mode_does_not(session):
    session.preferences.set(provider="gone", model="old", thinking=True, mode="yolo")
    prompt = turn(session, "hi")
    session.preferences.set(model="new", thinking=None, effort="high", mode="plan")
    assert session.fork().preferences.get() == turnkeep.Preferences(
        provider="gone", model="new", effort="high"
    )
    session.rewind(prompt.id)
    assert session.preferences.get() == turnkeep.Preferences(
        provider="gone", model="old", thinking=True, mode="plan"
    )


def test_a_bad_choice_changes_nothing(session):
    for bad in ({"thinking": "yes"}, {"model": 4}, {"colour": "red"}):
        with pytest.raises(turnkeep.InvalidInput):
            session.preferences.set(speed="fast", **bad)
    assert session.preferences.get() == turnkeep.Preferences()


def test_rapid_updates_become_one_write_at_close(store, session, monkeypatch):
    monkeypatch.setattr(preferences, "WINDOW_SECONDS", 600)
    with inject(writes := Fault("db.draft.begin", skip=1000)):
        for number in range(200):
            session.preferences.set_draft("x" * number)
            session.preferences.set_scroll({"item": number, "offset": 0.5})
        assert session.preferences.get().draft == "x" * 199
        session.close()
    saved = store.read("s").preferences.get()
    assert (writes.seen, saved.draft, saved.scroll) == (1, "x" * 199, {"item": 199, "offset": 0.5})
    with pytest.raises(turnkeep.InvalidState):
        session.preferences.set_draft("too late")


def test_a_failed_background_write_is_raised_and_tried_again(store, session, monkeypatch):
    monkeypatch.setattr(preferences, "WINDOW_SECONDS", 0.01)
    with inject(Fault("db.draft.begin", code="ENOSPC")):
        session.preferences.set_draft("kept")
        eventually(lambda: session.preferences._failure)
    with pytest.raises(turnkeep.StorageError):
        session.preferences.set_scroll(3)
    eventually(lambda: store.read("s").preferences.get() == turnkeep.Preferences(draft="kept", scroll=3))


def test_close_raises_a_failed_flush_and_still_frees_the_lease(store, session, monkeypatch):
    monkeypatch.setattr(preferences, "WINDOW_SECONDS", 600)
    session.preferences.set_draft("lost")
    with inject(Fault("db.draft.begin")), pytest.raises(turnkeep.StorageError):
        session.close()
    assert store.resume("s").preferences.get().draft is None


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit", 0), ("default", -signal.SIGTERM), ("in a write", -signal.SIGTERM), ("handled", 7)],
)
def test_the_draft_is_saved_at_exit_and_on_sigterm(target, store, ending, status):
    child = run_python(TYPING, target, ending)
    assert child.returncode == status, child.stderr
    assert ("the host's handler ran" in child.stdout) == (ending == "handled")
    assert store.read("s").preferences.get().draft == "half a thou"
