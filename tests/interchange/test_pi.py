from tests.support.transcripts import ON_ONE_DATABASE, PNG, take, write
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE

HEADER = {"type": "session", "id": "pi", "timestamp": "2026-03-01T10:00:00Z", "cwd": "/work/app"}


def message(role, content, **fields):
    content = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


def linked(*entries):
    return [
        {"id": f"e{n}", "parentId": f"e{n - 1}" if n else None, **entry} for n, entry in enumerate(entries)
    ]


TWO_TURNS = [
    message("user", "one"),
    message("assistant", "1"),
    message("user", "two"),
    message("assistant", "2"),
]


def test_version_1_keeps_entries_by_index(store, tmp_path):
    compaction = {"type": "compaction", "summary": "So far", "firstKeptEntryIndex": 3}
    session = take(
        store, write(tmp_path / "s.jsonl", [HEADER, *TWO_TURNS, compaction, message("user", "three")])
    )
    assert context_texts(session) == ["So far", "two", "2", "three"]
    assert texts(session) == ["one", "1", "two", "2", "three"]


def test_the_first_kept_entry_need_not_be_a_message(store, tmp_path):
    change = {"type": "model_change", "provider": "anthropic", "modelId": "m"}
    compaction = {"type": "compaction", "summary": "So far", "firstKeptEntryId": "e2"}
    entries = linked(*TWO_TURNS[:2], change, *TWO_TURNS[2:], compaction)
    assert context_texts(take(store, write(tmp_path / "s.jsonl", [HEADER, *entries]))) == [
        "So far",
        "two",
        "2",
    ]


def test_the_last_entry_of_any_kind_ends_the_active_branch(store, tmp_path):
    entries = linked(*TWO_TURNS, {"type": "label", "parentId": "e1"})
    session = take(store, write(tmp_path / "s.jsonl", [HEADER, *entries]))
    assert (texts(session), len(session.branches())) == (["one", "1"], 2)


def test_replies_keep_reasoning_images_usage_and_interruptions(store, tmp_path):
    thinking = {"type": "thinking", "thinking": "Hm", "thinkingSignature": "c2ln"}
    calls = [{"type": "toolCall", "id": id, "name": "see", "arguments": {}} for id in "ab"]
    usage = {"input": 1, "output": 2, "cacheRead": 30, "cacheWrite": 400}
    shell = {"role": "bashExecution", "command": "ls", "output": "secret", "excludeFromContext": True}
    entries = linked(
        message("user", "Look"),
        message("assistant", [thinking, calls[0]], provider="anthropic", model="m", usage=usage),
        message("toolResult", [{"type": "image", "data": PNG, "mimeType": "image/png"}], toolCallId="a"),
        message("assistant", [calls[1]], stopReason="aborted"),
        {"type": "message", "message": shell},
    )
    session = take(store, write(tmp_path / "s.jsonl", [HEADER, *entries]))
    _, reply, result, aborted, command = session.transcript()
    request = session.history("anthropic", model="m").messages
    assert request[1]["content"][0] == {"type": "thinking", "thinking": "Hm", "signature": "c2ln"}
    assert (reply.usage.input_tokens, result.parts[0].content[0].media_type) == (431, "image/png")
    assert (aborted.interrupted, aborted.tool_calls[0].status) == (True, "unknown")
    assert "secret" in command.text and "secret" not in str(request)


def test_a_record_ahead_of_the_header_is_no_damage(store, tmp_path):
    assert take(store, write(tmp_path / "s.jsonl", [{"type": "title"}, HEADER, *TWO_TURNS])).id == "pi"
