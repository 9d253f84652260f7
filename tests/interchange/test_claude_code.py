import pytest

import turnkeep
from tests.support.transcripts import (
    ON_ONE_DATABASE,
    PNG,
    claude_chain,
    claude_line,
    kept_records,
    take,
    tool_result,
    tool_use,
    write,
)
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE


def test_the_lines_of_one_reply_are_one_message_with_the_last_usage(store, tmp_path):
    thinking = {"type": "thinking", "thinking": "", "signature": "c2lnbmVk"}
    last_usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 7}
    lines = [
        claude_line("u", None, "user", "Read both"),
        claude_line("a1", "u", "assistant", [thinking], reply="m"),
        claude_line("a2", "a1", "assistant", [tool_use("one")], reply="m"),
        claude_line("r1", "a2", "user", [tool_result("one", "first")]),
        claude_line("r2", "a3", "user", [tool_result("two", "second")]),  # written ahead of its call
        claude_line("a3", "a2", "assistant", [tool_use("two")], reply="m", usage=last_usage),
        claude_line("b", "r1", "assistant", "Done"),
    ]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert texts(session) == ["Read both", "", "first", "second", "Done"]
    assert session.transcript()[1].usage == turnkeep.Usage(100, 7, 90)
    history = session.history("anthropic", model="claude-sonnet-4-5")
    assert history.messages[1]["content"] == [thinking, tool_use("one"), tool_use("two")]
    assert len(session.branches()) == 1


def test_a_reply_that_a_prompt_split_in_two_is_one_request(store, tmp_path, monkeypatch):
    whole = {"input_tokens": 10, "output_tokens": 7}
    lines = [
        *claude_chain("one", "I will look", "meanwhile"),
        claude_line("b", "u2", "assistant", [tool_use("t")], reply="msg_u1", usage=whole),
    ]
    path = write(tmp_path / "s.jsonl", lines)
    with monkeypatch.context() as earlier:
        earlier.setattr("turnkeep.interchange.pipeline.draft.Draft.count_as_one", lambda *_: None)
        earlier.setattr("turnkeep.interchange.importing.REVISION", 1)
        assert take(store, path).usage.total().requests == 2
    for space in (store, store.namespace("new")):
        total = take(space, path).usage.total()
        assert (total.requests, total.input_tokens, total.output_tokens, total.tool_calls) == (1, 10, 7, 1)


@pytest.mark.parametrize("spelling", [float, str])
@pytest.mark.parametrize("more", [{}, {"iterations": [{"type": "message"}]}])
def test_counts_that_another_tool_respelled_are_read(store, tmp_path, spelling, more):
    usage = {"input_tokens": spelling(10), "output_tokens": spelling(7), **more}
    lines = [*claude_chain("one"), claude_line("a", "u0", "assistant", "1", usage=usage)]
    total = take(store, write(tmp_path / "s.jsonl", lines)).usage.total()
    assert (total.input_tokens, total.output_tokens) == (10, 7)


def test_a_rewound_turn_is_an_earlier_branch(store, tmp_path):
    lines = [*claude_chain("one", "1", "two", "2"), claude_line("x", "u1", "user", "other")]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert texts(session) == ["one", "1", "other"]
    assert [m.text for m in session.transcript(branch=session.branches()[1].id)] == ["one", "1", "two", "2"]


def test_a_compaction_restarts_the_context_and_leaves_the_transcript_whole(store, tmp_path):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "c", "parentUuid": None}
    lines = [
        *claude_chain("one", "1"),
        {**boundary, "logicalParentUuid": "u1"},
        claude_line("s", "c", "user", "So far", isCompactSummary=True),
        claude_line("n", "s", "user", "two"),
    ]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert texts(session) == ["one", "1", "two"]
    assert context_texts(session) == ["So far", "two"]


def test_subagents_are_children_whether_inline_or_in_files_of_their_own(store, tmp_path):
    main = claude_chain("Delegate", "Done")
    inline = [
        claude_line("i0", None, "user", "Inline task", isSidechain=True),
        claude_line("i1", "i0", "assistant", "Inline answer", isSidechain=True),
    ]
    write(tmp_path / "p/cc.jsonl", [main[0], *inline, main[1]])
    own = claude_line("f0", None, "user", "Filed task", isSidechain=True, agentId="a1")
    write(tmp_path / "p/cc/subagents/agent-a1.jsonl", [own])
    write(
        tmp_path / "p/cc/subagents/agent-a1.meta.json", {"agentType": "Explore", "description": "Look around"}
    )
    assert texts(take(store, tmp_path / "p")) == ["Delegate", "Done"]
    children = {info.title: texts(store.read(info.id)) for info in store.sessions(parent="cc")}
    assert children == {"Inline task": ["Inline task", "Inline answer"], "Look around": ["Filed task"]}
    assert [info.id for info in store.sessions()] == ["cc"]


