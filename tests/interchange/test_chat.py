import pytest

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, take, tool_result, tool_use, write
from tests.support.turns import texts
from turnkeep.providers import FORMATS

pytestmark = ON_ONE_DATABASE

CALL = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
CHAT = [
    {"role": "user", "content": "List"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "first"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "second"},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.json", CHAT),
        ("lines.jsonl", CHAT),
        ("request.json", {"model": "gpt-4o", "messages": CHAT}),
        ("tau.json", [{"task_id": 0, "traj": CHAT}]),
        ("tuning.jsonl", [{"messages": CHAT}]),
        ("nested.json", [CHAT]),
    ],
)
def test_messages_come_back_as_they_were_given(store, tmp_path, name, content):
    session = take(store, write(tmp_path / name, content))
    assert session.items("openai-chat") == CHAT
    assert session.open_calls == []


def test_an_anthropic_request_keeps_its_system_prompt(store, tmp_path):
    messages = [
        {"role": "user", "content": "List"},
        {"role": "assistant", "content": [tool_use("a")]},
        {"role": "user", "content": [tool_result("a", "found")]},
    ]
    session = take(store, write(tmp_path / "r.json", {"system": "Be brief", "messages": messages}))
    request = session.history("anthropic").request
    assert request["messages"] == messages and "Be brief" in str(request["system"])


@pytest.mark.parametrize("format", FORMATS)
def test_any_providers_request_is_recognised(store, tmp_path, format):
    id = take(store, write(tmp_path / "a.json", [{"role": "system", "content": "Be brief"}, *CHAT])).id
    exported = turnkeep.export_session(store, id, format)
    again = take(store.namespace("other"), write(tmp_path / "b.json", exported.encode()))
    assert [text for text in texts(again) if text] == ["Be brief", "List", "first", "second"]


def test_a_recording_programs_own_keys_are_kept_and_never_sent(store, tmp_path):
    history = [
        {"role": "user", "content": "Fix", "agent": "main"},
        {**CHAT[1], "thought": "Hm"},
        {"role": "tool", "content": "done", "tool_call_ids": ["c"]},
    ]
    session = take(store, write(tmp_path / "run.traj", {"history": history}))
    assert session.items("openai-chat")[:2] == [{"role": "user", "content": "Fix"}, CHAT[1]]
    assert (session.transcript()[1].metadata, session.open_calls) == ({"source": {"thought": "Hm"}}, [])


def test_sharegpt_names_its_fields_otherwise(store, tmp_path):
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    session = take(store, write(tmp_path / "s.json", [{"conversations": turns}]))
    assert [(m.role, m.text) for m in session.transcript()] == [("user", "Hi"), ("assistant", "Hello")]


def test_conversations_with_no_id_are_told_apart_and_known_again(store, tmp_path):
    path = write(tmp_path / "runs.json", [CHAT, CHAT, CHAT[:1]])
    ids = turnkeep.import_sessions(store, path).imported
    assert len(ids) == 3
    assert turnkeep.import_sessions(store, write(tmp_path / "copy.json", path.read_bytes())).unchanged == ids
    grown = turnkeep.import_sessions(
        store, write(path, [CHAT, CHAT, [*CHAT[:1], {"role": "assistant", "content": "No"}]])
    )
    assert (grown.imported, texts(store.read(ids[2]))) == (ids[2:], ["List", "No"])
    [new] = turnkeep.import_sessions(store, write(path, [{"role": "user", "content": "Unrelated"}])).imported
    assert new not in ids


ASKED, ANSWERED = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "done"}
FUNCTION = {"name": "f", "arguments": '{"a":1}'}


@pytest.mark.parametrize(
    "exchange",
    [
        [
            {"role": "assistant", "function_call": FUNCTION},
            {"role": "function", "name": "f", "content": "[1]"},
        ],
        [
            {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]},
            {"role": "tool", "content": [1]},
        ],
        [
            {
                "type": "ai",
                "data": {"content": "", "tool_calls": [{"id": "c", "name": "f", "args": {"a": 1}}]},
            },
            {"type": "tool", "data": {"content": "[1]", "tool_call_id": "c"}},
        ],
        [
            {"from": "function_call", "value": '{"name":"f","arguments":{"a":1}}'},
            {"from": "observation", "value": "[1]"},
        ],
    ],
    ids=["functions", "ollama", "langchain", "sharegpt"],
)
def test_other_spellings_of_a_tool_call(store, tmp_path, exchange):
    _, reply, result, _ = take(store, write(tmp_path / "s.json", [ASKED, *exchange, ANSWERED])).transcript()
    [call] = reply.tool_calls
    assert (call.name, call.arguments, call.status, result.text) == ("f", {"a": 1}, "finished", "[1]")


@pytest.mark.parametrize(
    "document",
    [
        [ASKED, {"role": "model", "content": "done"}],
        [{"type": "human", "content": "hi"}, {"type": "ai", "content": "done"}],
        [{"role": one["role"], "message": {"content": one["content"]}} for one in (ASKED, ANSWERED)],
        [
            {"role": one["role"], "parts": [{"type": "text", "text": one["content"]}]}
            for one in (ASKED, ANSWERED)
        ],
        {"sessions": [{"messages": [ASKED, ANSWERED]}]},
    ],
    ids=["model", "langchain", "cursor", "typed parts", "collection"],
)
def test_other_spellings_of_a_conversation(store, tmp_path, document):
    messages = take(store, write(tmp_path / "s.json", document)).transcript()
    assert [(message.role, message.text) for message in messages] == [("user", "hi"), ("assistant", "done")]
