"""What an import brings beside messages: usage, preferences, grants, todos and the goal."""

import json
from contextlib import closing

import turnkeep
from tests.interchange import test_codex as codex
from tests.interchange import test_opencode_and_zcode as zcode
from tests.interchange import test_pi as pi
from tests.interchange import test_zed as zed
from tests.support.transcripts import (
    claude_chain,
    claude_line,
    make_database,
    take,
    tool_result,
    tool_use,
    write,
)
from tests.support.turns import turn
from turnkeep.files.restoring import UNDER_WAY
from turnkeep.interchange.pipeline import session_state, staging
from turnkeep.storage import bulk, catalog


def test_a_reply_that_grew_between_imports_is_counted_once(store, tmp_path):
    lines = claude_chain("one", "Looking")
    take(store, write(tmp_path / "s.jsonl", lines))
    more = claude_line("x", "u1", "assistant", [tool_use("a")], reply="msg_u1", usage={"output_tokens": 50})
    session = take(store, write(tmp_path / "s.jsonl", [*lines, more]))
    prompt, reply = session.transcript()
    [fact], [call] = store.usage.facts("request"), store.usage.facts("tool")
    assert (fact.key, fact.turn, fact.name) == (reply.id, prompt.id, "claude-sonnet-4-5")
    assert (fact.tokens.total_tokens, fact.started_at) == (50, reply.created_at)
    turnkeep.import_sessions(store, write(tmp_path / "older.jsonl", lines))
    assert store.usage.facts() == [fact, call]


def test_tool_calls_are_counted_once_with_their_outcomes(store, tmp_path):
    def outcomes():
        return [(fact.name, fact.status) for fact in store.usage.facts("tool")]

    calls = [tool_use("a", "read"), tool_use("b", "edit"), tool_use("c", "bash")]
    lines = claude_chain("one", calls, [tool_result("a", "ok")])
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert outcomes() == [("read", "completed"), ("edit", "interrupted"), ("bash", "interrupted")]
    prompt, reply, _ = session.transcript()
    assert session.usage.get(reply.tool_calls[0].key).turn == prompt.id

    with store.resume("cc") as session:
        session.finish_tool(session.open_calls[1], "settled here")
    lines.append(claude_line("x", "u2", "user", [tool_result("b", "no") | {"is_error": True}]))
    take(store, write(tmp_path / "s.jsonl", lines))
    take(store, write(tmp_path / "copy.jsonl", [line | {"sessionId": "copy"} for line in lines]))
    assert sorted(outcomes()) == [("bash", "completed"), ("edit", "failed"), ("read", "completed")]


def test_the_calls_of_a_reply_that_grew_are_not_counted_twice(store, tmp_path):
    lines = claude_chain("one", [tool_use("a")])
    take(store, write(tmp_path / "s.jsonl", lines))
    lines.append(claude_line("x", "u1", "assistant", [tool_use("b")], reply="msg_u1"))
    reply = take(store, write(tmp_path / "s.jsonl", lines)).transcript()[1]
    assert [fact.key for fact in store.usage.facts("tool")] == [call.key for call in reply.tool_calls]


