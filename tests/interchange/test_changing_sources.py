"""What today's agents write: history in other files, newer tables, and records that nobody knows yet."""

import json

import pytest

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, claude_chain, claude_line, make_database, take, write
from turnkeep import Message, Text, Usage
from turnkeep.interchange import importing
from turnkeep.storage import bulk

pytestmark = ON_ONE_DATABASE
SESSION = "0" * 8 + "-0000" * 3 + "-" + "0" * 12


def prompts(store, id):
    return [message.text for message in store.read(id).context() if message.is_prompt]


def said(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return "response_item", {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def rollout(home, name, texts, first=0, more=(), **header):
    """Each turn takes three records and 1,000 tokens."""
    id = name.partition("_")[0]
    records = [("session_meta", {"id": id, "cli_version": "0.177.3", **header}), *more]
    for text in texts:
        usage = {
            "thread_id": id,
            "response_id": text,
            "usage": {"input_tokens": 1000, "cache_write_input_tokens": 7},
        }
        records += [said("user", text), said("assistant", f"re {text}"), ("token_usage_record", usage)]
    lines = [
        {
            "timestamp": f"2026-12-25T10:{first:02}:{n:02}Z",
            "ordinal": first + n,
            "type": kind,
            "payload": payload,
        }
        for n, (kind, payload) in enumerate(records)
    ]
    return write(home / f"sessions/2026/12/25/rollout-2026-12-25T10-{first:02}-00-{name}.jsonl", lines)


def base(thread, turns):
    return {
        "first": 1 + 3 * turns,
        "history_base": {"thread_id": thread, "end_ordinal_exclusive": 1 + 3 * turns},
    }


def test_codex_reverts_and_forks_keep_their_history_even_once_its_file_is_gone(store, tmp_path):
    tmp_path /= "codex"
    first = rollout(tmp_path, "a", ["one", "two", "three"])
    turnkeep.import_sessions(store, tmp_path)
    rollout(tmp_path, "a_2", [], **base("a", 2))
    rollout(tmp_path, "f", ["forked"], forked_from_id="a", **base("a", 3))
    write(tmp_path / "session_index.jsonl", [{"id": "a", "thread_name": "Named"}])
    report = turnkeep.import_sessions(store, tmp_path)
    assert (report.damaged, report.skipped) == ([], [])
    assert (prompts(store, "a"), store.read("a").info().title) == (["one", "two"], "Named")
    assert (prompts(store, "f"), store.read("f").info().forked_from) == (
        ["one", "two", "three", "forked"],
        "a",
    )
    first.touch()
    assert turnkeep.import_sessions(store, tmp_path).imported == []

    first.unlink()
    rollout(tmp_path, "a_2", ["again"], **base("a", 2))
    [problem] = turnkeep.import_sessions(store, tmp_path).damaged[0].problems
    assert "earlier history (thread a) is missing" in problem
    assert prompts(store, "a") == ["one", "two", "again"] and store.read("a").info().title == "Named"
    total = store.usage.total()
    assert (total.input_tokens, total.cache_write_tokens) == (5000, 35)


def test_a_pointer_never_leads_out_of_the_tools_folder(store, tmp_path):
    outside = rollout(tmp_path / "elsewhere", "a", ["secret"])
    path = rollout(tmp_path / "codex", "f", ["forked"], **base("a", 1))
    (path.parent / outside.name).symlink_to(outside)
    assert prompts(store, take(store, path, damaged=True).id) == ["forked"]


def test_codex_instructions_are_kept_and_left_out_and_a_failure_reads_plainly(store, tmp_path):
    output = json.dumps({"output": 'no "such"\nfile', "metadata": {"exit_code": 2}})
    more = [said("developer", "RULES"), said("user", "<environment_context>x"), said("user", "go")]
    more.append(("response_item", {"type": "function_call", "call_id": "c", "name": "sh", "arguments": "{}"}))
    more.append(("response_item", {"type": "function_call_output", "call_id": "c", "output": output}))
    spawn = {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}
    session = take(store, rollout(tmp_path, "a", [], more=more, source=spawn, agent_nickname="Ada"))
    [result] = session.transcript()[-1].parts
    assert (result.text, result.is_error, session.info().title) == (
        'Exit code: 2\nno "such"\nfile',
        True,
        "Ada",
    )
    for word in ("RULES", "environment_context"):
        assert word not in str(session.history("anthropic").request)
        assert word in str(session.history("anthropic", harness=True).request)


def test_claude_code_is_read_with_the_files_beside_it_and_without_a_warning(store, tmp_path):
    folder = tmp_path / "projects/-p"
    preview = (
        f"<persisted-output>\nToo large. Full output saved to: /old/{SESSION}/tool-results/b.txt\nPreview"
    )
    lines = claude_chain("see @a", [{"type": "tool_use", "id": "t", "name": "Bash", "input": {}}])
    lines.append(
        claude_line("u2", "u1", "user", [{"type": "tool_result", "tool_use_id": "t", "content": preview}])
    )
    for n, kind in enumerate(("file", "skill_listing"), 3):
        about = {"type": "attachment", "attachment": {"type": kind}, "rendered": [{"content": f"<{kind}>"}]}
        lines.append({"uuid": f"u{n}", "parentUuid": f"u{n - 1}", **about})
    lines += [
        {"type": "api-request-blob", "message": lines[0]["message"]},
        claude_line("u5", "u4", "assistant", "Ok"),
    ]
    path = write(folder / f"{SESSION}.jsonl", [{**line, "sessionId": SESSION} for line in lines])
    whole = write(folder / SESSION / "tool-results/b.txt", b"the kumquat at the end")
    write(folder / "memory/MEMORY.md", b"notes")
    [file] = turnkeep.import_sessions(store, folder.parent).files
    assert (file.problems, file.skipped, file.notes) == ([], [], [])
    request = str(store.read(SESSION).history("anthropic").request)
    assert "<file>" in request and "skill_listing" not in request and "kumquat" not in request
    assert len(store.search("kumquat")) == 1

    call = {"uuid": "c", "attachment": {"came": {"usage": {"input_tokens": 500}}}}
    write(folder / SESSION / "subagents/model-calls/calls.jsonl.record", json.dumps(call).encode())
    whole.unlink()
    assert turnkeep.import_sessions(store, path).files[0].notes == []
    assert (store.usage.total().input_tokens, len(store.read(SESSION).branches())) == (520, 1)
    assert "b.txt is missing" in turnkeep.import_sessions(store.namespace("n"), path).files[0].notes[0]


def gemini(id, text):
    is_prompt = text[0] in "QS/"
    return {"id": id, "type": "user" if is_prompt else "gemini", "content": [{"text": text}]}


def test_gemini_compresses_twice_and_restates_without_doubling(store, tmp_path):
    def listed(prefix, *texts):
        return [gemini(f"{prefix}{n}", text) for n, text in enumerate(texts)]

    first, second = listed("a", "Q1", "A1", "Q2", "A2"), listed("b", "S1", "Noted", "Q2", "A2")
    later, third = listed("c", "/path?", "A3", "Q4", "A4"), listed("d", "S2", "Noted", "Q4", "A4")
    lines = [{"sessionId": "g", "projectHash": "h"}, *first, *second]
    lines += [{"$patch": {"removeIds": [one["id"] for one in first]}}, *later]
    lines.append({"$set": {"messages": [*second, *later[1:]]}})
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert [message.text for message in session.context()] == ["S1", "Q2", "A2", "/path?", "A3", "Q4", "A4"]
    lines += [*third, {"$patch": {"removeIds": [one["id"] for one in second + later]}}]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert [message.text for message in session.context()] == ["S2", "Q4", "A4"]
    assert [message.text for message in session.transcript()] == [
        one["content"][0]["text"] for one in first + later
    ]


OPENCODE = """
CREATE TABLE session (id, title, version, time_created);
CREATE TABLE session_v2 (id, title, version, time_created);
CREATE TABLE message (id, session_id, time_created, data);
CREATE TABLE part (id, message_id, session_id, data);
CREATE TABLE session_message (id, session_id, type, seq, time_created, data);
CREATE TABLE thread_item (body);
"""


def test_an_upgraded_opencode_database_is_read_whole(store, tmp_path):
    def newer(seq, kind, **data):
        data["time"] = {"created": 1_790_000_000_000 + seq, "completed": 1}
        return {"id": f"m{seq}", "session_id": "s", "type": kind, "seq": seq, "data": data}

    state = {"status": "error", "input": {}, "content": [], "error": {"message": "no"}}
    tool = {"type": "tool", "id": "c", "name": "bash", "state": state}
    path = make_database(
        tmp_path / "opencode.db",
        OPENCODE,
        session=[{"id": "s", "title": "Frozen"}],
        session_v2=[{"id": "s", "title": "Live", "version": "2.0.12"}],
        message=[
            {"id": "m1", "session_id": "s", "time_created": 1_790_000_000_001, "data": {"role": "user"}}
        ],
        part=[{"id": "p", "message_id": "m1", "session_id": "s", "data": {"type": "text", "text": "old"}}],
        session_message=[
            newer(1, "user", text="old"),
            newer(2, "assistant", content=[tool], tokens={"input": 9}, cost=0.25),
            newer(3, "whisper", text="psst"),
            newer(4, "compaction", summary="So far", recent="and lately"),
            newer(5, "user", text="new"),
        ],
        thread_item=[{"body": {"text": "hello"}}],
    )
    [note] = turnkeep.import_sessions(store, path).files[0].notes
    assert all(word in note for word in ("opencode 2.0.12", "record whisper (1)", "table thread_item (1)"))
    session = store.read("s")
    assert [message.text for message in session.transcript()] == ["old", "", "no", "new"]
    assert [message.text for message in session.context()] == ["So far\n\nand lately", "new"]
    assert (session.info().title, store._db.query("SELECT max(cost) FROM usage")[0][0]) == (
        "Live",
        25 * 10**10,
    )


def test_of_a_changed_opencode_database_only_the_changed_sessions_are_read(store, tmp_path, monkeypatch):
    def row(session, seq):
        return {
            "id": f"{session}{seq}",
            "session_id": session,
            "type": "user",
            "seq": seq,
            "data": {"text": "x"},
        }

    schema = "CREATE TABLE session_v2 (id, time_created, time_updated);"
    schema += "CREATE TABLE session_message (id, session_id, type, seq, time_updated, data)"
    sessions = [{"id": "a"}, {"id": "b"}]
    path = make_database(
        tmp_path / "o.db", schema, session_v2=sessions, session_message=[row("a", 1), row("b", 1)]
    )
    take(store, path)
    make_database(path, "", session_message=[row("b", 2)])
    with monkeypatch.context() as patch:
        read = []
        patch.setattr(
            "turnkeep.interchange.importers.opencode.sessions.describe", lambda _, row: read.append(row["id"])
        )
        report = turnkeep.import_sessions(store, path)
    assert (read, report.imported, report.unchanged) == (["b"], ["b"], ["a"])
    store.delete("a", permanently=True)
    assert turnkeep.import_sessions(store, path).imported[0] == "a"


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ([{**line, "version": "9.1"} for line in claude_chain("one", "1")], "claude-code 9.1"),
        (
            [
                {"type": "session", "id": "p", "cwd": "/", "version": 4},
                {"type": "message", "message": {"role": "user", "content": "x"}},
            ],
            "pi format 4",
        ),
        ([{"sessionId": "g", "projectHash": "h"}, gemini("1", "Q")], "gemini-cli of unknown version"),
    ],
)
def test_a_new_kind_of_record_is_named_if_it_may_hold_conversation(store, tmp_path, lines, named):
    path = write(tmp_path / "s.jsonl", [*lines, {"type": "tick", "n": 1}, {"type": "aside", "text": "Hello"}])
    [note] = turnkeep.import_sessions(store, path).files[0].notes
    assert note.startswith(named) and "(1)" in note and "tick" not in note
    assert "Hello" in turnkeep.export_session(store, store.sessions()[0].id)


