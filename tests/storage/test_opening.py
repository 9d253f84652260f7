"""What opening does with each kind of file, and that a refusal changes nothing."""

import hashlib
import os
import shutil
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import turnkeep
from tests.support.children import run_python
from tests.support.turns import texts
from turnkeep.storage import disk
from turnkeep.storage.sqlite import database as sqlite
from turnkeep.testing import Fault, environment, inject


@pytest.fixture
def path(tmp_path):
    with turnkeep.open(tmp_path / "agent.db") as store, store.create("s") as session:
        session.add_user("hello")
    return tmp_path / "agent.db"


def fingerprint(folder):
    return {
        file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir() if file.is_file()
    }


def refusal(path, **options):
    before = fingerprint(path.parent)
    with pytest.raises(turnkeep.StorageError) as caught:
        turnkeep.open(path, **options)
    assert fingerprint(path.parent) == before
    assert str(path) in str(caught.value)
    return caught.value.code


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes\n" * 200)
    assert refusal(tmp_path / "notes.txt") == "not_a_database"


def test_a_file_of_one_byte_is_not_taken_for_an_empty_store(tmp_path):
    (tmp_path / "notes.txt").write_text("x")
    assert refusal(tmp_path / "notes.txt") == "not_a_database"


def test_another_programs_database_is_refused(tmp_path):
    with closing(apsw.Connection(str(tmp_path / "other.db"))) as other:
        other.execute("CREATE TABLE sessions (id)")
    assert refusal(tmp_path / "other.db") == "foreign_database"


def test_a_folder_or_a_missing_file_cannot_be_read(tmp_path):
    (tmp_path / "folder").mkdir()
    assert refusal(tmp_path / "folder") == "open_failed"
    assert refusal(tmp_path / "missing.db", read_only=True) == "open_failed"


