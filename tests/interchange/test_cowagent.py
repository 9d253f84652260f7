import pytest

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, make_database, take, tool_result, tool_use
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE

OLDEST = """
CREATE TABLE sessions (
    session_id TEXT PRIMARY KEY, created_at INTEGER, last_active INTEGER, msg_count INTEGER);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, session_id TEXT, seq INTEGER, role TEXT, content TEXT, created_at INTEGER);
CREATE TABLE chunks (text TEXT);
"""
NEWEST = OLDEST.replace("msg_count INTEGER", "msg_count, channel_type, title, context_start_seq, pinned")


def database(path, schema, contents, id="s", **session):
    rows = [
        {"session_id": id, "seq": n * 2, "role": "assistant" if n % 2 else "user", "content": content}
        for n, content in enumerate(contents)
    ]
    sessions = [{"session_id": id, "created_at": 1_780_000_000, "last_active": 1_780_000_060, **session}]
    return make_database(path, schema, sessions=sessions, messages=rows[::-1])


def test_messages_go_by_sequence_with_their_tools_and_unsigned_thinking(store, tmp_path):
    reply = [{"type": "thinking", "thinking": "Hm"}, tool_use("a")]
    contents = ['"你好"', reply, [tool_result("a", "found")], [], "not JSON", "42"]
    session = take(store, database(tmp_path / "index.db", OLDEST, contents))
    assert texts(session) == ["你好", "", "found", "", "not JSON", "42"]
    assert session.transcript()[1].parts[0].text == "Hm"
    assert session.info().updated_at.timestamp() == 1_780_000_060


@pytest.mark.parametrize(("start", "context"), [(0, ["a", "b", "c"]), (3, ["c"]), (99, [])])
def test_a_cleared_context_starts_where_the_source_says(store, tmp_path, start, context):
    path = database(tmp_path / "index.db", NEWEST, "abc", context_start_seq=start)
    turnkeep.import_sessions(store, path)
    assert (context_texts(store.read("s")), texts(store.read("s"))) == (context, ["a", "b", "c"])


def test_channel_pin_title_and_kind_are_kept(store, tmp_path):
    path = database(
        tmp_path / "index.db", NEWEST, "a", "scheduler_1", channel_type="web", pinned=1, title="Daily"
    )
    info = take(store, path).info()
    assert (info.channel, info.pinned, info.title, info.kind) == ("web", True, "Daily", "scheduled")


def test_two_agents_may_use_one_session_id(store, tmp_path):
    first = take(store, database(tmp_path / "a/index.db", OLDEST, "a"))
    second = take(store, database(tmp_path / "b/index.db", OLDEST, "b", created_at=1_780_000_001))
    assert (texts(first), texts(second)) == (["a"], ["b"])


def test_agents_that_share_one_database_keep_their_conversations_apart(store, tmp_path):
    take(store, database(tmp_path / "before/index.db", OLDEST, "a"))
    schema = OLDEST.replace("session_id TEXT PRIMARY KEY", "session_id TEXT").replace(
        "session_id TEXT", "agent_id TEXT, session_id TEXT"
    )
    keys = {"a": {"agent_id": "", "session_id": "s"}, "b": {"agent_id": "other", "session_id": "s"}}
    sessions = [{**key, "created_at": 1_780_000_000, "last_active": 1_780_000_060} for key in keys.values()]
    messages = [{**key, "seq": 0, "role": "user", "content": text} for text, key in keys.items()]
    path = make_database(tmp_path / "index.db", schema, sessions=sessions, messages=messages)
    turnkeep.import_sessions(store, path)
    assert sorted(texts(store.read(info.id)) for info in store.sessions()) == [["a"], ["b"]]
