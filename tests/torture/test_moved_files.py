"""Someone moves, removes, replaces or links the files of a store that is open."""

import os
import shutil
import sys

import pytest

import turnkeep
from tests.support.children import run_python
from turnkeep.storage import disk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes locks on the folder")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "a.db"


@pytest.fixture(params=["full", "process"])
def session(request, path):
    with turnkeep.open(path) as store, store.create("s") as session:
        session.add_user("one")
    with turnkeep.open(path, durability=request.param) as store:
        session = store.resume("s")
        session.add_user("two")
        store.backup(path.with_name("backup.db"))
        session.add_user("three")
        session.close_store = store.close
        yield session


def texts(path):
    with turnkeep.open(path) as store:
        assert store.doctor().ok
        return [message.text for message in store.read("s").transcript()]


def refused(action, match=None):
    with pytest.raises(turnkeep.StorageError, match=match) as caught:
        action()
    assert caught.value.code == "store_moved"


def rival(path):
    code = """
        import sys, turnkeep
        try:
            turnkeep.open(sys.argv[1]).resume("s").add_user("rival")
        except turnkeep.TurnkeepError as error:
            print(error.code)
    """
    return run_python(code, str(path)).stdout.strip()


@pytest.mark.parametrize("writes_again", [True, False])
@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_moved_store_keeps_all_that_was_acknowledged(session, path, what, writes_again):
    if what == "file":
        moved = path.rename(path.with_name("b.db"))
    else:
        moved = path.parent.rename(path.parent.with_name("other")) / path.name
    if writes_again:
        refused(lambda: session.add_user("four"), "moved")
        refused(lambda: session.add_user("four"), "open it again")
    session.close_store()
    assert texts(moved) == ["one", "two", "three"]
    assert not list(path.parent.glob("a.db-[ws]*"))


def test_a_removed_store_takes_no_write_and_leaves_its_name_clean(session, path):
    path.unlink()
    if sys.platform == "linux":
        refused(lambda: turnkeep.open(path), "running program")
    refused(lambda: session.add_user("four"))
    with turnkeep.open(path) as store, store.create("s") as new:
        new.add_user("afresh")
        session.close_store()
        new.add_user("more")
    assert texts(path) == ["afresh", "more"]


@pytest.mark.parametrize("writes_again", [True, False])
@pytest.mark.parametrize("put", [os.replace, shutil.copyfile])
def test_a_backup_put_in_its_place_stays_whole(session, path, put, writes_again):
    for number in range(50):
        session.add_user(f"x{number}" * 100)
    put(path.with_name("backup.db"), path)
    assert rival(path) == "store_moved"
    if writes_again:
        refused(lambda: session.add_user("four"))
    session.close_store()
    assert texts(path) == ["one", "two"]


def test_a_backup_is_not_laid_under_the_wal_of_a_killed_writer(path):
    code = """
        import os, turnkeep
        store = turnkeep.open("a.db")
        session = store.create("s")
        session.add_user("one")
        store.backup("backup.db")
        session.add_user("two")
        os._exit(0)
    """
    run_python(code, cwd=path.parent)
    os.replace(path.with_name("backup.db"), path)
    refused(lambda: turnkeep.open(path), "move the -wal and -shm files away")
    for side in path.parent.glob("a.db-*"):
        side.unlink()
    assert texts(path) == ["one"]


def test_nobody_writes_while_the_file_has_two_names(session, path, tmp_path):
    os.link(path, link := tmp_path / "b.db")
    assert rival(link) == "store_moved"
    refused(lambda: session.add_user("four"), "hard links")
    link.unlink()
    session.add_user("five")
    session.close_store()
    assert texts(path) == ["one", "two", "three", "five"]


@on_linux
def test_a_lease_outlasts_its_file(session, path):
    os.remove(f"{path}-leases")
    assert rival(path) == "session_busy"
    session.add_user("four")
    session.close()
    assert rival(path) == ""


@on_linux
@pytest.mark.parametrize("sides", [["-wal"], ["-shm"], ["-wal", "-shm", "-leases"]])
def test_the_removal_of_side_files_loses_nothing(session, path, sides):
    for side in sides:
        os.remove(f"{path}{side}")
    assert rival(path) == "store_moved"
    refused(lambda: session.add_user("four"), "-wal or -shm")
    session.close_store()
    assert texts(path) == ["one", "two", "three"]


def test_with_a_rollback_journal_a_commit_syncs_the_folder_and_a_move_is_noticed(path, monkeypatch):
    monkeypatch.setattr(disk, "filesystem_of", lambda path: "virtiofs")
    with turnkeep.open(path) as store, store.create("s") as session:
        session.add_user("one")
        modes = store._db.write("probe", lambda tx: tx.query("PRAGMA journal_mode; PRAGMA synchronous"))
        assert modes == [("delete",), (3,)]
        moved = path.rename(path.with_name("b.db"))
        refused(lambda: session.add_user("two"))
    assert texts(moved) == ["one"]
