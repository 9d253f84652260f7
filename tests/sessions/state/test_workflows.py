import subprocess
import sys
import threading
import uuid
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkeep
from tests.support.children import ROOT, child_environment, run_python
from turnkeep.testing import Fault, inject

KILLED = """
import os, sys, turnkeep
with turnkeep.open(sys.argv[1]).workflows.run("r", {"a": 1, "b": 2}) as run:
    run.emit("phase", "build")
    run.step("build", lambda target: {"built": target}, "app")
    run.actor("helper").add_user("hi")
    run.step("deploy", lambda: os.kill(os.getpid(), 9))
"""


def never(*arguments):
    pytest.fail("a finished step ran again")


def test_after_a_kill_finished_steps_come_back_and_the_interrupted_one_is_unknown(target, store):
    assert run_python(KILLED, target).returncode == -9
    info = store.workflows.get("r")
    assert (info.status, [step.status for step in info.steps]) == ("interrupted", ["completed", "unknown"])

    with store.workflows.run("r", {"b": 2, "a": 1}) as run:
        run.emit("phase", "build")
        assert run.step("build", never, "app") == {"built": "app"}
        assert run.actor("helper").transcript()[0].text == "hi"
        with pytest.raises(turnkeep.OutcomeUnknown):
            run.step("deploy", never)
        [unknown] = run.unknown_steps()
        run.finish_step(unknown.key, "it was live")
        assert run.step("deploy", never) == "it was live"
        with pytest.raises(turnkeep.InvalidState):
            run.finish_step(unknown.key, "another story")

    info = store.workflows.get("r")
    assert (info.status, info.actors) == ("completed", {"helper": "r.helper"})
    assert [event.data for event in info.events if event.type == "phase"] == ["build"]
    assert store.sessions() == []
    assert [found.id for found in store.sessions(kind="workflow")] == ["r"]
    assert [found.id for found in store.sessions(parent="r")] == ["r.helper"]


def test_a_changed_input_is_an_error_and_runs_nothing(store):
    with store.workflows.run("r", "v1") as run:
        run.step("s", str.upper, "a")
    with pytest.raises(turnkeep.InvalidInput, match="another input"):
        store.workflows.run("r", "v2")
    with store.workflows.run("r", "v1") as run:
        with pytest.raises(turnkeep.InvalidInput, match="another input"):
            run.step("s", never, "b")
        assert run.step("s", never, "a") == "A"


def test_parallel_steps_come_back_in_the_order_they_first_ended(store):
    order, gates = ["c", "a", "b"], {name: threading.Event() for name in "abc"}
    gates["c"].set()
    with store.workflows.run("r") as run:
        live = []
        for name, result in run.each("s", lambda name: gates[name].wait(30) and name.upper(), list("abc")):
            live.append((name, result))
            gates[order[len(live) % 3]].set()
    with store.workflows.run("r") as run:
        assert list(run.each("s", never, list("abc"))) == live == [("c", "C"), ("a", "A"), ("b", "B")]


def test_a_failure_is_replayed_until_it_is_retried(store):
    with pytest.raises(turnkeep.StepFailed) as live, store.workflows.run("r") as run:
        list(run.each("s", lambda number: 1 / number, [0]))
    assert isinstance(live.value.__cause__, ZeroDivisionError)
    assert store.workflows.get("r").status == "failed"
    with pytest.raises(turnkeep.StepFailed, match="ZeroDivisionError"), store.workflows.run("r") as run:
        list(run.each("s", never, [0]))
    with store.workflows.run("r") as run:
        assert list(run.each("s", lambda number: None, [0], retry=True)) == [(0, None)]


def test_a_write_that_fails_on_a_worker_thread_reaches_the_script(store):
    with (
        store.workflows.run("r") as run,
        inject(Fault("db.workflow.begin")),
        pytest.raises(turnkeep.StorageError),
    ):
        list(run.each("s", never, [1]))


def test_a_run_has_one_runner_and_takes_no_sessions_id(open_store, store, session):
    with store.workflows.run("r"), pytest.raises(turnkeep.SessionBusy, match=r"by process \d+.*`wait`"):
        open_store().workflows.run("r")
    second = open_store()
    threading.Timer(0.1, store.workflows.run("r").close).start()
    second.workflows.run("r", wait=30).close()
    for mislabel in (lambda: store.create(kind="workflow"), lambda: store.control("r").update(kind="chat")):
        with pytest.raises(turnkeep.InvalidInput, match="workflow"):
            mislabel()
    with pytest.raises(turnkeep.InvalidState, match="names a session"):
        store.workflows.run("s")
    with pytest.raises(turnkeep.NotFound):
        store.workflows.get("s")


@settings(max_examples=15)
@given(
    stops=st.lists(st.integers(0, 4), max_size=4),
    names=st.lists(st.sampled_from("ab"), min_size=5, max_size=5),
)
def test_however_often_a_script_is_stopped_each_step_finishes_once(store, stops, names):
    id, finished = uuid.uuid4().hex, []
    for stop in [*stops, None]:

        def work(number, stop=stop):
            if number == stop:
                raise KeyboardInterrupt
            finished.append(number)
            return (number, number)

        with suppress(KeyboardInterrupt), store.workflows.run(id) as run:
            results = [run.step(name, work, number, rerun=True) for number, name in enumerate(names)]
    assert finished == list(range(5))
    assert results == [[number, number] for number in range(5)]


def test_the_example_repeats_no_finished_review(tmp_path):
    def run(*arguments):
        command = [sys.executable, ROOT / "examples" / "workflow.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=child_environment(), capture_output=True, text=True)

    def reviewed(output):
        return [line.split()[1] for line in output.splitlines() if line.startswith("reviewed")]

    first, second = run("--crash"), run()
    assert (first.returncode, second.returncode) == (1, 0), second.stderr
    assert reviewed(second.stdout)[:2] == reviewed(first.stdout)
    assert not any(f"asking review-1.reviewer-{file}" in second.stdout for file in reviewed(first.stdout))
    assert second.stdout.endswith("Done: summarise 4 reviews\n")
