import pytest

import turnkeep
from tests.support.turns import say, texts
from turnkeep.testing import Fault, inject


def start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


OPENING = [
    {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {"input_tokens": 3}}},
    start(0, type="thinking", thinking="", signature=""),
    delta(0, type="thinking_delta", thinking="private musing"),
    delta(0, type="signature_delta", signature="sig"),
    {"type": "content_block_stop", "index": 0},
    start(1, type="text", text=""),
    delta(1, type="text_delta", text="Hel"),
    delta(1, type="text_delta", text="lo"),
]
ENDING = [
    {"type": "content_block_stop", "index": 1},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]


@pytest.fixture
def session(session):
    session.add_user("hi")
    return session


def stream(session, events):
    with session.reply(session.history("anthropic", model="m")) as reply:
        for event in events:
            reply.feed(event)
    return reply


def test_a_whole_stream_becomes_one_message_and_leaves_no_deltas(store, session):
    reply = stream(session, OPENING + ENDING)
    assert (reply.message.text, reply.stop_reason, reply.usage.total_tokens) == ("Hello", "end_turn", 5)
    assert not reply.message.interrupted and not session.needs_reply
    assert store._db.query("SELECT count(*) FROM deltas") == [(0,)]


def test_a_stream_without_its_final_event_is_interrupted(session):
    message = stream(session, OPENING).message
    assert (message.text, message.interrupted, session.needs_reply) == ("Hello", True, True)


def test_an_exception_keeps_what_came(session):
    with pytest.raises(ConnectionError), session.reply(session.history("anthropic")) as reply:
        reply.write("so far")
        raise ConnectionError
    assert [(message.text, message.interrupted) for message in session.transcript()][1:] == [("so far", True)]


def test_a_request_that_gave_nothing_stores_no_message(session):
    assert stream(session, []).message is None
    assert texts(session) == ["hi"] and session.needs_reply


def test_the_continue_turn_is_kept_only_once_it_was_sent(session):
    stream(session, OPENING)
    history = session.history("anthropic")
    assert history.messages[-1]["role"] == "user"
    for _ in range(2):  # the first try fails before anything comes
        with session.reply(history):
            pass
    say(session, "rest")
    later = session.history("anthropic").messages
    assert later[: len(history.messages)] == history.messages
    assert later.count(history.messages[-1]) == 1
    assert texts(session) == ["hi", "Hello", "rest"]


def test_a_cut_off_call_is_never_offered(session):
    call = [
        start(2, type="tool_use", id="a", name="t", input={}),
        delta(2, type="input_json_delta", partial_json='{"a'),
    ]
    reply = stream(session, OPENING + call)
    assert (reply.tool_calls, session.open_calls) == ([], [])
    with pytest.raises(turnkeep.InvalidState, match="cut off"):
        session.run_tool(reply.message.tool_calls[0], print)


def test_a_reader_sees_each_delta_as_soon_as_it_is_acknowledged(open_store):
    session, other = open_store(delta_window=0).create("live"), open_store(read_only=True)
    session.add_user("hi")
    with session.reply(session.history("anthropic")) as reply:
        for text in ("a", "ab"):
            reply.write(text[-1])
            assert texts(other.read("live")) == ["hi", text]


def test_nothing_slips_in_before_a_reply_in_progress(session):
    with session.reply(session.history("anthropic")) as reply:
        for step in (
            lambda: session.add_user("x"),
            lambda: say(session, "x"),
            session.pop,
            session.clear_context,
        ):
            with pytest.raises(turnkeep.InvalidState, match="being recorded"):
                step()
        reply.write("answer")
    assert texts(session) == ["hi", "answer"]


def test_closing_in_mid_reply_keeps_it_as_interrupted(store, session):
    reply = session.reply(session.history("anthropic")).__enter__()
    reply.write("half")
    session.close()
    assert store.resume("s").recovery.interrupted_reply.text == "half"


def test_a_failed_delta_raises_and_is_saved_with_the_next(open_store):
    session = open_store(delta_window=0).create("live")
    session.add_user("hi")
    with session.reply(session.history("anthropic")) as reply:
        with inject(Fault("db.delta.commit", code="ENOSPC")), pytest.raises(turnkeep.StorageError):
            reply.write("a")
        reply.write("b")
        assert texts(open_store().read("live")) == ["hi", "ab"]


def test_a_reply_whose_last_write_failed_is_recovered_by_the_next_step(open_store):
    session = open_store(delta_window=0).create("live")
    session.add_user("hi")
    with inject(Fault("db.reply.commit", code="ENOSPC")), pytest.raises(turnkeep.StorageError):
        stream(session, OPENING + ENDING)
    session.add_user("next")
    assert texts(session) == ["hi", "Hello", "next"]


@pytest.mark.parametrize("ending", [ENDING, []], ids=["whole", "cut"])
def test_reasoning_can_be_kept_out_of_the_store(open_store, ending):
    session = open_store(keep_reasoning=False, delta_window=0).create("plain")
    session.add_user("hi")
    with session.reply(session.history("anthropic")) as reply:
        for event in OPENING + ending:
            reply.feed(event)
        assert "musing" not in repr(open_store().read("plain").transcript())
    assert [type(part) for part in open_store().read("plain").transcript()[-1].parts] == [turnkeep.Text]
