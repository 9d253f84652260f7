import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, take, write
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE


def line(kind, **payload):
    return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}


def said(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return line("response_item", type="message", role=role, content=[{"type": kind, "text": text}])


def tokens(total, last):
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": last}}
    return line("event_msg", type="token_count", info=info)


HEADER = line("session_meta", id="cx", cwd="/work/app")


def test_items_become_turns_and_repeated_counts_count_once(store, tmp_path):
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": "gAAA"}
    lines = [
        HEADER,
        said("user", "<environment_context>here</environment_context>"),
        line("turn_context", model="gpt-5"),
        said("user", "List files"),
        line("event_msg", type="user_message", message="List files"),
        line("event_msg", type="token_count", info=None),
        line("response_item", **reasoning, content=None),
        line("response_item", type="function_call", name="ls", arguments="{}", call_id="c1"),
        line("response_item", type="custom_tool_call", name="patch", input="*** x", call_id="c2"),
        line("response_item", type="function_call_output", call_id="c1", output="a.py"),
        line("response_item", type="custom_tool_call_output", call_id="c2", output="patched"),
        tokens(100, 100),
        tokens(100, 100),
        said("assistant", "One file"),
        tokens(250, 150),
    ]
    session = take(store, write(tmp_path / "r.jsonl", lines))
    assert texts(session) == ["List files", "", "a.py", "patched", "One file"]
    assert [m.usage.input_tokens for m in session.transcript() if m.usage] == [100, 150]
    assert reasoning in session.items("openai-responses")
    assert (session.info().title, session.info().directory) == ("List files", "/work/app")


def test_a_compaction_that_only_openai_can_read_leaves_the_history_in_context(store, tmp_path):
    sealed = line(
        "compacted", message="", replacement_history=[{"type": "compaction", "encrypted_content": "g"}]
    )
    start = [HEADER, said("user", "one"), said("assistant", "1")]
    session = take(store, write(tmp_path / "a.jsonl", [*start, sealed, said("user", "two")]))
    assert context_texts(session) == ["one", "1", "two"]
    readable = [*start, line("compacted", message="So far"), said("user", "two")]
    assert context_texts(take(store.namespace("b"), write(tmp_path / "b.jsonl", readable))) == [
        "So far",
        "two",
    ]


def test_rolled_back_turns_leave_the_active_branch(store, tmp_path):
    turns = [said(role, text) for text in ("one", "two", "three") for role in ("user", "assistant")]
    rollback = line("event_msg", type="thread_rolled_back", num_turns=2)
    session = take(store, write(tmp_path / "r.jsonl", [HEADER, *turns, rollback, said("user", "four")]))
    assert (texts(session), len(session.branches())) == (["one", "one", "four"], 2)


def test_a_fork_goes_by_its_first_header(store, tmp_path):
    parent = [HEADER, said("user", "one"), said("assistant", "1"), tokens(100, 100)]
    fork = [line("session_meta", id="fork", forked_from_id="cx"), *parent, said("user", "two")]
    report = turnkeep.import_sessions(store, write(tmp_path / "both.jsonl", parent + fork))
    assert {id: texts(store.read(id)) for id in report.imported} == {
        "cx": ["one", "1"],
        "fork": ["one", "1", "two"],
    }


def test_the_legacy_format_has_no_envelope(store, tmp_path):
    header = {"id": "old", "timestamp": "2025-08-01T10:00:00Z", "instructions": None}
    items = [
        said("user", "one")["payload"] | {"id": None},
        {"record_type": "state"},
        said("assistant", "1")["payload"],
    ]
    session = take(store, write(tmp_path / "r.jsonl", [header, *items]))
    assert (session.id, texts(session)) == ("old", ["one", "1"])


def test_tool_search_other_agents_and_an_editors_context(store, tmp_path):
    lines = [
        HEADER,
        said("user", "# Context from my IDE setup:\n\n## My request for Codex:\nfix it"),
        line("response_item", type="tool_search_call", call_id="s", arguments={"query": "q"}),
        line("response_item", type="tool_search_output", call_id="s", tools=[{"name": "n"}]),
        line("response_item", type="agent_message", content=[{"type": "input_text", "text": "I am done"}]),
    ]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    _, reply, result, heard = session.transcript()
    assert (session.info().title, reply.tool_calls[0].status) == ("fix it", "finished")
    assert (result.text, heard.text, heard.is_prompt) == ('[{"name":"n"}]', "I am done", False)
