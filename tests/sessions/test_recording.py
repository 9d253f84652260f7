import math
import threading

import pytest

import turnkeep
from tests.support.conversations import image, native_prompt
from tests.support.turns import ask_for_tools, say, texts, turn
from turnkeep import File, Message, Text

AWKWARD = ["nul \0 byte", "lone \ud83d", "split pair \ud83d\ude00", "a\u2028b", ""]


def test_a_resumed_request_equals_the_live_one(store, session):
    turn(session, "one")
    session.add_user("two")
    [call] = ask_for_tools(session, "look", where="here")
    session.run_tool(call, lambda where: {"found": where})
    live = {format: session.history(format, system="s").request for format in ("anthropic", "openai-chat")}
    session.close()
    resumed = store.resume("s")
    assert repr({format: resumed.history(format, system="s").request for format in live}) == repr(live)


def test_a_repeated_key_returns_the_first_message(store, session):
    first = session.add_user("one", key="k")
    assert session.add_user("other", key="k") == first
    session.close()
    resumed = store.resume("s")
    assert resumed.add_user("one", key="k").id == first.id
    assert texts(resumed) == ["one"]


def test_needs_reply_follows_the_conversation(session):
    assert not session.needs_reply
    session.add_user("go")
    assert session.needs_reply
    [call] = ask_for_tools(session, "t")
    assert session.needs_reply
    session.run_tool(call, lambda: "ok")
    assert session.needs_reply
    say(session, "done")
    assert not session.needs_reply


@pytest.mark.parametrize("text", AWKWARD, ids=ascii)
def test_awkward_text_comes_back_exactly(store, session, text):
    session.add_user(text, key=f"key {text}")
    [call] = ask_for_tools(session, "t", text=text)
    session.run_tool(call, lambda text: text)
    say(session, text)
    session.close()
    resumed = store.resume("s")
    prompt, calling, result, answer = resumed.transcript()
    assert (prompt.text, result.text, answer.text) == (text, text, text)
    assert calling.tool_calls[0].arguments == {"text": text}
    assert resumed.add_user("again", key=f"key {text}").id == prompt.id


def test_big_integers_nan_and_key_order_survive(store, session):
    value = {"z": 10**40, "a": -(10**30), "\ud800": [math.inf], "m": 2**64}
    given = [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": value}]},
        {"role": "assistant", "content": [{"type": "future", "value": value}]},
    ]
    session.append(given, format="anthropic")
    session.close()
    assert repr(store.read("s").items("anthropic")) == repr(given)


def test_a_100_mb_output_comes_back_exactly(store, session):
    output = "0123456789abcdé\0" * 6_250_000
    session.add_user("go")
    [call] = ask_for_tools(session, "t")
    session.run_tool(call, lambda: output)
    session.close()
    assert store.read("s").transcript()[-1].parts[0].output == output


def test_an_attachment_is_stored_once_a_namespace(store, session):
    image = File("image/png", bytes(range(256)) * 100, name="a.png")
    session.add_user(["look", image])
    store.create("other").add_user([Text("again"), image])
    assert store.read("other").transcript()[0].parts[1] == image
    assert store._db.query("SELECT count(*) FROM blobs") == [(1,)]


def test_a_batch_with_one_bad_message_stores_nothing(session):
    with pytest.raises(turnkeep.InvalidInput, match="1"):
        session.append([{"role": "user", "content": "fine"}, {"role": "wizard"}], format="anthropic")
    with pytest.raises(turnkeep.InvalidInput, match="message 1"):
        session.append([Message("user", [Text("fine")]), Message("user", [Text(7)])])
    assert session.transcript() == []


def test_input_past_a_limit_is_refused(store, session):
    nested = {}
    for _ in range(5000):
        nested = {"a": nested}
    block = {"type": "tool_use", "id": "a", "name": "t", "input": nested}
    attempts = [
        lambda: session.append([{"role": "assistant", "content": [block]}], format="anthropic"),
        lambda: session.add_user("x" * (257 * 2**20)),
        lambda: session.add_user("x", key="k" * 513),
        lambda: store.create("i" * 513),
    ]
    for attempt in attempts:
        with pytest.raises(turnkeep.LimitExceeded):
            attempt()
    assert session.transcript() == []