def test_a_read_only_folder_can_be_read_and_not_written(path):
    code = """
        import os, sys, turnkeep, turnkeep.storage.sqlite.database
        turnkeep.open(":memory:").close()  # loads all that is needed while the files can be read
        if os.geteuid() == 0:
            os.setuid(65534)
        for name in ("agent.db", "new.db"):
            try:
                turnkeep.open(os.path.join(sys.argv[1], name))
            except turnkeep.StorageError as error:
                print(error.code)
        print(turnkeep.open(os.path.join(sys.argv[1], "agent.db"), read_only=True).sessions()[0].title)
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(shutil.copy(path, folder)).chmod(0o444)
        os.chmod(folder, 0o555)
        done = run_python(code, folder)
        assert done.stdout.split() == ["permission_denied", "permission_denied", "hello"], done.stderr
        assert os.listdir(folder) == ["agent.db"]


def test_read_only_never_writes(path):
    before = fingerprint(path.parent)
    with turnkeep.open(path, read_only=True) as store:
        assert texts(store.read("s")) == ["hello"]
        for step in (store.create, lambda: store.resume("s"), lambda: store.fork("s")):
            with pytest.raises(turnkeep.StorageError) as caught:
                step()
            assert caught.value.code == "read_only"
    assert fingerprint(path.parent) == before


def test_opening_an_up_to_date_store_takes_no_write_lock(path):
    with closing(apsw.Connection(str(path))) as other:
        other.execute("BEGIN IMMEDIATE")
        with turnkeep.open(path, timeout=0.05) as store:
            assert texts(store.read("s")) == ["hello"]
            with pytest.raises(turnkeep.StorageError) as caught:
                store.create()
    assert caught.value.code == "lock_timeout"


def test_a_wait_for_the_migration_lock_is_reported(tmp_path):
    phases, waiting = [], threading.Event()

    def hear(progress):
        phases.append(progress.phase)
        if progress.phase == "waiting_for_lock":
            waiting.set()

    with closing(apsw.Connection(str(tmp_path / "new.db"))) as other:
        other.execute("PRAGMA journal_mode = wal; BEGIN IMMEDIATE").fetchall()
        opener = threading.Thread(
            target=lambda: turnkeep.open(tmp_path / "new.db", timeout=60, progress=hear).close()
        )
        opener.start()
        assert waiting.wait(60)
    opener.join()
    assert list(dict.fromkeys(phases)) == ["checking", "waiting_for_lock", "migrating", "committing", "ready"]


def test_files_and_folders_are_private(tmp_path):
    with turnkeep.open(tmp_path / "a" / "b" / "agent.db") as store:
        store.create().add_user("secret")
        made = list(tmp_path.rglob("*"))
        assert len(made) == 6
        assert [file for file in made if file.stat().st_mode & 0o077] == []


def test_a_shared_filesystem_gets_no_wal(path, monkeypatch):
    monkeypatch.setattr(disk, "_mounts", lambda: [("/", "ext4"), (str(path.parent), "nfs4")])
    with turnkeep.open(path) as store:
        store.resume("s").add_user("more")
        assert store._db.query("PRAGMA journal_mode") == [("delete",)]
        assert texts(store.read("s")) == ["hello", "more"]


def test_the_wal_stays_small(tmp_path):
    with turnkeep.open(tmp_path / "agent.db", durability="process") as store, store.create() as session:
        for number in range(2000):
            session.add_user(f"{number} " * 100)
        assert os.path.getsize(tmp_path / "agent.db-wal") < 3 * sqlite.CHECKPOINT_PAGES * 4096


def test_a_full_disk_loses_nothing_and_writing_works_again_once_there_is_room(path):
    code = """
        import os, resource, signal, sys, turnkeep
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        with turnkeep.open(sys.argv[1]) as store, store.resume("s") as session:
            resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
            try:
                for number in range(1000):
                    session.add_user(os.urandom(5000).hex())
            except turnkeep.StorageError as error:
                print(error.code, number)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            session.add_user("room again")
    """
    code, acknowledged = run_python(code, path).stdout.split()
    with turnkeep.open(path) as store:
        stored = texts(store.read("s"))
    assert (code, len(stored), stored[-1]) == ("storage_full", int(acknowledged) + 2, "room again")


@pytest.mark.parametrize("operation", ["open", "mkdir", "write", "db.migrate.*"])
def test_a_fault_while_opening_can_be_tried_again(tmp_path, operation):
    with inject(Fault(operation, "*new*", code="ENOSPC")), pytest.raises(turnkeep.StorageError) as caught:
        turnkeep.open(tmp_path / "new" / "agent.db")
    assert caught.value.code == "storage_full"
    turnkeep.open(tmp_path / "new" / "agent.db").close()


def test_rules_in_the_environment_count_only_beside_the_switch(tmp_path):
    code, rules = "import turnkeep; turnkeep.open(':memory:')", environment(Fault("open", action="kill"))
    assert run_python(code, env=rules).returncode == -9
    assert run_python(code, env={**rules, "TURNKEEP_TESTING": ""}).returncode == 0
    assert "JSON array" in run_python(code, env={**rules, "TURNKEEP_FAULTS": "[{"}).stderr


def test_the_default_store_comes_from_the_environment_then_the_config_then_the_data_folder(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def default():
        with turnkeep.open() as store:
            return Path(store._db.label).relative_to(tmp_path).as_posix()

    assert default() == "data/turnkeep/turnkeep.db"
    (tmp_path / "turnkeep").mkdir()
    (tmp_path / "turnkeep" / "config.toml").write_text('db = "configured.db"')
    assert default() == "turnkeep/configured.db"
    monkeypatch.setenv("TURNKEEP_DB", str(tmp_path / "variable.db"))
    assert default() == "variable.db"


@pytest.mark.parametrize(
    "options",
    [{"target": "mysql://x"}, {"target": ""}, {"durability": "most"}, {"timeout": -1}, {"namespace": 1}],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(turnkeep.InvalidInput):
        turnkeep.open(**{"target": ":memory:", **options})


def test_importing_pulls_in_no_front_end_and_no_sdk():
    done = run_python("import sys, turnkeep; print(*sys.modules)")
    heavy = {"asyncio", "click", "rich", "psycopg", "anthropic", "openai", "pydantic", "PIL", "subprocess"}
    assert "turnkeep" in done.stdout.split() and heavy.isdisjoint(done.stdout.split())
