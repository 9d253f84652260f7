"""Ways in which other session stores have been left answering 400 for ever, one test each."""

import pytest

from tests.support.checker import violations
from tests.support.conversations import TOOLS, image, native_reply, native_results, rules
from tests.support.model_events import script
from tests.support.model_server import Call, Reply
from turnkeep import File, Message, Reasoning, Text, providers

THINKS = Reply("An answer.", thinking="A private thought.")
SIGNATURE = "c2lnbmVk"
SKIP = "skip_thought_signature_validator"


def answer(session, format, reply, events=None, **options):
    """Stream `reply`, or its first `events`, into the session."""
    number = len(session.transcript())
    with session.reply(session.history(format, **options)) as recording:
        for event in script(format, reply, options.get("model", ""), number)[1][:events]:
            recording.feed(event)
    return recording


def valid(session, format, **options):
    history = session.history(format, **options)
    assert violations(history.request, format) == []
    return history


def valid_everywhere(session):
    return [valid(session, format) for format in providers.FORMATS]


def thought(session, format="anthropic", **options):
    session.add_user("A question.")
    answer(session, format, THINKS, **options)
    session.add_user("Another.")


def test_reasoning_of_another_model_is_left_out_but_stays_stored(session):
    thought(session, model="claude-opus-4-1")
    other = valid(session, "anthropic", model="claude-sonnet-4-5")
    assert SIGNATURE not in str(other.messages) and rules(other) == ["foreign_reasoning"]
    assert SIGNATURE in str(valid(session, "anthropic", model="claude-opus-4-1-20250805").messages)
    for history in valid_everywhere(session)[1:]:
        assert THINKS.thinking not in str(history.messages)


