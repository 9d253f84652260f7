import hashlib
import json
import signal
import socket
import subprocess

import apsw
import pytest

import turnkeep
from tests.support.children import run_cli, running_python
from turnkeep.cli.preparing import RETRYABLE
from turnkeep.testing import Fault, environment

READY = '{"method":"startup/storagePathReady"}\n'
MAIN = "from turnkeep.cli import main; main()"
ALWAYS = {"schemaVersion", "attemptId", "sequence", "databaseId", "databaseKind", "elapsedMs", "phase"}
SOMETIMES = {"completed", "total", "migrationId", "sqliteCode", "systemCode", "errorCode", "migration"}


@pytest.fixture
def db(tmp_path):
    return tmp_path / "agent.db"


def states_in(output):
    """The state frames, after checking what must hold of every exchange."""
    first, *frames = map(json.loads, output.splitlines())
    assert first["method"] == "startup/storagePath"
    states = [frame["params"] for frame in frames if frame["method"] == "startup/storageState"]
    finals = [
        f for f in frames if f["method"] == "startup/storagePrepared" or f["params"]["phase"] == "failed"
    ]
    assert finals == frames[-1:]
    assert [state["sequence"] for state in states] == list(range(1, len(states) + 1))
    for state in states:
        assert ALWAYS <= set(state) <= ALWAYS | SOMETIMES
        assert state["attemptId"] == states[0]["attemptId"]
        assert state["databaseId"] == hashlib.sha256(first["params"]["path"].encode()).hexdigest()
    assert not any(word in output for word in ("CREATE", "SELECT", "private"))
    return states


def prepare(target, *options, input=READY, env=None):
    return run_cli("--db", target, "prepare-storage", *options, input=input, env=env)


def failure_of(child):
    last = states_in(child.stdout)[-1]
    assert (child.returncode, child.stderr.count("\n"), last["phase"]) == (1, 1, "failed")
    assert ("may be retried" in child.stderr) == RETRYABLE[last["errorCode"]]
    return last


def test_a_new_store_is_initialised_and_then_left_alone(target):
    child = prepare(target)
    states = states_in(child.stdout)
    assert child.returncode == 0
    assert list(dict.fromkeys(state["phase"] for state in states)) == [
        "checking",
        "migrating",
        "committing",
        "ready",
    ]
    total = states[1]["total"]
    assert states[1]["migrationId"] == "0001_baseline"
    assert states[-1]["migration"] == {"kind": "initialize", "executedCount": total, "committedCount": total}
    turnkeep.open(target, read_only=True).close()
    assert states_in(prepare(target).stdout)[-1]["migration"]["kind"] == "none"


def test_nothing_is_opened_before_the_acknowledgement_or_with_reuse(db):
    with running_python(MAIN, "--db", db, "prepare-storage") as child:
        assert json.loads(child.stdout.readline())["params"] == {"path": str(db)}
        print('{"method":"startup/storagePathReady","reuse":true}', file=child.stdin, flush=True)
        assert json.loads(child.stdout.read()) == {"method": "startup/storagePrepared", "params": {}}
        assert child.wait() == 0
    assert not db.exists()


def test_a_silent_host_times_out(db):
    with running_python(MAIN, "--db", db, "prepare-storage", "--ack-timeout", "0.05") as child:
        assert child.wait(60) == 1
        assert states_in(child.stdout.read())[-1]["errorCode"] == "startup_status_timeout"
    assert not db.exists()


@pytest.mark.parametrize(
    "line",
    ["", "yes\n", "{}\n", READY.replace("}", ',"extra":1}'), READY.replace("}", " " * 1024 + "}")],
    ids=len,
)
def test_a_missing_or_malformed_acknowledgement_closes_the_transport(db, line):
    assert failure_of(prepare(db, input=line))["errorCode"] == "transport_closed"
    assert not db.exists()


@pytest.mark.parametrize(
    ("system_code", "code"),
    [
        ("ENOSPC", "storage_full"),
        ("EACCES", "permission_denied"),
        ("EIO", "io_error"),
        ("ENOMEM", "out_of_memory"),
    ],
)
def test_a_failing_disk_is_named_and_commits_nothing(db, system_code, code):
    last = failure_of(prepare(db, env=environment(Fault("db.migrate.commit", code=system_code))))
    assert (last["errorCode"], last["systemCode"], last["migration"]["committedCount"]) == (
        code,
        system_code,
        0,
    )
    with pytest.raises(turnkeep.StorageError, match="empty"):
        turnkeep.open(db, read_only=True)


def test_a_file_that_is_no_database_is_corrupt_and_a_folder_cannot_be_opened(db, tmp_path):
    db.write_text("private " * 1000)
    last = failure_of(prepare(db))
    assert (last["errorCode"], last["sqliteCode"]) == ("corrupt", 26)
    assert failure_of(prepare(tmp_path))["errorCode"] == "open_failed"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("UPDATE turnkeep_migrations SET checksum = 'other'", "checksum_mismatch"),
        ("INSERT INTO turnkeep_migrations VALUES (99, 'future', '', 99, 99, 0)", "unsupported_runtime"),
        ("DELETE FROM turnkeep_migrations", "sql_failed"),
    ],
)
def test_a_ledger_that_does_not_fit_is_refused(db, change, code):
    with turnkeep.open(db) as store:
        store._db.write("test", lambda tx: tx.run(change))
    assert failure_of(prepare(db))["errorCode"] == code


def test_a_held_lock_is_waited_for_and_then_reported(db):
    other = apsw.Connection(str(db))
    other.execute("PRAGMA journal_mode = wal; BEGIN IMMEDIATE").fetchall()
    child = prepare(db, "--lock-timeout", "0.1")
    other.close()
    assert failure_of(child)["errorCode"] == "lock_timeout"
    assert "waiting_for_lock" in [state["phase"] for state in states_in(child.stdout)]


def test_a_password_is_never_shown():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        child = prepare(f"postgresql://me:hunter2@127.0.0.1:{refusing.getsockname()[1]}/agents")
    assert failure_of(child)["errorCode"] == "open_failed"
    assert "hunter2" not in child.stdout + child.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("waiting_for", ["the host", "the lock"])
def test_a_signal_ends_it_with_a_final_frame(db, number, waiting_for):
    other = apsw.Connection(str(db))
    other.execute("PRAGMA journal_mode = wal; BEGIN IMMEDIATE").fetchall()
    with running_python(MAIN, "--db", db, "prepare-storage", stderr=subprocess.PIPE) as child:
        output = child.stdout.readline()
        if waiting_for == "the lock":
            print(READY, end="", file=child.stdin, flush=True)
            output += child.stdout.readline() + child.stdout.readline()
        child.send_signal(number)
        ended = subprocess.CompletedProcess(
            [], child.wait(), output + child.stdout.read(), child.stderr.read()
        )
    other.close()
    assert failure_of(ended)["errorCode"] == "transport_closed"
