"""How a reply ends decides whether its calls run, and whether the loop asks again."""

import pytest

import turnkeep
from tests.support.answering import (
    CLAUDE,
    answer,
    candidate,
    chunk,
    claude,
    claude_events,
    completion,
    converse,
    response,
    rules,
    runnable,
    use,
)
from tests.support.checker import violations
from tests.support.judges import judge
from turnkeep import Usage

CHAT_CALL = {"id": "a", "type": "function", "function": {"name": "delete", "arguments": "{}"}}
ITEM = {"type": "function_call", "call_id": "a", "name": "delete", "arguments": "{}"}
WITH_A_CALL = {
    "anthropic": lambda stop: list(claude_events([use("a")], stop)),
    "openai-chat": lambda stop: [chunk(tool_calls=[{"index": 0, **CHAT_CALL}]), chunk(stop)],
    "mistral": lambda stop: [completion(stop, tool_calls=[CHAT_CALL])],
    "openai-responses": lambda stop: [
        response(ITEM, status="incomplete", incomplete_details={"reason": stop})
    ],
    "gemini": lambda stop: [candidate({"functionCall": {"name": "delete"}}, finish=stop)],
    "bedrock": lambda stop: [
        converse({"toolUse": {"toolUseId": "a", "name": "delete", "input": {}}}, stop=stop)
    ],
}


@pytest.fixture
def asked(session):
    session.add_user("Go.")
    return session


@pytest.fixture
def quick():
    with turnkeep.open(":memory:") as store, store.create() as session:
        session.add_user("Go.")
        yield session


@pytest.mark.parametrize(
    ("format", "stop", "asks_again"),
    [
        ("anthropic", "refusal", False),
        ("anthropic", "schema_enforcement_failed", False),
        ("anthropic", "a_word_of_next_year", False),
        ("anthropic", "max_tokens", True),
        ("openai-chat", "content_filter", False),
        ("openai-chat", "length", True),
        ("mistral", "model_length", True),
        ("openai-responses", "content_filter", False),
        ("openai-responses", "max_output_tokens", True),
        ("gemini", "UNEXPECTED_TOOL_CALL", False),
        ("gemini", "MALFORMED_FUNCTION_CALL", True),
        ("bedrock", "guardrail_intervened", False),
        ("bedrock", "malformed_tool_use", True),
    ],
)
def test_the_calls_of_a_halted_reply_never_run(store, asked, format, stop, asks_again):
    reply = answer(asked, format, *WITH_A_CALL[format](stop))
    (call,) = reply.message.tool_calls
    assert (reply.stop_reason, reply.tool_calls) == (stop, [])
    asked.close()
    with store.resume(asked.id) as session:
        assert (session.open_calls, session.next_call(), session.needs_reply) == ([], None, asks_again)
        with pytest.raises(turnkeep.InvalidState):
            session.run_tool(call, pytest.fail)
        assert violations(session.history(format).request, format) == []


@pytest.mark.parametrize("stop", ["stop", "eos", "tool_calls"])
def test_a_compatible_hosts_own_word_for_an_end_lets_calls_run(quick, stop):
    assert runnable(answer(quick, "openai-chat", *WITH_A_CALL["openai-chat"](stop))) == [("delete", {})]


@pytest.mark.parametrize("streamed", [False, True])
def test_what_a_model_did_before_it_declined_neither_runs_nor_goes_back(asked, streamed):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    text, hop = {"type": "text", "text": "Sure"}, {"type": "fallback", "from": {}, "to": {}}
    content = [thinking, text, use("a"), search, hop, thinking, use("b")]
    events = claude_events(content, "tool_use") if streamed else [claude(content, "tool_use")]
    assert [call.id for call in answer(asked, "anthropic", *events, model=CLAUDE).tool_calls] == ["b"]
    history = asked.history("anthropic", model=CLAUDE)
    assert history.messages[1]["content"] == [text, hop, thinking, use("b")]
    assert asked.items("anthropic")[1]["content"] == content


def test_a_stream_that_a_proxy_begins_again_keeps_no_call_of_the_first_try(quick):
    first = list(claude_events([{"type": "text", "text": "One"}, use("a")], "tool_use"))[:-2]
    second = list(claude_events([{"type": "text", "text": "Two"}], "end_turn"))
    second[0]["message"]["id"] = "msg_2"
    reply = answer(quick, "anthropic", *first, *second)
    assert (reply.text, reply.message.tool_calls) == ("Two", [])


def test_gemini_is_asked_for_the_rest_of_a_reply_with_its_token(store, asked):
    first = asked.history("gemini", system="Be brief.").request
    for text, token in (("One, ", "dG9rZW4x"), ("two, ", "dG9rZW4y")):
        part = candidate({"text": text}, finish="CONTINUATION", continuationToken=token)
        answer(asked, "gemini", part, system="Be brief.")
    asked.close()
    with store.resume(asked.id) as session:
        history = session.history("gemini", system="Be brief.")
        assert session.needs_reply
        assert history.request == {**first, "config": {**first["config"], "continuation_token": "dG9rZW4y"}}
        assert history.divergence is None
        judge(history.request, "gemini")
        assert rules(session.history("anthropic")) == ["continue_turn"]
        answer(session, "gemini", candidate({"text": "three."}), system="Be brief.")
        assert not session.needs_reply
        session.add_user("Thanks.")
        history = session.history("gemini", system="Be brief.")
        assert "".join(part["text"] for part in history.messages[1]["parts"]) == "One, two, three."
        assert (len(history.messages), history.repairs, history.request["config"]) == (3, [], first["config"])


