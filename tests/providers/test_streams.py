"""Folding streams: the deltas alone must carry the whole reply."""

import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.model_events import script
from tests.support.model_server import Call, Reply
from turnkeep import providers
from turnkeep.history.context import Context
from turnkeep.history.pairing import Pairing
from turnkeep.model.deltas import Draft
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message, Opaque, Text, Usage

FORMATS = providers.FORMATS
REPLY = Reply(
    "Let me read both files.",
    [Call("read", {"path": "naïve.txt", "lines": [1, 2]}), Call("list")],
    thinking="The answer is in the files.",
    cached_tokens=60,
)


def folded(format, events):
    folder, draft = providers.stream(format), Draft()
    for event in events:
        draft.apply(folder.feed(event))
    return draft.message()


def history_after(reply, format):
    messages, pairing = [Message("user", [Text("Go.")]), reply], Pairing()
    for number, message in enumerate(messages, 1):
        pairing.link(message, str(number))
    return providers.build_history(Context(messages), format)


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_gives_the_same_reply_as_the_whole_response(format):
    whole, events = script(format, REPLY)
    streamed = folded(format, events)
    for other in (folded(format, [whole]), providers.parse([whole], format)[0]):
        assert providers.items([streamed], format) == providers.items([other], format)
        assert (other.usage, other.stop_reason, other.interrupted) == (
            streamed.usage,
            streamed.stop_reason,
            False,
        )
    assert streamed.text == REPLY.text
    assert [(call.name, call.arguments, call.complete) for call in streamed.tool_calls] == [
        (call.name, call.arguments, True) for call in REPLY.calls
    ]
    assert streamed.usage == Usage(100, 20, 60)
    assert not streamed.interrupted


@pytest.mark.parametrize("source", FORMATS)
def test_a_stream_cut_at_any_event_renders_validly_everywhere(source):
    _, events = script(source, REPLY)
    for count in range(len(events)):
        reply = folded(source, events[:count])
        assert REPLY.text.startswith(reply.text)
        assert reply.interrupted or reply.stop_reason
        for call, meant in zip(reply.tool_calls, REPLY.calls, strict=False):
            assert not call.complete or call.arguments == meant.arguments
        for target in FORMATS:
            assert violations(history_after(reply, target).request, target) == []


@pytest.mark.parametrize("format", FORMATS)
def test_unknown_and_malformed_events_are_passed_over(format):
    _, events = script(format, REPLY)
    odd = [
        {},
        {"type": "novelty", "index": 0},
        {"type": ["x"]},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "novel_delta"}},
        {"type": "content_block_start", "index": "x"},
        {"type": "response.output_item.done", "output_index": 0, "item": 5},
        {"choices": 7, "candidates": [3]},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"novel": 1}}},
    ]
    assert folded(format, [one for event in events for one in (*odd, event)]) == folded(format, events)


@pytest.mark.parametrize("event", ["text", None, 5, [{"type": "ping"}]])
def test_feeding_something_that_is_no_event_is_refused(event):
    with pytest.raises(InvalidInput, match="stream event or a whole response"):
        providers.stream("anthropic").feed(event)


def anthropic_block(index, block, *deltas, **stop):
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def anthropic_end(reason):
    return [{"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}]


def test_a_server_tool_is_no_call_and_a_paused_reply_goes_back_as_it_is():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    citation = {"type": "web_search_result_location", "url": "u", "cited_text": "c"}
    events = [
        *anthropic_block(
            0,
            {"type": "text", "text": ""},
            {"type": "citations_delta", "citation": citation},
            {"type": "text_delta", "text": "So."},
        ),
        *anthropic_block(1, search, {"type": "input_json_delta", "partial_json": '{"query": "x"}'}),
        *anthropic_end("pause_turn"),
    ]
    reply = folded("anthropic", events)
    assert reply.paused and not reply.tool_calls and isinstance(reply.parts[1], Opaque)
    history = history_after(reply, "anthropic")
    text = {"type": "text", "text": "So.", "citations": [citation]}
    assert history.messages[-1]["content"] == [text, {**search, "input": {"query": "x"}}]
    assert history.repairs == []
    assert "web_search" in history_after(reply, "openai-chat").messages[1]["content"]


@pytest.mark.parametrize(
    ("raw", "stop", "reason"), [("", {}, "max_tokens"), ('{"a": 1}', {"incomplete": True}, "end_turn")]
)
def test_a_call_that_the_provider_cut_is_not_complete(raw, stop, reason):
    call = {"type": "tool_use", "id": "a", "name": "wipe", "input": {}}
    events = anthropic_block(0, call, {"type": "input_json_delta", "partial_json": raw}, **stop)
    assert not folded("anthropic", events + anthropic_end(reason)).tool_calls[0].complete


def test_chat_calls_that_share_an_index_stay_apart_and_keep_unknown_fields():
    calls = [
        {
            "id": id,
            "type": "function",
            "function": {"name": "f", "arguments": "{}"},
            "extra_content": {"s": id},
        }
        for id in "ab"
    ]
    events = [{"choices": [{"delta": {"tool_calls": [{"index": 0, **call}], "note": "x"}}]} for call in calls]
    reply = folded("openai-chat", [*events, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}])
    assert providers.items([reply], "openai-chat") == [
        {"role": "assistant", "content": None, "note": "xx", "tool_calls": calls}
    ]


def test_gemini_arguments_that_come_in_pieces_are_whole_only_at_the_end():
    pieces = [
        {"name": "go", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.stops[0].city", "stringValue": "Os"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.stops[0].city", "stringValue": "lo"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.days", "numberValue": 2}]},
    ]
    events = [{"candidates": [{"content": {"parts": [{"functionCall": piece}]}}]} for piece in pieces]
    assert not folded("gemini", events[:-1]).tool_calls[0].complete
    assert folded("gemini", events).tool_calls[0].arguments == {"stops": [{"city": "Oslo"}], "days": 2}


def test_a_failed_response_is_interrupted():
    _, events = script("openai-responses", Reply("Half"))
    reply = folded("openai-responses", [*events[:4], {"type": "response.failed", "response": {"output": []}}])
    assert (reply.text, reply.interrupted, reply.stop_reason) == ("Half", True, "failed")


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_that_lacks_its_opening_and_its_end_is_still_that_providers(format):
    with turnkeep.open(":memory:") as store, store.create() as session:
        session.add_user("Go.")
        with session.reply(session.history(format, model="model")) as reply:
            for event in script(format, REPLY)[1][1:-1]:
                reply.feed(event)
        assert reply.message.format == format
        assert violations(session.history(format, model="model").request, format) == []
