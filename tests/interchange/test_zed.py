import json

import pytest
import zstandard

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, PNG, kept_records, make_database, take
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE

OLDEST = (
    "CREATE TABLE threads (id TEXT PRIMARY KEY, summary TEXT, updated_at TEXT, data_type TEXT, data BLOB);"
)
NEWEST = OLDEST.replace(
    "BLOB", "BLOB, parent_id TEXT, folder_paths TEXT, folder_paths_order TEXT, created_at TEXT"
)
WHEN = "2026-03-01T10:00:00.123456789+00:00"


def packed(thread):
    """As Zed writes it: the frame does not state its size."""
    return zstandard.ZstdCompressor(write_content_size=False).compress(json.dumps(thread).encode())


def row(id, messages, columns=None, **thread):
    data = packed({"version": "0.3.0", "title": "Title", "updated_at": WHEN, "messages": messages, **thread})
    return {
        "id": id,
        "summary": "Title",
        "updated_at": WHEN,
        "data_type": "zstd",
        "data": data,
        **(columns or {}),
    }


def user(text, *more):
    return {"User": {"id": text, "content": [{"Text": text}, *more]}}


def agent(*content, results=None):
    return {"Agent": {"content": list(content), "tool_results": results or {}}}


def use(id, arguments):
    return {
        "ToolUse": {"id": id, "name": "read", "raw_input": "", "input": arguments, "is_input_complete": True}
    }


def test_current_threads_keep_every_kind_of_content(store, tmp_path):
    mention = {"Mention": {"uri": {"File": {"abs_path": "/a.py"}}, "content": "print(1)"}}
    results = {
        "a": {"tool_use_id": "a", "is_error": False, "content": {"Text": "old shape"}},
        "b": {"tool_use_id": "b", "is_error": True, "content": [{"type": "text", "text": "new shape"}]},
    }
    thinking = {"Thinking": {"text": "Hm", "signature": "c2ln"}}
    calls = use("a", {"n": 1}), use("b", {"type": "json", "value": {"n": 2}}), use("c", {})
    messages = [
        user("one", mention, {"Image": {"source": PNG}}),
        agent(thinking, {"Novel": 1}, *calls, results=results),
        "Resume",
        agent({"Text": "1"}),
        {"Teleport": {}},
    ]
    columns = {"folder_paths": "/a\n/b\n/c", "folder_paths_order": "2,0,1"}
    usage = {"one": {"input_tokens": 5, "cache_read_input_tokens": 10}}
    rows = [
        row("t", messages, columns, request_token_usage=usage),
        row("child", [user("x")], {"parent_id": "t"}),
    ]
    session = take(store, make_database(tmp_path / "threads.db", NEWEST, threads=rows))
    prompt, reply, first, second, last = session.transcript()
    assert "print(1)" in prompt.text and prompt.parts[2].media_type == "image/png"
    assert (reply.parts[0].signature, reply.parts[1].data) == ("c2ln", {"Novel": 1})
    assert [(c.arguments, c.status) for c in reply.tool_calls] == [
        ({"n": 1}, "finished"),
        ({"n": 2}, "finished"),
        ({}, "unknown"),
    ]
    assert (first.text, second.text, last.usage.input_tokens) == ("old shape", "new shape", 15)
    assert (session.info().directory, store.read("child").info().parent) == ("/b", "t")
    assert {"Teleport": {}} in kept_records(store, "t")


def test_a_summary_replaces_the_context_and_a_providers_own_compaction_does_not(store, tmp_path):
    native = {"Compaction": {"ProviderNative": {"provider": "openai", "items": []}}}
    messages = [user("one"), {"Compaction": {"Summary": "So far"}}, user("two"), native, user("three")]
    session = take(store, make_database(tmp_path / "threads.db", NEWEST, threads=[row("t", messages)]))
    assert context_texts(session) == ["So far", "two", "three"]


@pytest.mark.parametrize("version", [None, "0.1.0", "0.2.0"])
def test_legacy_threads_have_results_on_either_role(store, tmp_path, version):
    def said(role, text, **fields):
        return {
            "role": role,
            **({"segments": [{"type": "text", "text": text}]} if version else {"text": text}),
            **fields,
        }

    uses = {"tool_uses": [{"id": "a", "name": "read", "input": {}}]}
    results = {"tool_results": [{"tool_use_id": "a", "is_error": False, "content": "found"}]}
    if version == "0.2.0":
        middle = [said("assistant", "Looking", **uses, **results)]
    else:
        middle = [said("assistant", "Looking", **uses), said("user", "", **results)]
    thread = {
        "summary": "Old",
        "updated_at": WHEN,
        "messages": [said("user", "one"), *middle, said("assistant", "1")],
    }
    data = json.dumps(thread | ({"version": version} if version else {})).encode()
    path = make_database(
        tmp_path / "threads.db", OLDEST, threads=[{"id": "t", "data_type": "json", "data": data}]
    )
    session = take(store, path)
    assert (texts(session), session.info().title) == (["one", "Looking", "found", "1"], "Old")


def test_a_truncated_row_costs_only_itself(store, tmp_path):
    torn = row("torn", [user("lost")])
    rows = [torn | {"data": torn["data"][:-5]}, row("whole", [user("kept")])]
    report = turnkeep.import_sessions(store, make_database(tmp_path / "threads.db", NEWEST, threads=rows))
    assert (report.imported, report.failed) == (["whole"], [])
    assert report.files[0].problems[0].startswith("thread torn: it cannot be read")


def test_an_edited_prompt_starts_a_branch(store, tmp_path):
    start = [user("one"), agent({"Text": "1"})]
    take(store, make_database(tmp_path / "a.db", OLDEST, threads=[row("t", [*start, user("two")])]))
    later = row("t", [*start, user("other")], updated_at="2026-04-01T00:00:00Z")
    session = take(store, make_database(tmp_path / "b.db", OLDEST, threads=[later]))
    assert texts(session) == ["one", "1", "other"]
    assert [branch.prompt for branch in session.branches()] == ["other", "two"]


def test_credentials_in_a_remote_are_not_kept(store, tmp_path):
    git = {"worktree_path": "/w", "git_state": {"remote_url": "https://me:hunter2@example.org/r.git"}}
    thread = row("t", [user("one")], initial_project_snapshot={"worktree_snapshots": [git]})
    take(store, make_database(tmp_path / "threads.db", NEWEST, threads=[thread]))
    exported = turnkeep.export_session(store, "t")
    assert "https://example.org/r.git" in exported and "hunter2" not in exported