USAGE = {"prompt_tokens": 9, "completion_tokens": 4}


@pytest.mark.parametrize(
    ("events", "is_finished"),
    [
        ([chunk(content="Hi"), {"choices": [], "usage": USAGE}], True),
        ([chunk(content="H"), {**chunk(content="i"), "usage": USAGE}], True),
        ([chunk(content="Hi"), {**chunk(), "x_groq": {"usage": USAGE}}], True),
        ([chunk(audio={"transcript": "Hi"}), chunk(audio={"expires_at": 1})], True),
        ([{**chunk(content="H"), "usage": USAGE}, {**chunk(content="i"), "usage": USAGE}], False),
        ([{"choices": [], "usage": USAGE}, chunk(content="Hi")], False),
        ([chunk(content="Hi"), {"error": {"message": "Overloaded"}, "usage": USAGE}], False),
        ([chunk(content="Hi")], False),
    ],
)
def test_a_chat_stream_with_no_finish_reason_is_finished_only_if_it_shows_its_end(quick, events, is_finished):
    assert answer(quick, "openai-chat", *events).text == "Hi"
    assert quick.needs_reply != is_finished


@pytest.mark.parametrize(
    ("format", "event", "code", "cause"),
    [
        ("openai-chat", {"message": {"content": "Hi"}, "done": True}, "unknown_stream", "Ollama"),
        ("anthropic", chunk("stop", content="Hi"), "unknown_stream", "'openai-chat'"),
        ("gemini", claude([]), "unknown_stream", "'anthropic'"),
        ("openai-responses", candidate({"text": "Hi"}), "unknown_stream", "'gemini'"),
        ("bedrock", {"text": "Hi"}, "unknown_stream", "write"),
        ("openai-chat", {"error": {"message": "No credit"}}, "provider_error", "No credit"),
        ("anthropic", {"type": "error", "error": {"message": "Overloaded"}}, "provider_error", "Overloaded"),
        ("bedrock", {"throttlingException": {"message": "Slow down"}}, "provider_error", "Slow down"),
    ],
)
def test_a_reply_of_which_nothing_is_understood_is_an_error_that_names_the_cause(
    quick, format, event, code, cause
):
    with pytest.raises(turnkeep.InvalidInput, match=cause) as raised:
        answer(quick, format, event)
    assert raised.value.code == code
    assert (len(quick.transcript()), quick.needs_reply) == (1, True)


def test_an_unknown_event_beside_known_ones_is_passed_over(quick):
    assert answer(quick, "openai-chat", {"news": 1}, chunk("stop", content="Hi")).text == "Hi"


@pytest.mark.parametrize(
    ("format", "event", "cause"),
    [
        ("openai-chat", chunk(content="Hi"), "no stop reason"),
        ("openai-responses", response(status="failed", error={"message": "No credit"}), "No credit"),
    ],
)
def test_a_host_that_never_finishes_does_not_keep_the_loop_going(quick, format, event, cause):
    for _ in range(9):
        answer(quick, format, event)
    with pytest.raises(turnkeep.InvalidState, match=cause) as raised:
        answer(quick, format, event)
    assert raised.value.code == "reply_unfinished"
    quick.add_user("Again.")
    answer(quick, format, event)


STEP = {"type": "compaction", "input_tokens": 100, "output_tokens": 7, "cache_read_input_tokens": 1000}
WRITES = {"cache_creation_input_tokens": 50, "cache_creation": {"ephemeral_1h_input_tokens": 30}}
DETAILS = [{"ttl": "1h", "inputTokens": 30}, {"ttl": "5m", "inputTokens": 20}]


@pytest.mark.parametrize(
    ("format", "event", "expected"),
    [
        (
            "anthropic",
            claude([], usage={"input_tokens": 1, "output_tokens": 2, **WRITES, "iterations": [STEP]}),
            Usage(1151, 9, 1000, 50, 0, 30),
        ),
        ("anthropic", claude([], usage={"input_tokens": 1, "speed": "fast"}), Usage(1, service_tier="fast")),
        (
            "bedrock",
            converse(
                usage={"cacheWriteInputTokens": 50, "cacheDetails": DETAILS}, serviceTier={"type": "flex"}
            ),
            Usage(50, 0, 0, 50, 0, 30, "flex"),
        ),
        ("openai-chat", {**completion(), "usage": {**USAGE, "total_tokens": 113}}, Usage(9, 104, 0, 0, 100)),
        ("mistral", {**completion(), "usage": {**USAGE, "num_cached_tokens": 8}}, Usage(9, 4, 8)),
        ("openai-chat", {**completion(), "usage": USAGE, "service_tier": "default"}, Usage(9, 4)),
        (
            "gemini",
            {**candidate(), "usageMetadata": {"promptTokenCount": 9, "trafficType": "ON_DEMAND_FLEX"}},
            Usage(9, service_tier="flex"),
        ),
    ],
)
def test_usage_counts_all_that_is_billed(quick, format, event, expected):
    assert answer(quick, format, event).message.usage == expected
