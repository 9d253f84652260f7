import json
import os
import pty
import shutil
import subprocess
import sys

import click
import pytest

import turnkeep
from tests.support.children import child_environment, run_cli
from tests.support.stored import nowhere
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep import cli as command_line

SECRET = "zq7x9w4kv2secret"


@pytest.fixture
def cli(target, call_cli):
    """Runs a command with no terminal, and gives its status, stdout and stderr."""

    def run(*arguments, input=""):
        done = call_cli("--db", target, *arguments, input=input)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture(autouse=True)
def _sessions(request):
    if "target" in request.fixturenames:
        store = request.getfixturevalue("store")
        with store.create("abc") as session:
            turn(session, f"deploy with {SECRET} \x1b]0;title\x07now")
            session.finish_tool(ask_for_tools(session, "bash", command="rm -rf build")[0], "removed build")
        with store.create("abd") as session:
            turn(session, "another topic")


def ids(store, **filters):
    return sorted(info.id for info in store.sessions(**filters))


def test_search_takes_any_text_and_prints_no_control_sequence(cli, store):
    hits = json.loads(cli("search", "deploy", "--role", "user", "--since", "1d", "--json")[1])
    assert [(hit["session_id"], hit["message_id"]) for hit in hits] == [
        ("abc", store.read("abc").transcript()[0].id)
    ]
    status, shown, _ = cli("search", "deploy")
    assert status == 0 and "deploy with" in shown and "\x1b" not in shown and "\x07" not in shown
    assert "assistant (bash)" in cli("search", "rm", "-rf", "--tool", "bash")[1]
    for query in ('"', "NEAR(a, AND", "*", ""):
        assert cli("search", query, "--json")[:2] == (0, "[]\n")
    assert cli("search", "deploy", "--session", "abd", "--json")[1] == "[]\n"
    assert cli("search", "deploy", "--until", "soon")[0] == 2


def test_rename_pin_archive_delete_and_restore(cli, store):
    assert cli("rename", "abc", "Release")[0] == cli("pin", "abc")[0] == 0
    assert (store.read("abc").info().title, store.read("abc").info().pinned) == ("Release", True)
    assert cli("archive", "abc")[0] == cli("delete", "abd")[0] == 0 and ids(store) == []
    assert [info["id"] for info in json.loads(cli("restore", "--json")[1])] == ["abd", "abc"]
    assert "In the trash: 1 session" in cli("restore")[1]
    assert cli("restore", "abc", "abd")[0] == 0 and ids(store) == ["abc", "abd"]


def test_an_ambiguous_id_lists_the_candidates_and_changes_nothing(cli, store):
    status, _, error = cli("delete", "abc", "ab")
    assert status == 1 and "abc, abd" in error and ids(store) == ["abc", "abd"]


@pytest.mark.parametrize(
    "command", [("prune", "--older-than", "0"), ("delete", "abc", "--permanently"), ("redact",)]
)
def test_with_no_terminal_a_destructive_command_needs_yes(cli, store, target, command):
    status, _, error = cli(*command, input=SECRET)
    assert status == 1 and "--yes" in error and SECRET in texts(store.read("abc"))[0]
    assert cli(*command, "--yes", input=SECRET + "\n")[0] == 0
    assert store.search(SECRET) == []


def test_redact_previews_and_never_shows_the_secret(cli, store, target):
    preview = cli("redact", "--dry-run", input=SECRET)
    refusal = cli("redact", SECRET)
    assert (preview[0], refusal[0]) == (0, 2) and "deploy with" in preview[1] and store.search(SECRET)
    done = cli("redact", "--lines", "--yes", "--json", input=f"{SECRET}\n\nanother topic\n")
    assert {finding["session_id"] for finding in json.loads(done[1])["findings"]} == {"abc", "abd"}
    assert SECRET not in repr([preview, refusal, done]) and nowhere(SECRET, store, target)
    assert cli("redact", "--yes", input="\n")[0] == 1