def test_changing_what_was_given_or_returned_changes_nothing_stored(session):
    session.add_user("go")
    [call] = ask_for_tools(session, "t", items=[1])
    before = repr(session.history("anthropic").messages[:2])
    session.run_tool(call, lambda items: items.append(2))
    session.history("anthropic").messages[1]["content"][0]["input"]["items"].append(3)
    assert repr(session.history("anthropic").messages[:2]) == before


def test_audience_decides_who_sees_a_message(session):
    session.append(
        [
            Message("user", [Text("both")]),
            Message("user", [Text("model")], synthetic=True, audience="model"),
            Message("assistant", [Text("person")], audience="display"),
        ]
    )
    assert texts(session) == ["both", "person"]
    assert "model" in repr(session.history("anthropic").messages)
    assert "person" not in repr(session.history("anthropic").messages)


def test_long_sessions_are_sealed_as_they_are_written(store, session):
    for number in range(600):
        session.add_user(f"message {number}")
    assert store._db.query("SELECT count(*), sum(size) FROM entries") == [(2 + 600 - 512, 600)]
    session.close()
    assert store._db.query("SELECT count(*) FROM entries") == [(3,)]
    assert texts(store.read("s")) == [f"message {number}" for number in range(600)]


def test_a_transcript_can_be_read_a_page_at_a_time(session):
    messages = session.append([Message("user", [Text(str(number))]) for number in range(700)])
    assert session.transcript(limit=3) == messages[-3:]
    assert session.transcript(limit=300, before=messages[400].id) == messages[100:400]
    assert session.transcript(limit=2, after=messages[255].id) == messages[256:258]


def test_a_reader_follows_a_live_writer(open_store, session):
    session.add_user("one")
    reader = open_store(read_only=True).read("s")
    assert len(reader.history("anthropic").messages) == 1
    [call] = ask_for_tools(session, "t")
    session.start_tool(call)
    assert [call.status for call in reader.open_calls] == ["running"]
    session.finish_tool(call, "ok")
    assert reader.history("anthropic").request == session.history("anthropic").request


def test_threads_share_a_store_and_a_session(store, session):
    def work(name):
        with store.create(name) as own:
            for number in range(20):
                own.add_user(str(number))
                session.add_user(f"{name} {number}")

    threads = [threading.Thread(target=work, args=(f"t{index}",)) for index in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(texts(store.read("s")))) == 120
    assert all(len(store.read(f"t{index}").transcript()) == 20 for index in range(6))


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "openai-responses", "gemini", "bedrock"])
def test_a_prompt_may_be_any_providers_blocks_with_plain_text_among_them(session, format):
    given = native_prompt(format, "Look.", image())
    blocks = given.get("parts") or given["content"]
    for content in (blocks, ["Look.", blocks[1]]):
        text, file = session.add_user(content).parts
        assert (text.text, file.media_type, file.data) == ("Look.", "image/png", image())
    assert session.items(format) == [given, given]


def test_a_newcomers_slips_are_refused_with_the_way_out(session):
    with pytest.raises(turnkeep.InvalidInput, match="not base64"):
        session.add_user(["Look.", turnkeep.File("image/png", "aGk=")])
    with pytest.raises(turnkeep.InvalidInput, match=r"message\.id"):
        session.rewind(session.add_user("Hi."))
    assert len(session.transcript()) == 1


def test_a_message_that_its_own_format_could_not_render_is_refused(session):
    with pytest.raises(turnkeep.InvalidInput, match="leave `format` and `wire` out"):
        session.append([turnkeep.Message("user", [turnkeep.Text("a", wire=7)], format="anthropic")])
    assert session.transcript() == []
