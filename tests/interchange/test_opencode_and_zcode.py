import base64

import pytest

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, PNG, kept_records, make_database, take, write
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE

OPENCODE = """
CREATE TABLE IF NOT EXISTS session (
    id TEXT PRIMARY KEY, parent_id TEXT, directory TEXT, title TEXT, revert TEXT, permission TEXT,
    time_created INTEGER, time_updated INTEGER);
CREATE TABLE IF NOT EXISTS message (
    id TEXT PRIMARY KEY, session_id TEXT, time_created INTEGER, time_updated INTEGER, data TEXT);
CREATE TABLE IF NOT EXISTS part (
    id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, time_created INTEGER, data TEXT);
CREATE TABLE IF NOT EXISTS todo (session_id TEXT, position INTEGER, content TEXT, status TEXT, priority TEXT);
"""
ZCODE = f"""{OPENCODE}
ALTER TABLE session ADD COLUMN task_type TEXT;
ALTER TABLE message ADD COLUMN sequence INTEGER;
CREATE TABLE schema_migration (id TEXT);
INSERT INTO schema_migration VALUES ('0001_base_session_store');
CREATE TABLE session_entry (id TEXT, session_id TEXT, type TEXT, data TEXT);
CREATE TABLE session_purge (session_id TEXT, state TEXT);
CREATE TABLE session_target (
    session_id TEXT, objective TEXT, status TEXT, token_budget INTEGER, tokens_used INTEGER);
CREATE TABLE model_usage (
    id TEXT, session_id TEXT, assistant_message_id TEXT, model_id TEXT, input_tokens INTEGER);
"""
NOW = 1_780_000_000_000
TOKENS = {"input": 100, "output": 10, "reasoning": 0, "cache": {"read": 40, "write": 0}}


def message(id, *parts, **info):
    role = "user" if id[0] == "u" else "assistant"
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts or [id]]
    return {
        "info": {"id": id, "role": role, "time": {"created": NOW, "completed": NOW}, **info},
        "parts": parts,
    }


def messages(ids):
    return [message(id) for id in ids.split()]


def tool(id, status="completed", **fields):
    state = {"status": status, "input": {"path": id}, "output": f"read {id}", "error": "no such file"}
    return {"type": "tool", "callID": id, "tool": "read", "state": state, **fields}


def database(path, schema, items, session=None, **tables):
    own = {"id": "s", "directory": "/work/app", "title": "Title", "time_created": NOW, **(session or {})}
    rows, parts = [], []
    for n, item in enumerate(items):
        id = item["info"]["id"]
        # ZCode's clock runs backwards here: only its sequence gives the order.
        order = {"sequence": n, "time_created": NOW - n} if schema is ZCODE else {"time_created": NOW + n}
        rows.append({"id": id, "session_id": "s", "data": item["info"], **order})
        parts += [
            {"id": f"{id}-{k}", "message_id": id, "session_id": "s", "data": part}
            for k, part in enumerate(item["parts"])
        ]
    return make_database(path, schema, session=[own], message=rows, part=parts, **tables)


@pytest.mark.parametrize("form", ["database", "export"])
def test_a_tool_part_is_a_call_and_its_result_and_usage_counts_once(store, tmp_path, form):
    finish, novel = {"type": "step-finish", "tokens": TOKENS}, {"type": "novel", "x": 1}
    reply = message("a1", tool("x"), tool("y", "error"), tool("z", "running"), finish, novel, tokens=TOKENS)
    items = [
        message("u1", "Read", {"type": "file", "mime": "image/png", "url": f"data:image/png;base64,{PNG}"}),
        reply,
    ]
    if form == "database":
        path = database(tmp_path / "o.db", OPENCODE, items)
    else:
        path = write(tmp_path / "o.json", {"info": {"id": "s", "directory": "/work/app"}, "messages": items})
    session = take(store, path)
    prompt, reply, *results = session.transcript()
    assert [call.status for call in reply.tool_calls] == ["finished", "finished", "unknown"]
    assert [(m.text, m.parts[0].is_error) for m in results] == [("read x", False), ("no such file", True)]
    assert (reply.usage, prompt.parts[1].data) == (turnkeep.Usage(140, 10, 40), base64.b64decode(PNG))
    assert novel in reply.metadata["source"]["parts"]
    assert session.info().directory == "/work/app"


def test_rows_that_change_in_place_are_read_again(store, tmp_path):
    take(store, database(tmp_path / "o.db", OPENCODE, [message("u1"), message("a1", tool("x", "running"))]))
    session = take(store, database(tmp_path / "o.db", OPENCODE, [message("u1"), message("a1", tool("x"))]))
    assert (texts(session), len(session.branches())) == (["u1", "", "read x"], 1)


def test_opencodes_revert_hides_messages_until_it_is_undone(store, tmp_path):
    items = messages("u1 a1 u2 a2")
    session = take(store, database(tmp_path / "o.db", OPENCODE, items, {"revert": {"messageID": "u2"}}))
    assert (texts(session), len(session.branches())) == (["u1", "a1"], 2)
    assert texts(take(store, database(tmp_path / "o.db", OPENCODE, items))) == ["u1", "a1", "u2", "a2"]


