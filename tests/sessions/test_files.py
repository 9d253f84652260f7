import os

import pytest

import turnkeep
from tests.support.children import run_python
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep.testing import Fault, environment, inject

BINARY = bytes(range(256)) * 20


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "script.sh").write_text("old")
    (folder / "script.sh").chmod(0o750)
    (folder / "data.bin").write_bytes(BINARY)
    return folder


@pytest.fixture
def session(store, project):
    return store.create("s", directory=project)


@pytest.fixture
def prompt(session, project):
    """A turn that changes, deletes and creates a file."""
    turn(session, "first")
    prompt = turn(session, "edit")
    session.files.write("script.sh", "middle")
    with session.files.edit(project / "script.sh"):
        (project / "script.sh").write_text("new")
        (project / "script.sh").chmod(0o600)
    session.files.delete("data.bin")
    session.files.write("sub/made.txt", "made")
    return prompt


def disk(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode & 0o777) for path in files}


@pytest.fixture
def original(project):
    return disk(project)


def test_files_and_conversation_go_back_and_forth_together(original, session, project, prompt):
    edited = disk(project)
    preview = [(os.path.basename(change.path), change.action) for change in session.files.preview(prompt.id)]
    assert preview == [("data.bin", "create"), ("script.sh", "restore"), ("made.txt", "delete")]
    assert disk(project) == edited
    session.rewind(prompt.id, files=True)
    assert (disk(project), len(texts(session))) == (original, 2)
    session.redo(files=True)
    assert (disk(project), len(texts(session))) == (edited, 4)


def test_files_alone_or_the_conversation_alone_can_go_back(original, session, project, prompt):
    edited = disk(project)
    session.rewind(prompt.id)
    assert disk(project) == edited
    session.files.rewind(session.transcript()[0].id)
    assert (disk(project), len(texts(session))) == (original, 2)


def test_someone_elses_change_refuses_the_whole_rewind_unless_forced(original, session, project, prompt):
    (project / "script.sh").write_text("theirs")
    theirs = disk(project)
    with pytest.raises(turnkeep.InvalidState, match=r"script\.sh.*someone else"):
        session.rewind(prompt.id, files=True)
    assert (disk(project), len(texts(session))) == (theirs, 4)
    session.rewind(prompt.id, files=True, force=True)
    assert disk(project) == original
    session.redo(files=True)
    assert disk(project) == theirs


def test_a_change_between_two_edits_is_a_conflict_too(session, project, prompt):
    (project / "script.sh").write_text("theirs")
    session.files.write("script.sh", "ours again")
    assert [bool(change.conflict) for change in session.files.preview(prompt.id)] == [False, True, False]


def test_nothing_is_written_outside_the_folders(session, project, prompt, tmp_path):
    outside = tmp_path / "project-2"
    outside.mkdir()
    (outside / "made.txt").write_text("made")
    (project / "link").symlink_to(outside)
    for path in ("../project-2/x", outside / "x", "link/x"):
        with pytest.raises(turnkeep.InvalidInput, match="outside"):
            session.files.write(path, "x")
    (project / "sub" / "made.txt").unlink()
    (project / "sub").rmdir()
    (project / "sub").symlink_to(outside)
    with pytest.raises(turnkeep.InvalidState, match="symbolic link"):
        session.rewind(prompt.id, files=True, force=True)
    assert os.listdir(outside) == ["made.txt"]


def test_a_file_is_not_touched_unless_its_checkpoint_was_saved(original, session, project):
    with inject(Fault("db.files.commit", code="ENOSPC")), pytest.raises(turnkeep.StorageError):
        session.files.write("script.sh", "new")
    assert disk(project) == original


def test_an_error_at_any_step_of_a_rewind_leaves_all_or_nothing(original, session, project, prompt):
    edited = disk(project)
    for skip in range(100):
        with inject(Fault(skip=skip)):
            try:
                session.rewind(prompt.id, files=True)
                break
            except turnkeep.StorageError:
                pass
        assert (disk(project), len(texts(session))) == (edited, 4)
    assert skip > 10 and (disk(project), len(texts(session))) == (original, 2)


@pytest.mark.parametrize(
    ("operation", "skip"),
    [("write", 0), ("rename", 0), ("rename", 1), ("remove", 0), ("db.rewind.commit", 0)],
)
def test_a_kill_in_mid_rewind_is_rolled_back_at_resume(
    store, target, session, project, prompt, operation, skip
):
    edited = disk(project)
    session.close()
    code = "import sys, turnkeep; turnkeep.open(sys.argv[1]).resume('s').rewind(sys.argv[2], files=True)"
    kill = environment(Fault(operation, skip=skip, action="kill"))
    assert run_python(code, target, prompt.id, env=kill).returncode == -9
    resumed = store.resume("s")
    assert resumed.recovery.unfinished_file_rewind
    assert (disk(project), len(texts(resumed))) == (edited, 4)
    resumed.rewind(prompt.id, files=True)
    assert (project / "script.sh").read_text() == "old"


def test_a_writer_that_is_taken_over_in_mid_rewind_changes_no_more_files(
    open_store, session, project, prompt, monkeypatch
):
    edited, commit = disk(project), session._writer.commit

    def commit_and_be_taken_over(*arguments):
        commit(*arguments)
        assert open_store().resume("s", takeover=True).recovery.unfinished_file_rewind

    monkeypatch.setattr(session._writer, "commit", commit_and_be_taken_over)
    with pytest.raises(turnkeep.LeaseLost):
        session.rewind(prompt.id, files=True)
    assert disk(project) == edited


def test_edits_are_listed_with_their_call(session, project):
    session.add_user("go")
    [call] = ask_for_tools(session, "write")
    session.run_tool(call, lambda: session.files.write("script.sh", "new"))
    assert session.files.edits() == [turnkeep.FileEdit(str(project / "script.sh"), b"old", b"new", call.key)]


def test_what_the_model_has_read_follows_the_context_and_not_the_disk(store, session, project):
    assert not session.files.is_fresh("script.sh")
    prompt = turn(session, "read it")
    session.files.mark_read("script.sh", "old")
    session.close()
    session = store.resume("s")
    assert session.files.is_fresh(project / "script.sh")

    session.rewind(prompt.id)
    assert not session.files.is_fresh("script.sh")
    session.redo()
    (project / "script.sh").write_text("theirs")
    assert not session.files.is_fresh("script.sh")
    session.files.write("script.sh", "ours")
    assert session.files.is_fresh("script.sh")
    session.compact("summary")
    assert not session.files.is_fresh("script.sh")


def test_a_read_whose_result_was_lost_does_not_count(store, session):
    session.add_user("go")
    session.start_tool(ask_for_tools(session, "read")[0])
    session.files.mark_read("script.sh", "old")
    session.close()
    assert not store.resume("s").files.is_fresh("script.sh")
