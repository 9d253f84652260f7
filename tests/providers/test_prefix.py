"""Each request extends the last one sent, or says where and why it does not."""

import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.conversations import TOOLS, assistant, call, native_reply, render, result, rules, user
from tests.support.model_events import script
from tests.support.model_server import Call, Reply
from tests.support.turns import ask_for_tools, say, turn
from turnkeep import Divergence, InvalidState, Reasoning, providers
from turnkeep.storage.log.reading import Log


def record(session, history, reply):
    with session.reply(history) as recording:
        for event in script(history.format, reply, number=len(session.transcript()))[1]:
            recording.feed(event)
    return recording


@pytest.mark.parametrize("format", providers.FORMATS)
def test_requests_extend_each_other_through_every_kind_of_mishap(open_store, format):
    store, sent = open_store(), []

    def request(session):
        history = session.history(format, tools=TOOLS)
        assert violations(history.request, format) == []
        assert history.messages[: len(sent)] == sent and history.divergence is None
        sent[:] = history.messages
        return history

    with store.create("s") as session:
        session.add_user("Go.")
        calls = record(session, request(session), Reply("So.", [Call("read")] * 3, "Hmm.")).tool_calls
        session.finish_tool(calls[1], "in time")
        session.start_tool(calls[0])
    with store.resume("s") as session:
        with pytest.raises(ConnectionError), session.reply(request(session)) as reply:
            reply.write("Half an ")
            raise ConnectionError
        with pytest.raises(ConnectionError), session.reply(request(session)):
            raise ConnectionError
        session.finish_tool(calls[0], "too late")
        session.finish_tool(calls[2], "late, and never started")
    with store.resume("s") as session:
        record(session, request(session), Reply("Done.", thinking="Well."))
        session.add_user("One.")
        session.add_user("Two.")
        assert "too late" in str(request(session).messages)


@pytest.mark.parametrize(
    ("act", "options", "expected"),
    [
        (
            lambda session, prompts: session.compact("Summary.", keep_turns=1),
            {},
            ("messages", "compaction", 0),
        ),
        (lambda session, prompts: session.clear_context(), {}, ("messages", "clear", 0)),
        (lambda session, prompts: session.rewind(prompts[1].id), {}, ("messages", "rewind", 2)),
        (lambda session, prompts: session.evict(prompts[1].id), {}, ("messages", "eviction", 2)),
        (None, {"turns": 2}, ("messages", "window", 0)),
        (None, {"system": "New."}, ("system", "system", None)),
        (None, {"tools": TOOLS}, ("tools", "tools", None)),
        (None, {"model": "other"}, ("model", "model", None)),
    ],
)
def test_a_history_names_the_first_difference_and_its_cause(session, act, options, expected):
    prompts = [turn(session, text) for text in ("One.", "Two.", "Three.")]
    if act:
        act(session, prompts)
    session.add_user("Next.")
    assert session.history("anthropic", **options).divergence == Divergence(*expected)


def test_marking_a_request_for_caching_changes_neither_the_next_one_nor_its_reasoning(session):
    session.add_user("Go.")
    history = session.history("anthropic", model="claude-opus-5-5", tools=TOOLS)
    for block in (history.messages[-1]["content"][-1], history.request["tools"][-1]):
        block["cache_control"] = {"type": "ephemeral"}
    record(session, history, Reply("So.", thinking="Hmm."))
    session.add_user("And?")
    later = session.history("anthropic", model="claude-opus-5-5", tools=TOOLS)
    assert (later.repairs, later.divergence) == ([], None)
    assert "cache_control" not in str(later.request)


def test_restoring_an_evicted_part_brings_back_the_reasoning_that_followed_it(session):
    prompt = session.add_user(["Keep this.", "Hide this."])
    record(session, session.history("anthropic"), Reply("So.", thinking="Hmm."))
    whole = session.history("anthropic").messages
    session.evict(prompt.id, 1)
    text = str(session.history("anthropic").messages)
    assert "Keep this." in text and "Hide this." not in text and "Hmm." not in text
    session.unevict(prompt.id, 1)
    assert session.history("anthropic").messages == whole