def test_opencodes_compaction_keeps_its_tail(store, tmp_path):
    marker = message("u3", {"type": "compaction", "tail_start_id": "u2"})
    items = [
        *messages("u1 a1 u2 a2"),
        marker,
        message("a3", "So far", summary=True, parentID="u3"),
        message("u4"),
    ]
    assert context_texts(take(store, database(tmp_path / "o.db", OPENCODE, items))) == [
        "So far",
        "u2",
        "a2",
        "u4",
    ]


def test_a_row_of_invalid_json_costs_only_itself(store, tmp_path):
    path = database(tmp_path / "o.db", OPENCODE, messages("u1 a1"))
    make_database(path, "INSERT INTO part VALUES ('bad', 'a1', 's', 0, CAST(x'7bff' AS TEXT))")
    report = turnkeep.import_sessions(store, path)
    assert report.files[0].problems == ["part bad: its data is not a JSON object; it was set aside"]
    assert texts(store.read("s")) == ["u1", "a1"]


@pytest.mark.parametrize(
    ("revert", "active"),
    [
        ({"keptMessageIDs": ["u1", "a1"], "branchCutAfterMessageID": "a2"}, "u1 a1 u3 a3 u4 a4"),
        ({"keptMessageIDs": ["u1", "a1", "u3", "a3"], "branchCutAfterMessageID": "a4"}, "u1 a1 u3 a3"),
        ({"keptMessageIDs": ["u1", "gone", "a1"], "branchCutAfterMessageID": "gone"}, "u1 a1"),
        ({"createdMessageID": "u4"}, "u1 a1 u4 a4"),
        ({"targetMessageID": None, "keptMessageIDs": []}, "u1 a1 u2 a2 u3 a3 u4 a4"),
    ],
)
def test_zcodes_active_branch_is_the_kept_list_and_all_after_the_cut(store, tmp_path, revert, active):
    items, row = messages("u1 a1 u2 a2 u3 a3 u4 a4"), {"revert": {"targetMessageID": "u2", **revert}}
    session = take(store, database(tmp_path / "z.sqlite", ZCODE, items, row))
    assert texts(session) == active.split()
    everything = {m.text for branch in session.branches() for m in session.transcript(branch=branch.id)}
    assert len(everything) == 8


def test_zcodes_compaction_keeps_the_preserved_segment(store, tmp_path):
    progress = message("a8", {"type": "timeline"}, {"type": "compaction", "timelineStatus": "completed"})
    boundary = {"preservedSegment": {"headMessageId": "a2", "tailMessageId": "a2"}}
    marker = {"type": "compaction", "tail_start_id": "u1", "compactBoundary": boundary}
    summary = message("u9", {"type": "text", "text": "So far", "synthetic": True}, marker)
    reminder = message("u5", "Reminder", visibility="model-only", synthetic=True)
    items = [*messages("u1 a1 u2 a2"), progress, summary, reminder, message("u3")]
    session = take(store, database(tmp_path / "z.sqlite", ZCODE, items))
    assert context_texts(session) == ["So far", "a2", "Reminder", "u3"]
    assert texts(session) == ["u1", "a1", "u2", "a2", "u3"]


def test_zcodes_input_tokens_include_cached_ones_and_calls_go_by_declaration(store, tmp_path):
    reply = message("a1", tool("y", declarationIndex=1), tool("x", declarationIndex=0), tokens=TOKENS)
    reply = take(store, database(tmp_path / "z.sqlite", ZCODE, [message("u1"), reply])).transcript()[1]
    assert ([call.id for call in reply.tool_calls], reply.usage) == (["x", "y"], turnkeep.Usage(100, 10, 40))


def test_zcodes_artifacts_are_read_from_their_folder_and_no_other(store, tmp_path):
    write(tmp_path / "cli/artifacts/s_1/7-art1.txt", f"data:image/png;base64,{PNG}".encode())
    write(tmp_path / "cli/artifacts/s_1/8-undo.json", {"files": ["before"]})
    write(tmp_path / "cli/secret.txt", b"outside")
    (tmp_path / "cli/artifacts/s_1/link").symlink_to(tmp_path / "cli/secret.txt")
    addresses = ["s%3A1/art1", "../secret", "s%3A1/..%2F..%2Fsecret", "s%3A1/link"]
    files = [{"type": "file", "mime": "text/plain", "url": f"zcode-artifact://{one}"} for one in addresses]
    checkpoint = {"session_id": "s", "data": {"payload": {"snapshotRef": "zcode-artifact://s%3A1/undo"}}}
    path = database(tmp_path / "cli/db/db.sqlite", ZCODE, [message("u1", *files)], session_entry=[checkpoint])
    image, *others = take(store, path, damaged=True).transcript()[0].parts
    assert image.data == base64.b64decode(PNG)
    assert [part.text[:14] for part in others] == ["[Attached file"] * 3
    assert {"files": ["before"]} in [record.get("content") for record in kept_records(store, "s")]


def test_a_session_that_zcode_purged_is_skipped(store, tmp_path):
    path = database(tmp_path / "z.sqlite", ZCODE, messages("u1"), session_purge=[{"session_id": "s"}])
    assert turnkeep.import_sessions(store, path).files[0].skipped == ["session s was deleted in ZCode"]


@pytest.mark.parametrize(("task_type", "parent"), [("subagent_child", "p"), ("fork", None)])
def test_a_zcode_fork_is_no_subagent(store, tmp_path, task_type, parent):
    path = database(tmp_path / "z.sqlite", ZCODE, messages("u1"), {"parent_id": "p", "task_type": task_type})
    assert take(store, path).info().parent == parent