def test_a_better_importer_reads_files_again_and_doubles_nothing(store, tmp_path, monkeypatch):
    path = write(tmp_path / "s.jsonl", claude_chain("one", "1", "two", "2"))
    with monkeypatch.context() as earlier:
        earlier.setattr(importing, "REVISION", 1)
        earlier.setattr(
            "turnkeep.interchange.importers.claude_code.json_objects", lambda s: list(s.records())[:2]
        )
        take(store, path)
    session = take(store, path)
    assert (len(session.transcript()), len(session.branches()), store.usage.total().requests) == (4, 1, 2)


def test_requests_go_by_the_names_that_format_1_stored(store, tmp_path):
    """Under other names, a fork that is read after an upgrade would count its parent's requests again."""
    rest = claude_line("b", "u2", "assistant", "2", reply="msg_u1", usage={"output_tokens": 7})
    write(tmp_path / "in/claude.jsonl", [*claude_chain("one", "1", "meanwhile"), rest])
    totals = "event_msg", {"type": "token_count", "info": {"total_token_usage": {"input_tokens": 9}}}
    rollout(tmp_path / "in", "cx", [], more=[said("user", "one"), said("assistant", "1"), totals])
    turnkeep.import_sessions(store, tmp_path / "in")
    records = bulk.records_by_kind(
        store._db, store._scope.codec, "turnkeep.imported_requests", dict[bytes, str]
    )
    released = {"2e17f028a74d1bf384b4", "664a7376b9990f3e1fe4", "d4e68523c8c35520d596"}
    assert {name.hex() for names in records for name in names} == released