def test_prune_previews_and_refuses_a_doubtful_rule(cli, store):
    store.delete("abc")
    assert "Would destroy 1 session" in cli("prune", "--trash", "--dry-run")[1]
    for rule in ([], ["--older-than", "3m"], ["--older-than", "30"], ["--max-size", "500"]):
        assert cli("prune", *rule, "--yes")[0] == 2
    assert ids(store, deleted=None) == ["abc", "abd"]
    done = json.loads(cli("prune", "--trash", "--max-size", "1GB", "--yes", "--json")[1])
    assert [session["id"] for session in done["sessions"]] == ["abc"]


def test_backup_then_doctor_then_salvage(cli, store, tmp_path):
    assert json.loads(cli("backup", tmp_path / "copy", "--json")[1])["sessions"] == 2
    assert json.loads(cli("doctor", "--json")[1])["ok"]
    store._db.write("damage", lambda tx: tx.run("UPDATE sessions SET listed = 0"))
    assert cli("doctor")[0] == 1 and "Repaired: session abc" in cli("doctor", "--repair")[1]
    sql = "UPDATE entries SET data = ? WHERE position = (SELECT min(position) FROM entries)"
    store._db.write("damage", lambda tx: tx.run(sql, b"garbage"))
    status, shown, _ = cli("doctor")
    assert status == 1 and "session abc: entries 1 to 1 are damaged" in shown and "--repair" in shown
    status, shown, _ = cli("doctor", "--repair", "--into", tmp_path / "new")
    assert status == 0 and "Salvaged 2 sessions" in shown and cli("doctor")[0] == 1
    with turnkeep.open(tmp_path / "new") as salvaged:
        assert texts(salvaged.read("abc"))[1:] == texts(store.read("abc"))


@pytest.mark.parametrize("answer", ["n", "y"])
def test_on_a_terminal_the_secret_is_asked_for_unseen_and_then_a_confirmation(tmp_path, answer):
    with turnkeep.open(tmp_path / "s.db") as store:
        store.create("s").add_user(f"use {SECRET}")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "turnkeep", "--db", tmp_path / "s.db", "redact"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=child_environment(), start_new_session=True, **streams) as child:
        os.close(theirs)
        shown = b""
        for prompt, typed in ((b"(not shown): ", SECRET), (b"[y/N]", answer)):
            while prompt not in shown:
                shown += os.read(ours, 1000)
            os.write(ours, f"{typed}\n".encode())
    os.close(ours)
    assert SECRET.encode() not in shown and child.returncode == (answer == "n")
    with turnkeep.open(tmp_path / "s.db") as store:
        assert bool(store.search(SECRET)) == (answer == "n")


def test_a_mistyped_path_is_no_new_store(tmp_path):
    for command in (["doctor"], ["prune", "--trash", "--yes"]):
        assert run_cli("--db", tmp_path / "typo.db", *command).returncode == 1
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", command_line.COMMANDS)
def test_every_command_has_examples_in_its_help(name):
    context = click.Context(command_line.turnkeep)
    examples = command_line.turnkeep.get_command(context, name).get_help(context).partition("Example")[2]
    assert "turnkeep " in examples and f" {name}" in examples


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_options_and_ids(tmp_path):
    with turnkeep.open(tmp_path / "s.db") as store:
        store.create("abc").add_user("hello")
    program = tmp_path / "turnkeep"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m turnkeep "$@"\n')
    program.chmod(0o700)
    script = """
        eval "$(turnkeep completion bash)"
        for line in "turnkeep doc" "turnkeep prune --old" "turnkeep show a"; do
            COMP_WORDS=($line) COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
            _turnkeep_completion turnkeep
            echo "${COMPREPLY[@]}"
        done
    """
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    environment = child_environment(PATH=path, TURNKEEP_DB=str(tmp_path / "s.db"))
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["doctor", "--older-than", "abc"]


