"""Qwen Code, Copilot CLI, Cursor, the account exports, and formats that other packages register."""

import json
import zipfile

import pytest

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, take, write
from turnkeep.interchange import plugins

pytestmark = ON_ONE_DATABASE


def outline(session):
    return [(message.role, message.text or message.tool_calls[0].name) for message in session.transcript()]


TURN = [("user", "Go"), ("assistant", "sh"), ("tool", "ok"), ("assistant", "Done")]


def test_qwen_code(store, tmp_path):
    counts = {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 1}}
    event = {"event.name": "qwen-code.api_response", "input_token_count": 9, "output_token_count": 1}
    result = {"functionResponse": {"id": "c", "response": {"output": "ok"}}}
    lines = [
        {"type": "user", "message": {"role": "user", "parts": [{"text": "Go"}]}},
        {"type": "system", "systemPayload": {"uiEvent": event}},
        {
            "type": "assistant",
            "message": {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "sh"}}]},
            **counts,
        },
        {"type": "tool_result", "message": {"role": "user", "parts": [result]}},
        {"type": "assistant", "message": {"role": "model", "parts": [{"text": "Done"}]}},
        {"type": "system", "systemPayload": {"uiEvent": {**event, "input_token_count": 20}}},
        {
            "type": "system",
            "systemPayload": {"compressedHistory": [{"role": "user", "parts": [{"text": "So far"}]}]},
        },
    ]
    linked = [
        {"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "sessionId": "q", **line}
        for n, line in enumerate(lines)
    ]
    session = take(store, write(tmp_path / "q.jsonl", linked))
    assert (outline(session), session.info().source) == (TURN, "qwen-code")
    assert ([message.text for message in session.context()], session.usage.total().input_tokens) == (
        ["So far"],
        29,
    )


def test_qwens_long_output_is_read_from_its_own_folder(store, tmp_path):
    write(tmp_path / "tmp/abc/sh_1.output", b"start kumquat end")
    preview = "Tool output was too large and has been truncated.\nThe full output has been saved to: "
    result = {
        "functionResponse": {"id": "c", "response": {"output": f"{preview}/x/tmp/abc/sh_1.output\nstart"}}
    }
    line = {"uuid": "u", "type": "tool_result", "message": {"role": "user", "parts": [result]}}
    session = take(store, write(tmp_path / "projects/-app/chats/q.jsonl", [line]))
    assert store.search("kumquat") and not any("kumquat" in message.text for message in session.context())


def test_copilot_cli(store, tmp_path):
    events = {
        "session.start": {"sessionId": "c", "context": {"cwd": "/work"}},
        "user.message": {"content": "Go"},
        "system.message": {"content": "RULES"},
        "session.usage_record": {"usage": {"inputTokens": 9, "apiCallId": "r"}},
        "assistant.message": {"toolRequests": [{"toolCallId": "t", "name": "sh"}], "apiCallId": "r"},
        "tool.execution_complete": {"toolCallId": "t", "success": True, "result": {"content": "ok"}},
    }
    lines = [
        {"type": kind, "data": data}
        for kind, data in [*events.items(), ("assistant.message", {"content": "Done"})]
    ]
    session = take(store, write(tmp_path / "events.jsonl", lines))
    assert (outline(session), session.usage.total().input_tokens, session.info().directory) == (
        TURN,
        9,
        "/work",
    )
    assert "RULES" not in str(session.history("gemini").request)


def test_a_copilot_summary_comes_with_the_prompts_that_it_covers(store, tmp_path):
    events = [
        ("user.message", {"content": "x" * 100_000}),
        ("user.message", {"content": "first"}),
        ("session.compaction_start", {}),
        ("user.message", {"content": "meanwhile"}),
        ("session.compaction_complete", {"success": True, "summaryContent": "So far"}),
    ]
    path = write(tmp_path / "events.jsonl", [{"type": kind, "data": data} for kind, data in events])
    summary, kept = (message.text for message in take(store, path).context())
    assert "first" in summary and summary.endswith("So far") and len(summary) < 200
    assert kept == "meanwhile" and kept not in summary


def test_cursor(store, tmp_path):
    blocks = {
        "user": {"type": "text", "text": "<user_query>\nGo\n</user_query>"},
        "assistant": {"type": "tool_use", "name": "sh"},
    }
    lines = [{"role": role, "message": {"content": [block]}} for role, block in blocks.items()]
    session = take(store, write(tmp_path / "id.jsonl", [*lines, {"type": "turn_ended"}]))
    assert (session.id, session.info().title, session.open_calls) == ("id", "Go", [])


def test_a_chatgpt_export_in_its_archive_with_a_branch(store, tmp_path):
    def node(parent, role, text, **fields):
        return {
            "parent": parent,
            "message": {"author": {"role": role}, "content": {"parts": [text]}, **fields},
        }

    nodes = {
        "root": {"parent": None},
        "a": node("root", "user", "Go"),
        "b": node("a", "assistant", "x", recipient="sh"),
    }
    nodes |= {
        "c": node("b", "tool", "ok"),
        "d": node("c", "assistant", "Done"),
        "e": node("a", "assistant", "Else"),
    }
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("user.json", "{}")
        for n in range(2):
            chat = {"id": f"c{n}", "title": "T", "mapping": nodes, "current_node": "d"}
            archive.writestr(f"conversations-00{n}.json", json.dumps([chat]))
    session = take(store, tmp_path / "export.zip")
    assert (outline(session), len(session.branches()), len(store.sessions(source="chatgpt"))) == (TURN, 2, 2)


def test_a_claude_export(store, tmp_path):
    blocks = [
        {"type": "tool_use", "name": "sh", "input": {}},
        {"type": "tool_result", "content": [{"text": "ok"}]},
    ]
    messages = [
        {"sender": "human", "text": "Go"},
        {"sender": "assistant", "content": [*blocks, {"type": "text", "text": "Done"}]},
    ]
    session = take(store, write(tmp_path / "conversations.json", [{"uuid": "c", "chat_messages": messages}]))
    assert (outline(session), session.info().source) == (TURN, "claude-ai")


PLUGIN = """
from turnkeep import ImportedSession, Message, Text

def read(path):
    if path.suffix == ".notes":
        yield ImportedSession(path.stem, [Message("user", [Text(line)]) for line in path.read_text().split()])

def write(reader):
    return " ".join(message.text for message in reader.transcript())

def broken(given):
    raise RuntimeError("oops")
"""


def test_another_package_registers_an_importer_and_an_exporter(store, tmp_path, monkeypatch, request):
    points = "[turnkeep.importers]\nbad = notes:broken\nnotes = notes:read\n"
    points += "[turnkeep.exporters]\nbad = notes:broken\nnotes = notes:write\n"
    write(tmp_path / "notes.py", PLUGIN.encode())
    write(tmp_path / "notes-1.dist-info/METADATA", b"Name: notes\nVersion: 1\n")
    write(tmp_path / "notes-1.dist-info/entry_points.txt", points.encode())
    monkeypatch.syspath_prepend(tmp_path)
    plugins.registered.cache_clear()
    request.addfinalizer(plugins.registered.cache_clear)
    take(store, write(tmp_path / "n.notes", b"one"))
    [file] = turnkeep.import_sessions(store, write(tmp_path / "n.notes", b"one two")).files
    assert (file.format, file.problems) == (
        "notes",
        [],
    ) and "'bad' failed (RuntimeError: oops)" in file.notes[0]
    assert turnkeep.export_session(store, "n", "notes") == "one two"
    with pytest.raises(turnkeep.InvalidInput, match="oops"):
        turnkeep.export_session(store, "n", "bad")
