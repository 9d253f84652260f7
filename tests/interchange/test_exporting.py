import base64
import json
import math
import stat

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import turnkeep
from tests.support.children import run_cli
from tests.support.transcripts import PNG, take, tool_use, whole_log, write
from tests.support.turns import ask_for_tools, context_texts, texts, turn
from turnkeep.interchange.lossless_values import from_document, to_document
from turnkeep.providers import FORMATS


def exported(store, id, tmp_path, format="json"):
    return write(tmp_path / f"export.{format}", turnkeep.export_session(store, id, format).encode())


@pytest.fixture
def rich(session):
    """A session with an image, a tool call, a rewind, a compaction and awkward text."""
    turn(
        session, [turnkeep.Text("one \0\u2028\ud800"), turnkeep.File("image/png", base64.b64decode(PNG))], "1"
    )
    session.rewind(turn(session, "abandoned").id)
    session.add_user("two", key="k")
    [call] = ask_for_tools(session, "read", n=10**30)
    session.finish_tool(call, "```\n" + "x" * 70_000)
    session.compact("So far", keep_turns=1)
    turn(session, "three", "3")
    return session


def test_an_import_of_the_json_export_is_an_equal_session(store, rich, tmp_path):
    rich.update(title="Title", pinned=True, channel="web", metadata={"a": [1]}, folders=["/a", "/b"])
    with store.create("child", parent="s") as child:
        turn(child, "task")
    other = store.namespace("other")
    copy = take(other, exported(store, "s", tmp_path))
    assert whole_log(other, "s") == whole_log(store, "s")
    assert (copy.transcript(), copy.branches()) == (rich.transcript(), rich.branches())
    assert all(copy.history(format).request == rich.history(format).request for format in FORMATS)
    assert turnkeep.export_session(other, "s") == turnkeep.export_session(store, "s")
    assert (copy.info().metadata, texts(other.read("child"))) == ({"a": [1]}, ["task", "answer to task"])
    with other.resume("s") as resumed:
        assert resumed.add_user("again", key="k").text == "two"


def test_a_fork_is_exported_with_what_it_inherited(store, rich, tmp_path):
    with rich.fork() as fork:
        turn(fork, "four")
        assert (
            take(store.namespace("other"), exported(store, fork.id, tmp_path)).transcript()
            == fork.transcript()
        )


def test_a_later_export_extends_the_copy_and_never_overwrites_it(store, session, tmp_path):
    other = store.namespace("other")
    turn(session, "one", "1")
    take(other, exported(store, "s", tmp_path))
    assert turnkeep.import_sessions(store, tmp_path / "export.json").unchanged == ["s"]
    turn(session, "two", "2")
    assert texts(take(other, exported(store, "s", tmp_path))) == ["one", "1", "two", "2"]
    with other.resume("s") as copy:
        copy.add_user("mine")
    turn(session, "three", "3")
    diverged = take(other, exported(store, "s", tmp_path))
    assert (texts(other.read("s"))[-1], texts(diverged)[-1]) == ("mine", "3")


def test_open_calls_come_back_unknown_and_a_reply_in_progress_is_kept(open_store, tmp_path):
    store = open_store(delta_window=0)
    session = store.create("s")
    session.add_user("one")
    ask_for_tools(session, "skipped")
    session.add_user("two")
    _, running = ask_for_tools(session, "pending", "running")
    session.start_tool(running)
    copy = take(store.namespace("a"), exported(store, "s", tmp_path))
    assert [call.status for m in copy.transcript() for call in m.tool_calls] == [
        "skipped",
        "unknown",
        "unknown",
    ]
    session.finish_tool(running, "done")
    with session.reply(session.history("anthropic")) as reply:
        reply.write("Half")
        with turnkeep.open(":memory:") as other:
            last = take(other, exported(store, "s", tmp_path)).transcript()[-1]
    assert (last.text, last.interrupted) == ("Half", True)


def reply_of(part):
    return {"$": "Message", "id": "2-a", "role": "assistant", "format": "anthropic", "parts": [part]}


@pytest.mark.parametrize(
    "entry",
    [
        {"$": "Jump", "to": 99},
        {"$": "Novel"},
        7,
        reply_of(7),
        reply_of({"$": "ToolCall", "id": "a", "name": "b", "raw_arguments": "{"}),
        reply_of({"$": "Text", "text": "a", "wire": 7}),
    ],
)
def test_a_bad_entry_in_an_export_costs_only_itself(store, session, tmp_path, entry):
    for text in ("one", "two", "three"):
        session.add_user(text)
    document = json.loads(turnkeep.export_session(store, "s"))
    document["entries"][1] = entry
    copy = take(store.namespace("other"), write(tmp_path / "e.json", document), damaged=True)
    assert texts(copy) == ["one", "three"]


