import json

import pytest

from tests.support.checker import violations
from tests.support.children import run_cli
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep import Message, Text


@pytest.fixture
def cli(target, tmp_path, call_cli):
    return lambda *arguments: call_cli("--db", target, *arguments, cwd=tmp_path)


@pytest.fixture
def prompts(store, tmp_path):
    with store.create("abc", directory=tmp_path) as session:
        prompts = [turn(session, "first \x1b]0;title\x07\x1b[31mred\ud800"), session.add_user("second")]
        session.files.write("made.txt", "made")
        ask_for_tools(session, "unanswered")
    with store.create("abcd", directory=tmp_path / "elsewhere") as session:
        session.add_user("other")
    return prompts


def test_the_demo_kills_a_real_agent_and_shows_what_survived(tmp_path):
    done = run_cli("demo", cwd=tmp_path)
    assert (done.returncode, done.stdout.count("kill -9")) == (0, 2)
    assert "refund() [finished] send_email() [unknown]" in done.stdout
    assert "Times that refund ran: 1" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_list_shows_this_directory_unless_told_otherwise(cli, prompts, tmp_path):
    [here] = json.loads(cli("list", "--json").stdout)
    assert (here["id"], here["directory"]) == ("abc", str(tmp_path)) and here["updated_at"]
    lines = cli("list", "--all").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ID", "abcd", "abc"]
    assert lines[2].split()[3:6] == ["unfinished", "first", "red\ufffd"]


def test_looking_at_a_store_that_is_not_there_creates_nothing(tmp_path):
    done = run_cli("--db", tmp_path / "none.db", "list", "--json")
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (0, "[]\n", [])


@pytest.mark.parametrize("command", ["fork", "rewind"])
def test_branching_in_a_mistyped_store_says_so_and_creates_nothing(tmp_path, command):
    done = run_cli("--db", tmp_path / "none.db", command, "abc")
    assert (done.returncode, list(tmp_path.iterdir())) == (1, []) and "no store" in done.stderr


def test_show_strips_terminal_controls_and_history_reports_repairs(cli, target, prompts):
    shown = run_cli("--db", target, "show", "abc").stdout
    assert "first red" in shown and "\x1b" not in shown and "[pending]" in shown
    done = cli("history", "abc", "--for", "openai-chat")
    assert violations(json.loads(done.stdout), "openai-chat") == []
    assert "unanswered_call" in done.stderr


@pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)
@pytest.mark.parametrize("command", ["show s", "export s --format markdown", "export s --format html"])
def test_a_messages_own_metadata_does_not_make_it_a_marker(cli, session, command):
    session.append([Message("user", [Text("Still here.")], metadata={"marker": "clear"})])
    session.update(title="Untitled")
    session.compact("Summary.")
    shown = cli(*command.split()).stdout.lower()
    assert "still here." in shown and "compacted" in shown and "cleared" not in shown


def test_fork_rewind_and_the_branch_view(cli, store, prompts, tmp_path):
    number = prompts[1].id.partition("-")[0]
    fork = cli("fork", "abc", "--before", number).stdout.strip()
    assert len(texts(store.read(fork))) == 2
    assert "delete" in cli("rewind", "abc", prompts[1].id, "--files", "--dry-run").stdout
    assert (tmp_path / "made.txt").exists() and len(texts(store.read("abc"))) == 4
    assert cli("rewind", "abc", "--files").returncode == 0
    assert not (tmp_path / "made.txt").exists() and len(texts(store.read("abc"))) == 2
    active, earlier, forked = cli("show", "abc", "--branches").stdout.splitlines()
    assert active.startswith("*") and earlier.endswith("second") and fork in forked
    cli("rewind", "abc", "--redo", "--files")
    assert (tmp_path / "made.txt").read_text() == "made"


@pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["show", "zzz"], 1, "turnkeep list"),
        (["show", "ab"], 1, "abc, abcd"),
        (["rewind", "abc", "999"], 1, "no message"),
        (["history", "abc", "--for", "klingon"], 2, "anthropic"),
        (["frobnicate"], 2, "--help"),
    ],
)
def test_an_error_is_one_line_with_the_way_out(cli, prompts, arguments, status, words):
    done = cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert words in done.stderr