def test_a_subagent_imported_without_its_parent_is_healthy_and_within_reach(cli, store, tmp_path):
    line = {"type": "user", "uuid": "u1", "sessionId": "gone", "agentId": "a1", "isSidechain": True}
    line |= {"parentUuid": None, "message": {"role": "user", "content": "count the zebras"}}
    (tmp_path / "agent-a1.jsonl").write_text(json.dumps(line) + "\n")
    assert cli("import", tmp_path / "agent-a1.jsonl")[0] == 0
    [orphan] = store.sessions(parent="gone")
    assert json.loads(cli("doctor", "--json")[1])["problems"] == []
    assert orphan.id in cli("list", "--all", "--subagents")[1] and orphan.id in cli("search", "zebras")[1]
    assert "zebras" in cli("show", orphan.id)[1]
    assert orphan.id in cli("prune", "--older-than", "0", "--dry-run")[1]
    cli("delete", "abc", "abd")
    assert "--subagents" in cli("list", "--all")[2]


def test_an_empty_namespace_option_names_the_default_tenant_alone(cli, store, tmp_path):
    with store.namespace("acme").create("theirs") as session:
        turn(session, "private")
    for options, count in ([], 3), (["--namespace", ""], 2), (["--namespace", "acme"], 1):
        assert json.loads(cli(*options, "backup", tmp_path / f"{count}.db", "--json")[1])["sessions"] == count
        assert json.loads(cli(*options, "doctor", "--json")[1])["sessions"] == count
        assert json.loads(cli(*options, "copy", tmp_path / f"copy{count}.db", "--json")[1])["copied"] == count


def test_a_mistyped_store_is_not_created_on_either_database(cli, new_target):
    mistyped = new_target()
    for looking in (
        ["list"],
        ["search", "x"],
        ["usage"],
        ["restore"],
        ["prune", "--trash", "--dry-run"],
        ["redact", "--secrets", "--dry-run"],
    ):
        status, _, error = cli("--db", mistyped, *looking)
        assert status == 0 and "There is no store" in error
    for needing_one in (
        ["show", "abc"],
        ["history", "abc", "--for", "anthropic"],
        ["export", "abc", "--format", "json"],
        ["rewind", "abc", "--dry-run"],
        ["search", "x", "--session", "abc"],
        ["usage", "abc"],
        ["pin", "abc"],
        ["prune", "--trash", "--yes"],
        ["relink", "/old"],
        ["redact", "--secrets", "-y"],
    ):
        status, _, error = cli("--db", mistyped, *needing_one)
        assert status == 1 and "there is no store" in error and error.count("\n") == 1
    with pytest.raises(turnkeep.StorageError):
        turnkeep.open(mistyped, read_only=True)


def test_odd_arguments_get_an_answer_or_one_line(cli):
    assert "abc" in cli("search", "--limit=5", "-rf")[1]
    assert "abc" in cli("search", "deploy", "--limit", 10**30)[1]
    assert cli("usage", "--since", "7d", "--until", "2999-01-01T10:00")[0] == 0
    status, _, error = cli("fork", "abc", "--before", "1" * 5000)
    assert (status, error.count("\n")) == (1, 1)


@pytest.mark.parametrize(("descriptor", "command"), [(0, "redact"), (0, "chat"), (1, "list")])
def test_a_closed_standard_stream_reads_as_empty(tmp_path, descriptor, command):
    turnkeep.open(tmp_path / "agent.db").close()
    child = run_cli("--db", tmp_path / "agent.db", command, preexec_fn=lambda: os.close(descriptor))
    assert child.stderr.count("\n") == 1


@pytest.mark.parametrize("command", ["backup", "copy"])
def test_a_path_that_is_not_utf_8_is_refused_and_leaves_no_file(cli, tmp_path, command):
    status, _, error = cli(command, tmp_path / "out" / "caf\udce9.db")
    assert status == 1 and "UTF-8" in error and not (tmp_path / "out").exists()