def test_unsigned_reasoning_is_left_out(session):
    blocks = [{"type": "thinking", "thinking": "No proof."}, {"type": "text", "text": "Hi."}]
    session.append([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": blocks}], "anthropic")
    assert rules(valid(session, "anthropic")) == ["unsigned_reasoning"]


@pytest.mark.parametrize("format", ["anthropic", "bedrock"])
@pytest.mark.parametrize("change", [{"system": "Be terse."}, {"tools": TOOLS}])
def test_reasoning_bound_to_another_system_prompt_or_tools_is_left_out(session, format, change):
    before = {"model": "claude-opus-5-5", "system": "Be kind."}
    thought(session, format, **before)
    assert SIGNATURE in str(valid(session, format, **before).messages)
    changed = valid(session, format, **before | change)
    assert SIGNATURE not in str(changed.messages) and rules(changed) == ["stale_reasoning"]
    assert changed.divergence.where == next(iter(change))
    answer(session, format, Reply("More.", thinking="A newer thought."), **before | change)
    session.add_user("And?")
    later = valid(session, format, **before | change)
    assert "A newer thought." in str(later.messages) and later.divergence is None


def test_a_model_that_does_not_bind_reasoning_keeps_it_under_a_new_system_prompt(session):
    thought(session, model="claude-sonnet-4-5", system="Be kind.")
    assert SIGNATURE in str(
        valid(session, "anthropic", model="claude-sonnet-4-5", system="Be terse.").messages
    )


def test_encrypted_reasoning_of_another_account_is_left_out(session):
    thought(session, "openai-responses", scope="subscription")
    same = valid(session, "openai-responses", scope="subscription")
    assert SIGNATURE in str(same.messages)
    for history in (valid(session, "openai-responses", scope="api-key"), same.safer()):
        assert history.messages[1:2] == [{"role": "assistant", "content": THINKS.text}]


def test_a_reasoning_item_and_its_follower_are_kept_or_left_out_together(session):
    reasoning, message = native_reply("openai-responses", THINKS)
    reasoning["summary"] = []
    prompt = {"role": "user", "content": "Hi"}
    unresolvable = {"type": "reasoning", "id": "rs_3", "summary": []}
    items = [prompt, reasoning, message, prompt, {**reasoning, "id": "rs_2"}, prompt, unresolvable]
    session.append([*items, {**message, "id": "msg_3", "phase": "final_answer"}], "openai-responses")
    assert valid(session, "openai-responses").messages == [
        *items[:4],
        prompt,
        {"role": "assistant", "content": THINKS.text, "phase": "final_answer"},
    ]


def test_a_gemini_call_keeps_its_signature_and_only_the_current_turn_gets_a_stand_in(session):
    def signatures():
        contents = valid(session, "gemini").messages
        return [
            part.get("thoughtSignature")
            for one in contents
            for part in one["parts"]
            if "functionCall" in part
        ]

    two_calls = Reply(calls=[Call("read"), Call("read")])
    for prompt in ("An earlier turn.", "The current turn."):
        session.add_user(prompt)
        answer(session, "anthropic", two_calls)
    answer(session, "gemini", two_calls)
    assert signatures() == [None, None, SKIP, None, SIGNATURE, None]
    session.add_user("A new turn, which must not change what was sent.")
    assert signatures() == [None, None, SKIP, None, SIGNATURE, None]


@pytest.mark.parametrize("format", ["deepseek", "kimi"])
def test_reasoning_content_returns_with_tool_calls_after_a_resume(open_store, format):
    with open_store().create("s") as session:
        session.add_user("Go.")
        answer(session, "anthropic", Reply(calls=[Call("read")]))
        answer(session, format, Reply(calls=[Call("read")], thinking="I will read."))
    messages = valid(open_store().resume("s"), format).messages
    assert [one["reasoning_content"] for one in messages if "tool_calls" in one] == [" ", "I will read."]


def test_calls_left_by_an_interruption_are_answered_on_every_path(open_store):
    with open_store().create("s") as session:
        session.add_user("Go.")
        session.start_tool(
            answer(session, "anthropic", Reply(calls=[Call("read"), Call("read")])).tool_calls[0]
        )
    session = open_store().resume("s")
    for history in [*valid_everywhere(session), valid(open_store().read("s"), "anthropic", turns=1)]:
        text = str(history.messages)
        assert text.index("may have taken effect") < text.index("never started")
    session.compact("A summary.", keep_turns=1)
    assert rules(valid(session, "anthropic")) == ["unanswered_call"] * 2


def test_compacting_twice_leaves_no_result_without_its_call(session):
    for number in range(4):
        session.add_user(f"Turn {number}.")
        session.finish_tool(answer(session, "anthropic", Reply(calls=[Call("read")])).tool_calls[0], "read")
        if number >= 2:
            session.compact(f"Summary {number}.", keep_turns=2)
    assert valid(session, "anthropic").repairs == []
    assert "Turn 2." in str(valid_everywhere(session)[0].messages)


def test_calls_and_results_with_disjoint_ids_are_repaired_once_and_for_all(session):
    session.add_user("Go.")
    calls = native_reply("bedrock", Reply(calls=[Call("read", id="a"), Call("read", id="b")]))
    session.append(calls + native_results("bedrock", [("c", "one"), ("d", "two")]), "bedrock")
    history = valid(session, "bedrock", tools=TOOLS)
    assert rules(history).count("unanswered_call") == rules(history).count("orphan_result") == 2
    assert providers.check(history.messages, "bedrock", tools=TOOLS) == []


def test_an_output_saved_without_its_call_is_shown_as_text(session):
    session.add_user("Go.")
    session.append(native_results("openai-responses", [("approved", "sent the mail")]), "openai-responses")
    for history in valid_everywhere(session):
        assert "orphan_result" in rules(history) and "sent the mail" in str(history.messages)


def test_long_ids_with_a_pipe_get_distinct_legal_ones(session):
    ids = [f"call|{'x' * 77}{end}" for end in "ab"]
    session.add_user("Go.")
    for call in answer(session, "kimi", Reply(calls=[Call("read", id=id) for id in ids])).tool_calls:
        session.finish_tool(call, "read")
    for history in valid_everywhere(session):
        assert rules(history).count("illegal_id") == (0 if history.format in ("kimi", "gemini") else 2)


def test_only_the_later_use_of_a_repeated_id_is_renamed(session):
    for output in ("first", "second"):
        session.add_user("Go.")
        reply = answer(session, "openai-responses", Reply(calls=[Call("read", id="tool:0")]))
        session.finish_tool(reply.tool_calls[0], output)
    history = valid(session, "openai-responses")
    outputs = {item["output"]: item["call_id"] for item in history.messages if "output" in item}
    assert outputs["first"] == "tool:0" != outputs["second"]
    assert (rules(history), history.divergence) == (["repeated_id"], None)
    valid_everywhere(session)


def test_an_empty_text_block_from_a_stream_is_left_out(session):
    session.add_user("Go.")
    answer(session, "anthropic", Reply("Never sent."), events=3)
    session.add_user("Hello?")
    assert session.items("anthropic")[1]["content"][-1] == {"type": "text", "text": ""}
    for history in valid_everywhere(session):
        assert {"empty_text", "empty_message"} <= set(rules(history))


def test_one_large_image_among_many_is_shrunk_alone(session):
    session.add_user([File("image/png", image(2400, 10)), *[File("image/png", image())] * 19])
    assert valid(session, "anthropic").repairs == []
    answer(session, "anthropic", Reply("Seen."))
    session.add_user([File("image/png", image())])
    history = valid(session, "anthropic")
    assert rules(history) == ["image_converted"]
    assert (history.divergence.index, history.divergence.reason) == (0, "media_limit")


def test_cut_off_arguments_are_kept_never_run_and_sent_as_an_empty_object(session):
    session.add_user("Go.")
    reply = answer(session, "openai-chat", Reply(calls=[Call("read", {"path": "a long path"})]), events=4)
    assert reply.tool_calls == session.open_calls == []
    assert reply.message.tool_calls[0].raw_arguments == '{"path": "a long'
    _, call, result = valid(session, "openai-chat").messages
    assert call["tool_calls"][0]["function"]["arguments"] == "{}" and "not run" in result["content"]
    valid_everywhere(session)


def test_half_an_emoji_is_stored_exactly_and_replaced_on_the_way_out(session):
    session.add_user("cut \ud83d")
    session.append([Message("assistant", [Reasoning("\ud83d", "signed"), Text("Yes.")], format="anthropic")])
    assert session.transcript()[0].text == "cut \ud83d"
    for history in valid_everywhere(session):
        assert "cut \ufffd" in str(history.messages) and "signed" not in str(history.messages)
        assert "lone_surrogate" in rules(history)


def test_a_resumed_request_equals_the_live_one_down_to_string_or_block_list(open_store):
    prompts = [
        {"role": "user", "content": "Plain."},
        {"role": "user", "content": [{"text": "List.", "type": "text"}]},
    ]
    with open_store().create("s") as session:
        session.append(prompts, "anthropic")
        answer(session, "anthropic", Reply("So.", [Call("read", {"z": 1, "a": 2.0})], "Hmm."))
        live = repr([history.request for history in valid_everywhere(session)])
    resumed = valid_everywhere(open_store().resume("s"))
    assert repr([history.request for history in resumed]) == live
    assert repr(resumed[0].messages[:2]) == repr(prompts)


def test_stored_injected_context_keeps_the_prefix_and_a_rebuilt_one_is_named(open_store):
    with open_store().create("s") as session:
        session.append([Message("user", [Text("Today is Monday.")], synthetic=True, audience="model")])
        thought(session, system="It is Monday.")
    session = open_store().resume("s")
    assert valid(session, "anthropic", system="It is Monday.").divergence is None
    assert valid(session, "anthropic", system="It is Tuesday.").divergence.where == "system"