@pytest.mark.parametrize("format", providers.FORMATS)
def test_a_store_that_keeps_no_reasoning_still_renders_validly(open_store, format):
    session = open_store(keep_reasoning=False).create("s")
    session.add_user("Go.")
    record(session, session.history(format), Reply("So.", [Call("read")], "A private thought."))
    request = session.history(format).request
    assert violations(request, format) == []
    for trace in ("private", "c2ln", "fc_", "msg_"):
        assert trace not in str([request, session.transcript(), session.items(format)])


def test_each_safer_step_is_plainer_until_none_is_left(session):
    session.add_user(["Look.", turnkeep.File("application/pdf", b"%PDF-1.4")])
    record(session, session.history("anthropic"), Reply("So.", [Call("read")], "Hmm."))
    history, kinds = session.history("anthropic"), []
    with pytest.raises(InvalidState) as refusal:
        while True:
            kinds.append({block["type"] for message in history.messages for block in message["content"]})
            history = history.safer()
    tools = {"text", "tool_use", "tool_result"}
    assert kinds == [{*tools, "document", "thinking"}, {*tools, "document"}, tools, {"text"}]
    assert refusal.value.code == "no_safer_history"
    assert "never started" in str(history.messages)


def test_thinking_is_not_allowed_inside_a_tool_loop_that_began_without_it():
    thinks = assistant(Reasoning("Hmm.", "signed"), call(), format="anthropic")
    assert render("anthropic", user("Go."), thinks, result()).thinking_allowed
    assert not render("anthropic", user("Go."), assistant(call()), result()).thinking_allowed
    assert render("anthropic", user("Go."), assistant(call()), result(), user("Next.")).thinking_allowed


def test_a_late_history_reads_no_entry_again(session, monkeypatch):
    session.add_user("Go.")
    session.finish_tool(ask_for_tools(session, "read")[0], "read")
    say(session, "Done.")
    monkeypatch.setattr(Log, "read", lambda *arguments: pytest.fail("the log was read"))
    turn(session, "More.")
    assert len(session.history("openai-chat").messages) == 6


@pytest.mark.parametrize("act", ["compaction", "eviction", "window"])
def test_appended_reasoning_is_left_out_once_the_session_changes_what_came_before(session, act):
    first = turn(session, "One.")
    session.add_user("Two.")
    session.append(native_reply("anthropic", Reply("So.", thinking="Hmm.")), "anthropic")
    session.add_user("Three.")
    assert session.history("anthropic", model="claude-opus-5-5").repairs == []
    if act == "compaction":
        session.compact("Summary.", keep_turns=2)
    elif act == "eviction":
        session.evict(first.id)
    history = session.history("anthropic", model="claude-opus-5-5", turns=2 if act == "window" else None)
    assert rules(history) == ["stale_reasoning"]


def test_a_fork_keeps_the_safer_form_of_what_it_shares_and_sends_the_rest_in_full(session):
    session.add_user("One.")
    record(session, session.history("anthropic"), Reply("So.", thinking="Rejected."))
    second = session.add_user("Two.")
    for _ in range(3):
        turn(session, "More.")
    record(session, session.history("anthropic").safer(), Reply("Fine."))
    assert session.fork().fork().history("anthropic").request == session.history("anthropic").request

    fork = session.fork(before=second.id, input="Another way.")
    assert fork.history("anthropic").divergence is None
    record(fork, fork.history("anthropic"), Reply("So.", thinking="Fresh."))
    text = str(fork.history("anthropic").messages)
    assert "Fresh." in text and "Rejected." not in text


def test_a_fork_keeps_the_stand_in_signatures_that_were_sent(session):
    session.add_user("Go.")
    session.finish_tool(ask_for_tools(session, "read")[0], "read")
    record(session, session.history("gemini"), Reply("Done."))
    session.add_user("Next.")
    assert session.fork().history("gemini").request == session.history("gemini").request


def test_a_request_that_a_new_release_renders_differently_says_so(session, monkeypatch):
    blocks = [{"type": "text", "text": text} for text in ("High.", " ", "Turning.")]
    session.append([{"role": "user", "content": blocks}], format="anthropic")
    with monkeypatch.context() as released:
        released.setattr("turnkeep.providers.request.RULES", 0)
        record(session, session.history("anthropic", quirks={"blank_beside_text": False}), Reply("So."))
    session.add_user("Next.")
    assert session.history("anthropic").divergence == Divergence("messages", "upgrade", 0)
