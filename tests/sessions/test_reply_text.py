import pytest

import turnkeep
from tests.support import model_events
from tests.support.model_server import Call, Reply
from turnkeep import Reasoning, Text


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "openai-responses", "gemini", "bedrock"])
def test_feed_returns_each_piece_of_text_once(session, format):
    scripted = Reply("A text that takes several deltas.", [Call("look", {"at": "it"})], thinking="Hm.")
    whole, events = model_events.script(format, scripted)
    for fed in (events, [whole]):
        session.add_user("go")
        with session.reply(session.history(format)) as reply:
            pieces = [text for event in fed if (text := reply.feed(event))]
        assert "".join(pieces) == scripted.text
        assert len(pieces) == (5 if fed is events else 1)


def test_a_reply_that_another_program_asked_for_needs_no_history(session):
    session.add_user("go")
    with session.reply() as reply:
        reply.write("Let me ", reasoning=True)
        reply.write("see.", reasoning=True)
        reply.write("Done.")
        with pytest.raises(turnkeep.InvalidState, match="needs a format"):
            reply.feed({})
    assert session.transcript()[-1].parts == [Reasoning("Let me see."), Text("Done.")]
    assert not session.needs_reply