def test_requests_that_left_the_source_stay_counted(store, tmp_path):
    take(store, write(tmp_path / "s.jsonl", claude_chain("one", "1", "two", "2")))
    other = claude_line("x", "u0", "assistant", "other", timestamp="2026-03-02T10:00:00Z")
    take(store, write(tmp_path / "s.jsonl", [*claude_chain("one"), other]))
    assert store.usage.total().requests == 3


def test_a_recorded_session_gains_only_the_turns_made_without_the_proxy(store, tmp_path):
    with store.create("cc", channel="acp:claude") as session:
        session.add_user("one")
        session.append([Message("assistant", [Text("1")])])
        session.usage.record(Usage(4, 1))
    for count in (2, 3, 4):
        turnkeep.import_sessions(
            store, write(tmp_path / "s.jsonl", claude_chain("one", "1", "two", "2")[:count])
        )
    with store.resume("cc") as session:
        session.add_user("three")
    turnkeep.import_sessions(
        store, write(tmp_path / "s.jsonl", claude_chain("one", "1", "two", "2", "three"))
    )
    session = store.read("cc")
    assert [message.text for message in session.transcript()] == ["one", "1", "two", "2", "three"]
    assert (len(store.sessions()), len(session.branches()), store.usage.total().input_tokens) == (1, 1, 20)