def test_a_long_sessions_usage_is_written_in_parts(store, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_TRANSACTION_BYTES", 1)
    monkeypatch.setattr(session_state, "_REQUESTS_A_TRANSACTION", 7)
    steps = [step for n in range(50) for step in ([tool_use(f"t{n}")], [tool_result(f"t{n}", "ok")])]
    total = take(store, write(tmp_path / "s.jsonl", claude_chain("one", *steps))).usage.total()
    assert (total.requests, total.tool_calls, total.failed_tool_calls, total.total_tokens) == (50, 50, 0, 550)


def test_a_folder_of_another_system_can_be_listed_and_relinked(store, tmp_path):
    lines = [line | {"cwd": "c:\\Users\\dev\\app"} for line in claude_chain("one", "1")]
    take(store, write(tmp_path / "s.jsonl", lines))
    for spelling in ("c:\\Users\\dev\\app", "C:/Users/dev/app/"):
        assert [info.id for info in store.sessions(spelling)] == ["cc"]
    assert store.relink("C:\\Users\\dev", tmp_path) == 1
    assert [info.id for info in store.sessions(tmp_path / "app")] == ["cc"]


def test_history_that_a_fork_copied_is_counted_once(store, tmp_path):
    parent = [codex.HEADER, codex.said("user", "one"), codex.said("assistant", "1"), codex.tokens(100, 100)]
    own = [codex.said("user", "two"), codex.said("assistant", "2"), codex.tokens(130, 30)]
    take(store, write(tmp_path / "a.jsonl", parent))
    take(
        store,
        write(
            tmp_path / "b.jsonl", [codex.line("session_meta", id="fork", forked_from_id="cx"), *parent, *own]
        ),
    )
    entries = pi.linked(
        pi.message("user", "one"), pi.message("assistant", "1", usage={"input": 7}, timestamp=1e12)
    )
    for id in ("pi", "pi-fork"):
        take(store, write(tmp_path / f"{id}.jsonl", [pi.HEADER | {"id": id}, *entries]))
    totals = {id: total.total_tokens for id, total in store.usage.totals("session").items()}
    assert totals == {"cx": 100, "fork": 30, "pi": 7}


def test_todos_and_the_model_follow_a_rewind(store, tmp_path):
    def plan(id, status):
        return [tool_use(id, "TodoWrite", todos=[{"content": "Fix", "status": status}])]

    first, second = (
        (plan("a", "pending"), [tool_result("a", "ok")]),
        (plan("b", "completed"), [tool_result("b", "ok")]),
    )
    take(store, write(tmp_path / "s.jsonl", claude_chain("one", *first, "1", "two", *second)))
    with store.resume("cc") as session:
        assert [todo.status for todo in session.todos.get()] == ["completed"]
        session.rewind(session.transcript()[4].id)
        assert [todo.status for todo in session.todos.get()] == ["pending"]
        assert (session.preferences.get().provider, session.preferences.get().model) == (
            "anthropic",
            "claude-sonnet-4-5",
        )


def test_zeds_state_comes_along_and_its_grants_are_inactive(store, tmp_path):
    state = {
        "model": {"provider": "anthropic", "model": "m"},
        "profile": "write",
        "thinking_enabled": True,
        "detailed_summary": "All of it",
        "draft_prompt": [{"type": "text", "text": "unsent"}],
        "sandbox_grants": {"write_paths": ["/a", {"requested": "/b"}], "network_any_host": True},
        "request_token_usage": {"one": {"input_tokens": 5}},
        "cumulative_token_usage": {"input_tokens": 20, "output_tokens": 3},
    }
    columns = {"folder_paths": "/a\n/b\n/c", "folder_paths_order": "2,0,1"}
    row = zed.row("t", [zed.user("one"), zed.agent({"Text": "1"})], columns, **state)
    info = take(store, make_database(tmp_path / "a.db", zed.NEWEST, threads=[row])).info()
    assert (list(info.folders), info.summary) == (["/b", "/c", "/a"], "All of it")
    with store.resume("t") as session:
        chosen, grants = session.preferences.get(), session.grants
        assert (chosen.model, chosen.profile, chosen.thinking, chosen.draft) == ("m", "write", True, "unsent")
        assert [(grant.target, grant.active) for grant in grants.all()] == [
            ("*", False),
            ("/a", False),
            ("/b", False),
        ]
        assert not grants.can_write("/a/file") and not grants.can_reach("example.org")
        assert session.usage.total().total_tokens == 23
        grants.allow_write("/a")
    state["sandbox_grants"]["unsandboxed"] = True
    row = zed.row("t", [zed.user("one"), zed.agent({"Text": "1"})], columns, **state)
    assert take(store, make_database(tmp_path / "b.db", zed.NEWEST, threads=[row])).grants.can_write(
        "/a/file"
    )


def test_zcodes_state_comes_along_and_full_access_is_inactive(store, tmp_path):
    selection = {
        "modelSelection": {"providerId": "zai", "modelId": "glm", "options": {"reasoningLevel": "high"}}
    }
    own = {"session_id": "s"}
    path = zcode.database(
        tmp_path / "z.sqlite",
        zcode.ZCODE,
        [zcode.message("u1"), zcode.message("a1", tokens=zcode.TOKENS)],
        {"permission": {"mode": "yolo"}},
        todo=[own | {"position": 0, "content": "Fix", "status": "in_progress", "priority": "high"}],
        session_entry=[own | {"type": "runtime/model_selection", "data": selection}],
        session_target=[
            own | {"objective": "Ship", "status": "budget_limited", "token_budget": 9, "tokens_used": 10}
        ],
        model_usage=[
            own | {"id": "1", "assistant_message_id": "a1", "input_tokens": 100},
            own | {"id": "2", "input_tokens": 7},
        ],
    )
    session = take(store, path)
    chosen, goal = session.preferences.get(), session.goal.get()
    assert (chosen.provider, chosen.model, chosen.effort, chosen.mode) == ("zai", "glm", "high", None)
    assert [(todo.content, todo.status, todo.priority) for todo in session.todos.get()] == [
        ("Fix", "in_progress", "high")
    ]
    assert (goal.objective, goal.status, goal.tokens_used) == ("Ship", "budget_limited", 10)
    assert [grant.active for grant in session.grants.all()] == [False] * 3
    assert session.usage.total().input_tokens == 107


def test_the_json_export_carries_all_state_and_no_authority(store, session, tmp_path):
    session.goal.set("Ship", token_budget=100)
    turn(session, "one")
    session.usage.record(turnkeep.Usage(5, 6), model="m", duration=1.5)
    session.todos.set(["Fix"])
    session.preferences.set(model="m", mode="plan")
    session.inputs.admit("queued", id="q")
    session.grants.allow_all()
    path = write(tmp_path / "export.json", turnkeep.export_session(store, "s").encode())
    other = store.namespace("other")
    take(other, path)
    with other.resume("s") as copy:
        for part in ("goal", "todos", "preferences"):
            assert getattr(copy, part).get() == getattr(session, part).get()
        assert copy.usage.facts() == session.usage.facts()
        assert [pending.id for pending in copy.recovery.pending_inputs] == ["q"]
        assert (len(copy.grants.all()), copy.grants.can_run_unsandboxed()) == (3, False)


def test_an_export_cannot_make_a_resume_write_files(store, session, tmp_path):
    turn(session, "one")
    document = json.loads(turnkeep.export_session(store, "s"))
    document["records"].append({"kind": UNDER_WAY, "key": "", "rank": 0, "value": 0})
    other = store.namespace("other")
    take(other, write(tmp_path / "export.json", document))
    assert UNDER_WAY not in turnkeep.export_session(other, "s")


def test_the_json_export_knows_every_column_of_a_session():
    structure = {"log", "namespace", "base", "head", "sealed", "context_start", "last_jump", "revision"}
    structure |= {"status", "status_head", "stopping"}  # the entries give these
    structure |= {"worker", "tries", "retry_at", "urgent"}  # an import is no worker's to run
    structure |= {"closed_by"}
    with closing(turnkeep.open(":memory:")) as store:
        turn(store.create("s"), "one")
        columns = {name for (name,) in store._db.query("SELECT name FROM pragma_table_info('sessions')")}
        exported = json.loads(turnkeep.export_session(store, "s"))["session"]
        assert catalog.time_of(exported["updated_at"]) == store.read("s").info().updated_at
    assert (
        columns - structure - {"token", "holder", "expires_at", "appended_at"}
        == set(exported)
        == {"id", *bulk.DESCRIPTIVE_COLUMNS}
    )


def test_imported_text_is_found_by_search(store, tmp_path):
    take(store, write(tmp_path / "s.jsonl", claude_chain("about aardvarks", "1")))
    assert len(store.search("aardvarks")) == 1
    take(store, write(tmp_path / "s.jsonl", claude_chain("about aardvarks", "1", "and zebras")))
    assert [hit.session_id for hit in store.search("zebras")] == ["cc"]
