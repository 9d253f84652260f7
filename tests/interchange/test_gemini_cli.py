from tests.support.transcripts import ON_ONE_DATABASE, take, write
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE

HEADER = {"sessionId": "g", "projectHash": "0", "startTime": "2026-03-01T10:00:00Z"}


def message(id, text, **fields):
    return {"id": id, "type": "user" if id[0] == "u" else "gemini", "content": text, **fields}


TWO_TURNS = [message("u1", "one"), message("g1", "1"), message("u2", "two"), message("g2", "2")]


def test_a_repeated_message_replaces_itself_and_results_count_once(store, tmp_path):
    response = {"functionResponse": {"id": "c", "name": "ls", "response": {"output": "a.py"}}}
    reply = message("g1", "Looking", tokens={"input": 10, "output": 2, "thoughts": 3})
    call = {"id": "c", "name": "ls", "args": {}, "result": [response], "status": "success"}
    lines = [HEADER, message("u1", "List"), reply, {**reply, "toolCalls": [call]}, message("u2", [response])]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert texts(session) == ["List", "Looking", "a.py"]
    assert [m.usage.total_tokens for m in session.transcript() if m.usage] == [15]


def test_a_rewind_and_the_list_restated_after_it_make_one_branch(store, tmp_path):
    lines = [
        HEADER,
        *TWO_TURNS,
        {"$rewindTo": "u2"},
        {"$set": {"messages": TWO_TURNS[:2]}},
        message("u3", "three"),
    ]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert (texts(session), len(session.branches())) == (["one", "1", "three"], 2)


def test_a_list_restated_with_a_summary_is_a_compaction(store, tmp_path):
    restated = [message("u7", "So far"), message("g7", "Got it"), message("u8", "two"), message("g8", "2")]
    lines = [HEADER, *TWO_TURNS, {"$set": {"messages": restated}}, message("u3", "three")]
    session = take(store, write(tmp_path / "s.jsonl", lines))
    assert context_texts(session) == ["So far", "two", "2", "three"]
    assert texts(session) == ["one", "1", "two", "2", "three"]


def test_the_older_form_is_one_document(store, tmp_path):
    (tmp_path / ".project_root").write_text("/work/app\n")
    notice = {"id": "i", "type": "info", "content": "Model changed"}
    session = take(store, write(tmp_path / "chats/s.json", {**HEADER, "messages": [*TWO_TURNS, notice]}))
    assert context_texts(session) == ["one", "1", "two", "2"]
    assert (texts(session)[-1], session.info().directory) == ("Model changed", "/work/app")
