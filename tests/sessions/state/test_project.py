import os
import subprocess
import threading

import pytest

import turnkeep
from tests.support.repositories import git, make_repository
from turnkeep.state import git as git_module
from turnkeep.state.repository import without_credentials
from turnkeep.testing import Fault, inject


def test_resume_gives_the_first_snapshot_and_what_has_drifted(store, tmp_path):
    shop = make_repository(tmp_path / "shop", "https://me:hunter2@example.com/shop.git")
    (shop / "app.py").write_text("edited\n")
    first_head = git(shop, "rev-parse", "HEAD")
    with store.create("s", directory=shop) as session:
        session.project.capture(buffers={"new.py": "unsaved"}, environment={"editor": "1.0"})
    assert store.read("s").project.drift() == []

    git(shop, "switch", "-c", "fix")
    git(shop, "commit", "-am", "Edit")
    project = store.resume("s").project
    project.capture()
    snapshot = project.snapshot()
    [folder] = snapshot.folders
    assert (folder.remote, folder.branch, folder.head) == ("https://example.com/shop.git", "main", first_head)
    assert "+edited" in folder.diff
    assert snapshot.buffers == {"new.py": "unsaved"}
    drift = {item.what: (item.was, item.now) for item in project.drift(environment={"editor": "2.0"})}
    assert drift == {
        "branch": ("main", "fix"),
        "head": (first_head, git(shop, "rev-parse", "HEAD")),
        "diff": (folder.diff, ""),
        "editor": ("1.0", "2.0"),
    }


def test_creating_runs_no_git_and_captures_share_one_look_off_the_callers_thread(
    store, tmp_path, monkeypatch
):
    shop, callers, call = make_repository(tmp_path / "shop"), [], subprocess.call

    def watched(command, **options):
        callers.append((threading.current_thread(), "diff" in command))
        return call(command, **options)

    monkeypatch.setattr(subprocess, "call", watched)
    sessions = [store.create(directory=shop) for _ in range(5)]
    assert callers == []
    go = threading.Event()
    git_module.background().thread.submit(go.wait, 30)
    for session in sessions:
        session.project.capture()
    go.set()
    assert [session.project.snapshot().folders[0].branch for session in sessions] == ["main"] * 5
    assert sum(is_diff for _, is_diff in callers) == 1
    assert threading.current_thread() not in dict(callers)


def test_a_plain_folder_a_missing_one_and_a_missing_git_are_told_apart(store, tmp_path, monkeypatch):
    session = store.create(directory=tmp_path, folders=[tmp_path / "gone"])
    session.project.capture()
    assert [(f.head, f.error) for f in session.project.snapshot().folders] == [
        (None, None),
        (None, "the folder does not exist"),
    ]
    monkeypatch.setenv("PATH", str(tmp_path))
    [drift] = session.project.drift()
    assert "git could not be run" in drift.now


def test_a_snapshot_that_cannot_be_saved_is_raised_and_can_be_taken_again(store, tmp_path):
    session = store.create(directory=tmp_path)
    with inject(Fault("db.snapshot.begin")), pytest.raises(turnkeep.StorageError):
        session.project.capture()
        session.project.snapshot()
    session.project.capture()
    assert session.project.snapshot().folders[0].path == str(tmp_path)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://token@example.com/a.git?access=secret", "https://example.com/a.git"),
        ("https://me:p@s/s@example.com/a.git", "https://example.com/a.git"),
        ("git@example.com:a.git", "example.com:a.git"),
        ("/srv/a@b.git", "/srv/a@b.git"),
    ],
)
def test_a_remote_loses_its_credentials(url, expected):
    assert without_credentials(url) == expected


@pytest.mark.parametrize("leave_a_link", [False, True])
def test_a_moved_repository_is_recognised_and_relinked(store, tmp_path, leave_a_link):
    old, new = make_repository(tmp_path / "shop"), tmp_path / "moved"
    store.create("root", directory=old).add_user("hi")
    store.create("sub", directory=old / "src").add_user("hi")
    store.create("beside", directory=make_repository(tmp_path / "shop2"), folders=[old]).add_user("hi")
    store.namespace("other").create("theirs", directory=old).add_user("hi")
    store.settings.set("mode", "plan", directory=old)
    store.prompts.add("before", directory=old)
    old.rename(new)
    store.prompts.add("after", directory=new)

    assert store.related_directories(new) == {str(old): 1, str(old / "src"): 1}
    with pytest.raises(turnkeep.SessionNotFound, match=f"turnkeep relink {old} {new}"):
        store.resume_latest(new)
    if leave_a_link:
        old.symlink_to(new)
    store.control("root").update(title="Renamed meanwhile")
    assert store.relink(old, new) == 3
    assert store.relink(old, new) == 0

    infos = {info.id: info for info in store.sessions()}
    assert (infos["root"].directory, infos["root"].title) == (str(new), "Renamed meanwhile")
    assert infos["sub"].directory == str(new / "src")
    assert (infos["beside"].directory, infos["beside"].folders) == (str(tmp_path / "shop2"), [str(new)])
    assert store.namespace("other").sessions()[0].directory == str(old)
    assert store.settings.get("mode", directory=new) == "plan"
    assert [past.text for past in store.prompts.recent(directory=new)] == ["after", "before"]


def test_another_clone_and_a_worktree_are_the_same_repository(store, tmp_path):
    shop = make_repository(tmp_path / "shop", "git@example.com:team/shop.git")
    store.create(directory=shop).add_user("hi")
    clone = make_repository(tmp_path / "clone", "https://token@example.com/team/shop")
    git(shop, "worktree", "add", str(tmp_path / "tree"))
    for folder in (clone, tmp_path / "tree"):
        assert store.related_directories(folder) == {str(shop): 1}
    assert store.related_directories(tmp_path) == {}


def test_a_file_that_was_only_touched_is_no_drift_but_a_change_in_a_cut_diff_is(store, tmp_path, monkeypatch):
    shop = make_repository(tmp_path / "shop")
    project = store.create(directory=shop).project
    project.capture()
    project.snapshot()
    index = (shop / ".git/index").read_bytes()
    os.utime(shop / "app.py", (1, 1))
    assert project.drift() == []
    assert (shop / ".git/index").read_bytes() == index

    monkeypatch.setattr(git_module, "MAX_DIFF_BYTES", 41)
    diffs = set()
    for ending in "ab":
        (shop / "app.py").write_text("x" * 1000 + ending)
        diffs.add(project.drift()[0].now)
    assert len(diffs) == 2 and all(len(diff) < 200 for diff in diffs)
