import json
import signal

import pytest

from tests.support.chatting import forget_providers
from tests.support.children import run_cli, run_python, running_python
from tests.support.model_server import Call, Failure, Reply
from tests.support.turns import texts

WRITE = Call("write", {"path": "b.txt", "content": "b"})
TOUCH = Call("shell", {"command": "touch c.txt"})


@pytest.fixture
def chat(db, project):
    return lambda *arguments, input="": run_cli("--db", db, "chat", *arguments, cwd=project, input=input)


def test_what_is_not_granted_is_denied_and_a_grant_lasts(chat, server, project):
    server.script += [Reply(calls=[WRITE, TOUCH]), Reply("Could not.\x1b[2J")]
    done = chat("-p", "do it", "--base-url", server.base_url("openai-chat"), "--model", "tiny")
    assert (done.returncode, done.stdout) == (0, "Could not.\n")
    assert all(f"--allow {kind} would grant it" in done.stderr for kind in ("edit", "shell"))
    assert [file.name for file in project.iterdir()] == ["a.txt"]

    server.script += [Reply("Granted."), Reply(calls=[WRITE, TOUCH]), Reply("Wrote.")]
    assert chat("-c", "--allow", "edit", input="from stdin\n").stdout == "Granted.\n"
    assert chat("-c", "-p", "again").stdout == "Wrote.\n"
    assert sorted(file.name for file in project.iterdir()) == ["a.txt", "b.txt"]
    assert {(request.format, request.body["model"]) for request in server.requests} == {
        ("openai-chat", "tiny")
    }
    assert "from stdin" in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-c", "--resume", "x", "-p", "hi"], 2, "cannot be used together"),
        (["-p", " "], 2, "the prompt is empty"),
        (["-p", "hi", "--provider", "nobody"], 2, "openai-chat"),
        (["-p", "hi", "--base-url", "localhost"], 1, "a base URL looks like"),
        (["-c", "-p", "hi"], 1, "{project}"),
        (["--resume", "nothing", "-p", "hi"], 1, "nothing"),
    ],
)
def test_wrong_usage_is_one_line_and_stores_nothing(
    chat, local_store, server, project, arguments, status, message
):
    done = chat(*arguments)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert message.format(project=project) in line
    assert (local_store.sessions(), server.requests) == ([], [])


def test_a_failure_keeps_the_prompt_and_says_how_to_carry_on(chat, local_store, server, monkeypatch):
    forget_providers(monkeypatch)
    done = chat("-p", "hello")
    [info] = local_store.sessions()
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "set ANTHROPIC_API_KEY" in line
    assert f"turnkeep chat --resume {info.id}" in line

    server.script += [*[Failure(500, "we broke", {"retry-after-ms": "1"})] * 3, Reply("At last.")]
    done = chat("-c", "--base-url", server.base_url("openai-chat"))
    assert (done.returncode, "answered 500 (we broke)" in done.stderr) == (1, True)
    assert chat("--resume", info.id[:8]).stdout == "At last.\n"
    assert texts(local_store.read(info.id)) == ["hello", "At last."]
    assert "no turn to finish" in chat("-c").stderr


@pytest.mark.usefixtures("openai_first")
def test_a_second_chat_is_refused_and_ctrl_c_keeps_the_partial_reply(chat, db, local_store, server, project):
    server.script += [Reply("Partial reply, " * 9, hang_after=6)]
    main = "import signal; signal.signal(2, signal.default_int_handler); import turnkeep.cli as c; c.main()"
    with running_python(main, "--db", db, "chat", "-p", "hello", cwd=project) as first:
        assert first.stdout.read(7) == "Partial"
        assert "session_busy" in chat("-c", "-p", "me too").stderr
        first.send_signal(signal.SIGINT)
        assert first.wait(60) == 1
    prompt, partial = local_store.read(local_store.sessions()[0].id).transcript()
    assert (prompt.text, partial.text[:7], partial.interrupted) == ("hello", "Partial", True)
    assert len(server.requests) == 1


def test_the_help_loads_no_sdk_and_no_terminal_library():
    code = """
        import sys, turnkeep.cli
        turnkeep.cli.turnkeep.main(["--help"], standalone_mode=False)
        print(sorted({"anthropic", "openai", "google.genai", "acp", "prompt_toolkit"} & set(sys.modules)))
    """
    assert run_python(code).stdout.splitlines()[-1] == "[]"
