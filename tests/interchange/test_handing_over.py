"""A session written for another agent comes back as the same session. `make real` has the real programs."""

import json
import os
import subprocess
import sys
import time

import pytest

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, claude_chain, claude_line, jsonl, take, write
from turnkeep import InvalidInput, Message, Reasoning, Text, ToolCall
from turnkeep.interchange.fields import iso_time
from turnkeep.interchange.registry import AGENTS


def said(store, id):
    return [message.text for message in store.read(id).context() if message.text]


@pytest.fixture
def own(store):
    with store.create("own", title="Mine") as session:
        session.add_user("one")
        session.append(
            [Message("assistant", [Reasoning("Hm."), ToolCall("a", "look"), ToolCall("b", "look")])]
        )
        session.finish_tool(session.open_calls[0], "seen")
        session.add_user("two")
        session.append([Message("assistant", [Text("2")])])
    return "own"


def with_prompt(tool, text, prompt):
    """The file after the tool has taken one more prompt."""
    records, now = [json.loads(line) for line in text.splitlines()], int(time.time() * 1000) + 5
    stamp = {"timestamp": iso_time(now)}
    if tool == "claude-code":
        records.append(
            claude_line(
                "new", records[-2]["uuid"], "user", prompt, sessionId=records[0]["sessionId"], **stamp
            )
        )
    elif tool == "codex":
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt}]}
        records.append({"type": "response_item", "payload": item, **stamp})
    elif tool == "gemini-cli":
        records.append({"id": "new", "type": "user", "content": prompt, **stamp})
    elif tool == "pi":
        links = {"id": "new", "parentId": records[-1]["id"]}
        records.append({"type": "message", **links, "message": {"role": "user", "content": prompt}, **stamp})
    else:
        info = {"id": "new", "role": "user", "time": {"created": now}}
        records[0]["messages"].append({"info": info, "parts": [{"type": "text", "text": prompt}]})
    return jsonl(records)


@pytest.mark.parametrize("tool", AGENTS)
def test_the_next_import_continues_the_session(store, own, tmp_path, tool):
    text = turnkeep.export_session(store, own, tool)
    path = write(tmp_path / "s.jsonl", text.encode())
    report = turnkeep.import_sessions(store, path)
    assert (report.unchanged, report.skipped, report.damaged, report.files[0].notes) == ([own], [], [], [])
    write(path, with_prompt(tool, text, "three"))
    for _ in range(2):
        path.touch()
        turnkeep.import_sessions(store, path)
        assert said(store, own) == ["one", "seen", "two", "2", "three"]
    assert [info.title for info in store.sessions()] == ["Mine"]
    assert len(store.read(own).branches()) == 1

    # Anywhere else it is a session of its own, with its calls answered.
    elsewhere = take(store.namespace("other"), path)
    assert [m.text for m in elsewhere.context() if m.is_prompt] == ["one", "two", "three"]
    assert "never started" in str(elsewhere.history("anthropic").messages) and not elsewhere.open_calls


@ON_ONE_DATABASE
def test_a_rewind_in_the_tool_branches_the_session(store, own, tmp_path):
    lines = [json.loads(line) for line in turnkeep.export_session(store, own, "claude-code").splitlines()]
    two = next(line for line in lines if '"two"' in json.dumps(line))
    later = {"sessionId": two["sessionId"], "timestamp": iso_time(int(time.time() * 1000) + 5)}
    take(
        store,
        write(tmp_path / "s.jsonl", [*lines, claude_line("n", two["parentUuid"], "user", "else", **later)]),
    )
    assert said(store, own) == ["one", "seen", "else"]


@ON_ONE_DATABASE
def test_turns_added_here_meanwhile_stay_active(store, own, tmp_path):
    text = turnkeep.export_session(store, own, "pi")
    with store.resume(own) as session:
        session.add_user("here")
    report = turnkeep.import_sessions(store, write(tmp_path / "s.jsonl", with_prompt("pi", text, "there")))
    assert said(store, own)[-1] == "here" and "side branch" in report.files[0].notes[0]


@ON_ONE_DATABASE
def test_a_file_that_only_names_a_session_cannot_write_into_it(store, own, tmp_path):
    text = turnkeep.export_session(store, own, "pi").replace(store.read(own).transcript()[-1].id, "5-0")
    assert take(store, write(tmp_path / "s.jsonl", with_prompt("pi", text, "forged"))).id != own
    assert "forged" not in said(store, own)


@ON_ONE_DATABASE
def test_an_empty_session_is_refused_but_makes_a_valid_trajectory(store):
    store.create("empty").close()
    with pytest.raises(InvalidInput, match="no conversation"):
        turnkeep.export_session(store, "empty", "codex")
    assert len(json.loads(turnkeep.export_session(store, "empty", "atif"))["steps"]) == 1


def test_resume_writes_a_new_file_and_starts_the_tool_or_names_it(tmp_path):
    project = tmp_path / "my app"
    project.mkdir()
    lines = [
        {**line, "cwd": str(project)} for line in claude_chain("one", [{"type": "thinking", "thinking": "x"}])
    ]
    with turnkeep.open(tmp_path / "s.db") as store:
        take(store, write(tmp_path / "s.jsonl", lines))

    def resume(*flags):
        command = [
            sys.executable,
            "-m",
            "turnkeep",
            "--db",
            tmp_path / "s.db",
            "resume",
            "cc",
            "--in",
            "codex",
        ]
        env = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin")}
        return subprocess.run([*command, *flags], env=env, capture_output=True, text=True)

    absent = resume()
    [first] = tmp_path.glob(".codex/sessions/*/*/*/rollout-*.jsonl")
    assert (
        absent.returncode == 1 and "codex is not installed" in absent.stderr and str(first) in absent.stderr
    )
    assert absent.stdout == f"cd '{project}' && codex resume {first.stem[-36:]}\n"
    assert "reasoning (1)" in absent.stderr and first.stat().st_mode & 0o077 == 0

    os.chmod(write(tmp_path / "bin/codex", b'#!/bin/sh\necho "$PWD: $*"'), 0o755)
    started = resume()
    [second] = set(tmp_path.glob(".codex/sessions/*/*/*/*")) - {first}
    assert (started.returncode, started.stdout) == (0, f"{project}: resume {second.stem[-36:]}\n")
