import asyncio
import os

import pytest

from tests.support.acp_editor import asynchronous
from tests.support.chatting import agent_in, say
from tests.support.model_server import Call, Reply
from turnkeep import File

READ = Call("read", {"path": "a.txt"})


def edit(old, new, path="a.txt", **more):
    return Call("edit", {"path": path, "old_string": old, "new_string": new, **more})


def shell(command, **more):
    return Call("shell", {"command": command, **more})


@pytest.fixture
def run(local_store, server, project):
    """Has the model make these calls, and returns the front end."""

    def run(*calls, answers=("session", "session"), id=None):
        async def turn():
            async with agent_in(local_store, project, *answers, id=id) as (agent, watcher):
                await say(agent, "go")
                return watcher

        server.script += [Reply(calls=list(calls), piece=1000), Reply("Done.")]
        return asyncio.run(turn())

    return run


def errors(watcher):
    return [result.is_error for result in watcher.results]


def test_a_file_must_be_read_as_it_is_before_it_is_changed(run, project):
    write = Call("write", {"path": "a.txt", "content": "new"})
    watcher = run(edit("one", "1"), write, READ, shell("echo three >> a.txt"), write, READ, edit("one", "1"))
    assert errors(watcher) == [True, True, False, False, True, False, False]
    assert "read a.txt first" in watcher.results[4].text
    assert watcher.asked == ["Run echo three >> a.txt", "Edit a.txt"]  # not about calls bound to fail
    assert errors(run(edit("two", "2"), id="s")) == [False]  # a resume remembers the read and the grant
    assert (project / "a.txt").read_text() == "1\n2\nthree\n"


def test_edits_are_checkpointed(run, local_store, project):
    run(READ, edit("one", "1"), Call("write", {"path": "new/b.txt", "content": "b"}))
    with local_store.resume("s") as session:
        session.rewind(session.transcript()[0].id, files=True)
    assert ((project / "a.txt").read_text(), (project / "new/b.txt").exists()) == ("one\ntwo\n", False)


def test_an_approval_holds_once_or_for_the_session(run, local_store):
    calls = [shell(f"echo {number}") for number in range(4)]
    watcher = run(*calls, answers=["once", "deny", "session"])
    assert [result.text for result in watcher.results] == ["0\n", "denied by the user", "2\n", "3\n"]
    local_store.control("s").grants.revoke_all()
    assert errors(run(calls[0], answers=["deny"], id="s")) == [True]


def test_nothing_outside_the_directory_is_changed_or_read_unasked(run, project):
    (outside := project.parent / "secret.txt").write_text("secret")
    (project / "link").symlink_to(outside)
    writes = [Call("write", {"path": path, "content": "x"}) for path in ("../other.txt", "link")]
    watcher = run(*writes, Call("read", {"path": "link"}), answers=["deny"])
    assert (errors(watcher), watcher.asked) == ([True] * 3, ["Read link"])
    assert (outside.read_text(), (project.parent / "other.txt").exists()) == ("secret", False)


def test_a_bad_call_is_explained_to_the_model(run, project):
    (project / "binary").write_bytes(b"\0\1")
    os.mkfifo(project / "pipe")
    expected = {
        "no tool 'Bash'": Call("Bash"),
        "missing required field `path`": Call("read"),
        "no file": Call("read", {"path": "none"}),
        "not a text file": Call("read", {"path": "binary"}),
        "not a regular file": Call("read", {"path": "pipe"}),
        "embedded null": Call("read", {"path": "a\0"}),
        "is not in a.txt": edit("three", "3"),
        "2 times": edit("o", "0"),
        "create it with write": edit("a", "b", "none"),
    }
    results = run(READ, *expected.values()).results[1:]
    for text, result in zip(expected, results, strict=True):
        assert result.is_error
        assert text in result.text


def test_an_edit_keeps_line_ends_odd_bytes_and_the_mode(run, project):
    (path := project / "a.txt").write_bytes(b"caf\xe9\r\none\r\ntwo\r\n")
    path.chmod(0o755)
    run(READ, edit("one\ntwo", "1\n2"))
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"caf\xe9\r\n1\r\n2\r\n", 0o755)


def test_a_long_file_is_read_in_parts_and_can_be_edited_but_not_replaced(run, project):
    (project / "a.txt").write_text("".join(f"line {number}.\n" for number in range(1, 3001)))
    part = Call("read", {"path": "a.txt", "offset": 2500, "limit": 1})
    watcher = run(part, Call("write", {"path": "a.txt", "content": ""}), edit("line 2500.", "here"))
    assert watcher.results[0].text.startswith("line 2500.\n\n[Lines 2500 to 2500 of 3000.")
    assert errors(watcher) == [False, True, False]


def test_read_lists_a_directory_and_shows_an_image(run, project):
    (project / "dot.png").write_bytes(b"image")
    listing, image = run(Call("read", {"path": "."}), Call("read", {"path": "dot.png"})).results
    assert (listing.text, image.content) == ("a.txt\ndot.png", [File("image/png", b"image", "dot.png")])


def test_a_command_is_bounded_in_time_and_output(run):
    calls = (
        shell("echo oops >&2; exit 3"),
        shell("sleep 60 & wait", timeout=0.1),
        shell("seq 100000"),
        shell("cat"),
    )
    failed, slow, long, reading = (result.text for result in run(*calls).results)
    assert failed.endswith("exit status 3\noops")
    assert "killed after 0.1 seconds" in slow
    assert (long[:4], long[-7:], "bytes left out" in long, len(long) < 31_000) == (
        "1\n2\n",
        "100000\n",
        True,
        True,
    )
    assert reading == "[No output.]"


@asynchronous
async def test_cancelling_ends_the_command_and_leaves_its_call_unknown(local_store, server, project):
    server.script += [Reply(calls=[shell("echo $$ > tmp; mv tmp pid; exec sleep 60")])]
    async with agent_in(local_store, project, "once") as (agent, _):
        turn = asyncio.create_task(say(agent, "go"))
        while not (project / "pid").exists():
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])
        assert [call.status for call in agent.session.open_calls] == ["unknown"]
    with pytest.raises(ProcessLookupError):
        os.kill(int((project / "pid").read_text()), 0)


def test_todos_are_kept_in_the_session(run, local_store):
    run(Call("todo", {"todos": [{"content": "Test", "status": "in_progress"}, {"content": "Ship"}]}))
    todos = local_store.read("s").todos.get()
    assert [(todo.content, todo.status) for todo in todos] == [("Test", "in_progress"), ("Ship", "pending")]


def test_a_session_whose_directory_is_gone_works_in_the_current_one(run, local_store, project):
    local_store.create("far", directory=project / "gone").close()
    assert errors(run(READ, edit("one", "1"), id="far")) == [False, False]


def test_a_command_cannot_print_the_password_of_the_store(run, monkeypatch):
    monkeypatch.setenv("TURNKEEP_DB", "postgresql://agent:hunter2@db.example.com/agents")
    [result] = run(shell("echo [$TURNKEEP_DB]")).results
    assert "[]" in result.text