def test_only_what_a_person_typed_is_a_prompt(store, tmp_path):
    queued = {"type": "queued_command", "prompt": "Also this"}
    lines = [
        claude_line("a", None, "user", "Hidden note", isMeta=True),
        claude_line("b", "a", "user", "<command-name>/model</command-name>"),
        claude_line("c", "b", "user", "Real"),
        claude_line("d", "c", "assistant", "API Error", isApiErrorMessage=True),
        {"type": "attachment", "uuid": "e", "parentUuid": "d", "attachment": queued},
    ]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert [m.text for m in session.transcript() if m.is_prompt] == ["Real", "Also this"]
    assert "Hidden note" in context_texts(session) and "Hidden note" not in texts(session)
    assert "API Error" in texts(session) and "API Error" not in context_texts(session)
    assert session.info().title == "Real"


def test_images_times_folder_title_and_unknown_records_are_kept(store, tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    novel = {"type": "hologram", "shape": [1, 2]}
    lines = [
        {"type": "summary", "summary": "Of another session", "leafUuid": "elsewhere"},
        claude_line("u", None, "user", [image], novelField=7),
        novel,
        {"type": "custom-title", "customTitle": "Mine"},
        {"type": "ai-title", "aiTitle": "Generated"},
    ]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    info, [prompt] = session.info(), session.transcript()
    assert (info.title, info.title_source, info.directory) == ("Mine", "user", "/work/app")
    assert info.updated_at.isoformat() == prompt.created_at.isoformat() == "2026-03-01T10:00:00+00:00"
    assert session.history("anthropic").messages[0]["content"] == [image]
    assert prompt.metadata["source"]["novelField"] == 7
    assert novel in kept_records(store, "cc")


def test_unanswered_calls_are_unknown_in_the_middle_and_at_the_end(store, tmp_path):
    take(store, write(tmp_path / "s.jsonl", claude_chain("a", [tool_use("x")], "b", [tool_use("y")])))
    with store.resume("cc") as session:
        assert [call.status for m in session.transcript() for call in m.tool_calls] == ["unknown", "unknown"]
        assert [call.id for call in session.recovery.unknown_calls] == ["y"]


def test_a_resumed_sessions_file_goes_by_its_own_id(store, tmp_path):
    id = "0d3a8e6f-0000-4000-8000-000000000001"
    lines = [*claude_chain("one", "1"), claude_line("n", "u1", "user", "two", sessionId=id)]
    session = take(store, write(tmp_path / f"{id}.jsonl", lines))
    assert (session.id, texts(session)) == (id, ["one", "1", "two"])


def test_a_second_root_is_an_edited_first_prompt_unless_nothing_is_linked(store, tmp_path):
    lines = [*claude_chain("one", "1"), claude_line("x", None, "user", "other")]
    assert texts(take(store, write(tmp_path / "a.jsonl", lines))) == ["other"]
    unlinked = [line | {"parentUuid": None, "sessionId": "flat"} for line in lines]
    assert texts(take(store, write(tmp_path / "b.jsonl", unlinked))) == ["one", "1", "other"]


def test_a_session_that_opens_with_a_slash_command_is_named_as_it_was_typed(store, tmp_path):
    command = "<command-message>review is running…</command-message>\n<command-name>/review</command-name>"
    lines = claude_chain(f"{command}\n<command-args>the parser</command-args>", "1", "two")
    assert take(store, write(tmp_path / "s.jsonl", lines)).info().title == "/review the parser"


def test_streamed_output_is_read_with_its_subagents(store, tmp_path):
    def said(role, content, caller=None):
        message = {"role": role, "content": content}
        return {"type": role, "message": message, "session_id": "run", "parent_tool_use_id": caller}

    lines = [
        said("assistant", [tool_use("t", "Task")]),
        said("user", "look", "t"),
        said("assistant", "seen", "t"),
        said("user", [tool_result("t", "report")]),
    ]
    take(store, write(tmp_path / "s.jsonl", lines))
    assert texts(store.read("run"))[-1] == "report"
    assert (texts(store.read("agent-t")), store.read("agent-t").info().parent) == (["look", "seen"], "run")
