"""Windows cut between whole rounds and keep the current prompt."""

import pytest

from tests.support.conversations import assistant, call, image, render, result, rules, user
from tests.support.turns import ask_for_tools, turn
from turnkeep import File, InvalidInput, Message, RestorePolicy, StorageError, Text
from turnkeep.storage.log.reading import Log


def contents(history):
    return [message["content"] for message in history.messages]


def tool_turn(name):
    return [user(f"{name}?"), assistant("Looking.", call(name)), result(name), assistant(f"{name}!")]


def reminder(text):
    return Message("user", [Text(text)], synthetic=True)


def test_turns_count_prompts_only_and_keep_the_preamble():
    preamble = [Message("system", [Text("System.")]), reminder("Summary.")]
    history = render(
        "openai-chat", *preamble, *tool_turn("a"), *tool_turn("b"), reminder("Note."), user("c?"), turns=2
    )
    assert contents(history) == ["System.", "Summary.", "b?", "Looking.", "done", "b!", "Note.", "c?"]
    assert history.repairs == []


def test_a_result_that_came_after_the_next_prompt_leaves_with_its_call():
    history = render("openai-chat", user("a?"), assistant(call()), user("b?"), result(), turns=1)
    assert (contents(history), history.repairs) == (["b?"], [])


def test_text_only_keeps_each_prompt_and_the_last_answer():
    messages = [
        assistant("Welcome."),
        *tool_turn("a"),
        user("b?", File("image/png", image())),
        reminder("Note."),
    ]
    messages += [
        assistant("Narration.", call("b")),
        result("b"),
        user(" "),
        assistant(call("c")),
        user("c?"),
        user("d?"),
    ]
    history = render("openai-chat", *messages, text_only=True)
    assert (contents(history), history.repairs) == (["a?", "a!", "b?", "Narration.", "c?", "d?"], [])


def test_text_only_labels_a_prompt_that_is_only_an_image():
    assert (
        "cat.png"
        in contents(render("openai-chat", user(File("image/png", image(), "cat.png")), text_only=True))[0]
    )


def test_every_token_budget_is_met_by_whole_rounds_with_the_prompt_kept():
    def count(text):
        return text.count("#") * 1000

    rounds = [one for id in "xyz" for one in (assistant(call(id)), result(id, f"{id}#"))]
    messages = [user("old#"), assistant("answer#"), user("now#"), *rounds]
    views = [
        render("openai-chat", *messages, system="#", context_tokens=budget * 1000 + 500, count_tokens=count)
        for budget in range(2, 8)
    ]
    assert ["".join(filter(None, contents(view))) for view in views] == [
        "#now#z#",
        "#now#z#",
        "#now#y#z#",
        "#now#x#y#z#",
        "#now#x#y#z#",
        "#old#answer#now#x#y#z#",
    ]
    assert [rules(view) for view in views] == [["over_budget"], [], [], [], [], []]


@pytest.mark.parametrize(("text", "kept"), [("a" * 300, 3), ("語" * 300, 1)])
def test_the_estimate_is_a_token_for_three_bytes(text, kept):
    assert len(render("anthropic", *[user(text) for _ in range(9)], context_tokens=350).messages) == kept


@pytest.mark.parametrize(
    ("kind", "max_turns", "turns"),
    [
        ("chat", 30, 5),
        ("scheduled", 30, 6),
        ("chat", 20, 3),
        ("scheduled", 20, 4),
        ("chat", 1, 3),
        ("scheduled", 1, 1),
    ],
)
def test_a_restore_policy_sizes_the_window_by_the_sessions_kind(store, kind, max_turns, turns):
    session = store.create(kind=kind)
    session.append([message for name in "abcdefg" for message in tool_turn(name)])
    history = session.history("openai-chat", restore=RestorePolicy(max_turns))
    assert contents(history) == [name + mark for name in "abcdefg"[-turns:] for mark in "?!"]


def test_a_restore_policy_keeps_a_turn_under_way_whole(session):
    session.append(tool_turn("a"))
    session.add_user("b?")
    session.finish_tool(ask_for_tools(session, "read")[0], "output")
    assert contents(session.history("openai-chat", restore=RestorePolicy())) == [
        "a?",
        "a!",
        "b?",
        None,
        "output",
    ]


def test_a_fail_soft_restore_starts_empty_and_says_why(store, monkeypatch):
    def unreadable(*arguments):
        raise StorageError("the disk is gone", code="io_error")

    with store.create("s") as session:
        turn(session, "Hello.")
    reader, policy = store.read("s"), RestorePolicy(fail_soft=True)
    with monkeypatch.context() as patch:
        patch.setattr(Log, "read", unreadable)
        with pytest.raises(StorageError):
            reader.history("anthropic", restore=RestorePolicy())
        history = reader.history("anthropic", restore=policy, system="System.")
    assert history.request == {"system": "System.", "messages": []}
    assert rules(history) == ["restore_failed"] and "the disk is gone" in history.repairs[0].message
    assert len(reader.history("anthropic", restore=policy).messages) == 2


def test_a_restore_policy_refuses_no_turns():
    with pytest.raises(InvalidInput):
        RestorePolicy(0)


def test_the_estimate_of_a_request_is_what_a_budget_counts():
    messages = [user("a" * 300), assistant("b" * 600), user("c" * 30)]
    options = {"system": "s" * 90}
    tokens = render("anthropic", *messages, **options).estimated_tokens
    assert tokens == 30 + (100 + 200 + 10) + 3 * 4
    assert len(render("anthropic", *messages, **options, context_tokens=tokens).messages) == 3
    assert render("anthropic", *messages, **options, context_tokens=tokens - 1).estimated_tokens == 44
    assert render("anthropic", *messages, **options, count_tokens=len).estimated_tokens == 1020 + 3 * 4