AWKWARD_TEXT = st.text(st.sampled_from("$a\0\u2028\ud83d\ude00😀"), max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | AWKWARD_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD_TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_any_value_survives_as_strict_json(value):
    text = json.dumps(to_document([value, math.nan]), allow_nan=False, ensure_ascii=False).encode()
    assert repr(from_document(json.loads(text))) == repr([value, math.nan])


@pytest.mark.parametrize("format", ["atif", "zed"])
def test_another_tool_is_given_the_same_transcript_and_context(store, rich, tmp_path, format):
    copy = take(store.namespace("other"), exported(store, "s", tmp_path, format))
    assert texts(copy) == [text.replace("\ud800", "\ufffd") for text in texts(rich)]
    assert context_texts(copy) == context_texts(rich)
    assert copy.transcript()[0].parts[1].data == base64.b64decode(PNG)


def test_zed_gets_a_result_for_each_call_and_nothing_that_older_builds_refuse(store, session):
    for _ in range(2):
        session.append(
            [{"role": "user", "content": "go"}, {"role": "assistant", "content": [tool_use("same")]}],
            format="anthropic",
        )
    session.add_user("stop")
    session.compact("So far")
    text = turnkeep.export_session(store, "s", "zed-older")
    thread = json.loads(zstandard.decompress(base64.b64decode(text, validate=True)))
    assert list(thread) == ["title", "messages", "updated_at", "model", "version"]
    assert [next(iter(message)) for message in thread["messages"]] == [
        "User",
        "Agent",
        "User",
        "Agent",
        "User",
        "User",
    ]
    agents = [message["Agent"] for message in thread["messages"][1:4:2]]
    ids = [agent["content"][0]["ToolUse"]["id"] for agent in agents]
    assert len(set(ids)) == 2 and [list(agent["tool_results"]) for agent in agents] == [[id] for id in ids]


def test_markdown_keeps_fences_apart(store, rich):
    turn(rich, "four", "```python\ncut off")
    text = turnkeep.export_session(store, "s", "markdown")
    assert "**Result** `read`\n\n````text\n```\nxxx" in text and text.endswith("cut off\n```\n")
    assert "## Context compacted\n\nSo far" in text and "abandoned" not in text


@pytest.mark.parametrize("format", FORMATS)
def test_an_image_survives_every_providers_json(store, session, tmp_path, format):
    image = turnkeep.File("image/png", base64.b64decode(PNG))
    session.add_user([turnkeep.Text("look"), image])
    text = turnkeep.export_session(store, session.id, format)
    [prompt] = take(store, write(tmp_path / "out.json", text.encode())).transcript()
    files = [part.data for part in prompt.parts if isinstance(part, turnkeep.File)]
    assert files == ([] if format == "deepseek" else [image.data])


def test_an_unknown_format_names_the_known_ones(store, session):
    with pytest.raises(turnkeep.InvalidInput, match="json, markdown, html"):
        turnkeep.export_session(store, "s", "pdf")


def test_the_command_writes_to_stdout_or_a_private_file_and_never_over_the_store(tmp_path):
    database = tmp_path / "store.db"
    with turnkeep.open(database) as store, store.create("abc") as session:
        turn(session, "<script>alert(1)</script>")
    assert json.loads(run_cli("--db", database, "export", "a").stdout)["session"]["id"] == "abc"
    assert run_cli("--db", database, "export", "a", "-o", tmp_path / "page.html").returncode == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>alert" not in page
    assert stat.S_IMODE((tmp_path / "page.html").stat().st_mode) == 0o600
    refused = run_cli("--db", database, "export", "a", "-o", database)
    assert (refused.returncode, "belongs to the store" in refused.stderr) == (1, True)


def test_decisions_and_a_stop_come_back(store, session, tmp_path):
    session.add_user("go")
    session.hold_tool(call := ask_for_tools(session, "refund")[0])
    store.control("s").deny(call.key, "no", by="the desk")
    with pytest.raises(turnkeep.Stopped), session.reply(session.history("anthropic")) as reply:
        reply.write("Half")
        store.control("s").stop(by="the user")
    copy = take(store.namespace("a"), exported(store, "s", tmp_path))
    assert copy.transcript() == session.transcript() and copy.transcript()[-1].stopped
    assert (copy.status, copy.ending) == ("stopped", session.ending)
