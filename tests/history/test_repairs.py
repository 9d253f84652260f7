"""What each repair sends, and that it is reported."""

import json

import pytest

import turnkeep
from tests.support.conversations import assistant, call, render, result, rules, user
from turnkeep import Message, Opaque, Reasoning, Text, ToolCall


def outline(history):
    """A Chat request as pairs of role and content."""
    return [(message["role"], message["content"]) for message in history.messages]


@pytest.mark.parametrize(
    ("status", "words"),
    [(status, "never started") for status in ("pending", "waiting", "skipped")]
    + [(status, "may have taken effect") for status in ("running", "unknown")],
)
def test_the_model_hears_whether_an_unanswered_call_may_have_run(status, words):
    history = render("anthropic", user("Go."), assistant(call(status=status)))
    (block,) = history.messages[-1]["content"]
    assert words in block["content"] and block["is_error"]
    assert [(repair.rule, repair.message_id) for repair in history.repairs] == [("unanswered_call", "2-x")]


def test_a_misplaced_result_moves_to_its_call():
    history = render(
        "openai-chat", user("Go."), assistant(call()), user("Wait."), assistant("Yes."), result()
    )
    assert outline(history)[2:] == [("tool", "done"), ("user", "Wait."), ("assistant", "Yes.")]
    assert rules(history) == ["misplaced_result"]


def test_a_late_result_is_a_note_and_the_stand_in_stays():
    history = render("openai-chat", user("Go."), assistant(call()), result(late=True))
    (_, stand_in), (role, note) = outline(history)[2:]
    assert "never started" in stand_in and role == "user" and note.endswith("done")
    assert sorted(rules(history)) == ["late_result", "unanswered_call"]


def test_of_two_results_the_first_is_kept():
    history = render("openai-chat", user("Go."), assistant(call()), result(), result(content="again"))
    assert outline(history)[2:] == [("tool", "done")]
    assert rules(history) == ["repeated_result"]


def test_results_go_before_the_text_of_their_message():
    mixed = user("Note.", *result().parts)
    history = render("anthropic", user("Go."), assistant(call()), mixed)
    assert [message["content"][0]["type"] for message in history.messages[2:]] == ["tool_result", "text"]
    assert rules(history) == ["misplaced_result"]


def test_gemini_gets_results_in_the_order_of_their_calls():
    history = render("gemini", user("Go."), assistant(call("a"), call("b")), result("b"), result("a"))
    assert [part["functionResponse"]["id"] for part in history.messages[2]["parts"]] == ["a", "b"]


def test_a_new_id_never_collides_with_one_that_a_provider_chose():
    def ids(*given):
        history = render("mistral", user("Go."), assistant(*map(call, given)))
        return [one["id"] for one in history.messages[1]["tool_calls"]]

    (made,) = ids("x:0")
    assert ids("x:0", made)[0] == made == ids(made, "x:0")[0]
    assert len({*ids("x:0", made, *["x:0"] * 500)}) == 502


@pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
def test_nan_in_arguments_becomes_a_string(format):
    history = render(
        format, user("Go."), assistant(ToolCall("a", "f", '{"n":NaN,"m":-Infinity}')), result("a")
    )
    reply = history.messages[1]
    sent = (
        reply["content"][0]["input"]
        if reply["content"]
        else json.loads(reply["tool_calls"][0]["function"]["arguments"])
    )
    assert (sent, rules(history)) == ({"n": "NaN", "m": "-Infinity"}, ["non_finite_number"])


def test_an_error_with_no_message_gets_one():
    history = render("anthropic", user("Go."), assistant(call()), result(content="", is_error=True))
    assert history.messages[2]["content"][0]["content"] and rules(history) == ["empty_result"]


def test_roles_are_put_in_order_with_fillers():
    late_system = Message("system", [Text("Be brief.")])
    history = render("bedrock", assistant("Hi."), assistant("Hello?"), user("Yes."), late_system)
    assert [message["role"] for message in history.messages] == ["user", "assistant"] * 3 + ["user"]
    assert sorted(rules(history)) == ["late_system"] + ["role_order"] * 3


@pytest.mark.parametrize(
    ("reply", "options", "continues"),
    [
        (assistant("Done."), {}, False),
        (assistant("Done."), {"model": "claude-sonnet-4-5"}, False),
        (assistant("Done."), {"model": "claude-opus-5-5"}, True),
        (assistant("Done."), {"quirks": {"assistant_last": False}}, True),
        (assistant("Done. "), {}, True),
        (assistant("Half", interrupted=True), {}, True),
    ],
)
def test_a_continue_turn_follows_a_reply_that_a_request_cannot_end_on(reply, options, continues):
    history = render("anthropic", user("Go."), reply, **options)
    assert history.messages[1]["content"][0]["text"] == reply.text
    assert (len(history.messages), rules(history)) == ((3, ["continue_turn"]) if continues else (2, []))


def test_removing_a_block_never_makes_two_signed_thoughts_adjacent():
    reply = assistant(Reasoning("One.", "s1"), "", Reasoning("Two.", "s2"), "So.", format="anthropic")
    blocks = render("anthropic", user("Go."), reply).messages[1]["content"]
    assert [block.get("signature") for block in blocks] == ["s1", None]


def test_a_server_tool_call_that_never_got_its_result_becomes_text():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tides"}}
    prompt = {"role": "user", "content": "Go."}
    history = turnkeep.convert(
        [prompt, {"role": "assistant", "content": [search]}, prompt], "anthropic", "anthropic"
    )
    assert "tides" in history.messages[1]["content"][0]["text"] and rules(history) == ["server_tool"]


def test_a_foreign_block_is_its_text_or_nothing():
    history = render("openai-chat", user(Opaque({}, "Shown."), Opaque({"hidden": 1})))
    assert outline(history) == [("user", "Shown.")] and rules(history) == ["foreign_block"] * 2


def test_check_names_the_index_of_each_fault():
    messages = [{"role": "user", "content": "Hi"}, {"role": "tool", "tool_call_id": "a", "content": "x"}]
    assert [(one.rule, one.message_id) for one in turnkeep.check(messages, "openai-chat")] == [
        ("orphan_result", "1")
    ]
