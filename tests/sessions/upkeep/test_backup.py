import os
import stat

import pytest

import turnkeep
from tests.support.children import running_python
from tests.support.turns import texts, turn
from turnkeep import InvalidInput, StorageError
from turnkeep.testing import Fault, inject

WRITER = """
    import itertools, sys, turnkeep
    session = turnkeep.open(sys.argv[1], durability="process").create("busy")
    for number in itertools.count():
        pair = [{"role": role, "content": str(number)} for role in ("user", "assistant")]
        session.append(pair, format="openai-chat")
        if number == 20:
            print("ready")
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups"


def test_a_backup_beside_a_running_writer_is_whole_and_can_be_resumed(store, target, folder):
    with running_python(WRITER, target) as writer:
        writer.stdout.readline()
        for name in "abc":
            checkup = store.backup(folder / name)
            assert checkup.ok and checkup.sessions == 1
            with turnkeep.open(folder / name) as copy:
                held = texts(copy.resume("busy"))
                assert len(held) > 40 and held == [str(n) for n in range(len(held) // 2) for _ in "ua"]
                assert copy.doctor().problems == [] and copy.search("17")
        assert writer.poll() is None
    assert stat.S_IMODE(os.stat(folder / "a").st_mode) == 0o600


def test_a_tenants_backup_holds_no_other_tenant(store, open_store, folder):
    for name in ("", "mine", "theirs"):
        turn(store.namespace(name).create("s"), f"hello {name}")
    assert open_store(read_only=True).backup(folder / "all").sessions == 3
    assert store.namespace("mine").backup(folder / "mine").sessions == 1
    assert sorted(os.listdir(folder)) == ["all", "mine"] and b"theirs" not in (folder / "mine").read_bytes()
    with turnkeep.open(folder / "mine", namespace="mine") as copy:
        assert texts(copy.read("s"))[0] == "hello mine"


def test_a_backup_overwrites_nothing_and_a_failed_one_leaves_nothing(store, folder):
    store.backup(folder / "first")
    with pytest.raises(InvalidInput, match="never overwritten"):
        store.backup(folder / "first")
    with inject(Fault("rename")), pytest.raises(StorageError):
        store.backup(folder / "second")
    assert os.listdir(folder) == ["first"]


def test_a_backup_of_damage_says_so(store, session, folder):
    turn(session, "hello")
    store._db.write("damage", lambda tx: tx.run("UPDATE entries SET data = ?", b"\x01garbage"))
    with pytest.raises(StorageError, match="turnkeep doctor"):
        store.backup(folder / "copy")
