"""Whatever was done to a conversation, every rendering of it is valid and stable."""

import copy
from contextlib import suppress
from random import Random

import pytest
from botocore.exceptions import ParamValidationError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.checker import violations
from tests.support.conversations import (
    PDF,
    TOOLS,
    assistant,
    context,
    image,
    native_conversation,
    native_prompt,
    native_reply,
    native_results,
    user,
)
from tests.support.judges import judge
from tests.support.model_events import script
from tests.support.model_server import Call, Reply
from turnkeep import TurnkeepError, providers
from turnkeep.model.errors import InvalidState
from turnkeep.model.messages import File, Message, Opaque, Reasoning, Text, ToolCall, ToolResult

FORMATS = providers.FORMATS
quick = settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

TEXTS = ["Hello.", "Look here.", "ends in a space ", "", " \n", "half \ud83d an emoji", "nul \0 \u2028"]
IDS = ["call00001", "call00002", "call00003", "functions.read:0", "a|" + "b" * 81, "", "id\ud83d"]
ARGUMENTS = [
    '{"path": "a"}',
    "{}",
    '{"path": "cut',
    "",
    "[1]",
    '{"n": NaN}',
    '{"s": "\\ud83d"}',
    '{"n": 1e999}',
]
FILES = [
    File("image/png", image()),
    File("image/png", image(kind="JPEG")),
    File("image/gif", image(kind="GIF")),
    File("image/png", b"not an image"),
    File("image/png"),
    File("image/png", url="https://example.org/a.png"),
    File("application/pdf", PDF, "a b.pdf"),
    File("text/plain", b"notes", "notes.txt"),
    File("video/mp4", b"\0\0\0 ftyp"),
    File("application/zip", b"PK\0\xff"),
]


def native_turn(random, number):
    format, ids = random.choice(FORMATS), random.choices(IDS, k=random.randrange(3))
    calls = [Call("read", {"n": random.choice([1, float("nan"), "\ud83d", 2**70])}, id) for id in ids]
    items = [
        native_prompt(format, random.choice(TEXTS), random.choice([None, image()])),
        *native_reply(
            format, Reply(random.choice(TEXTS), calls, random.choice(TEXTS)), random.choice([1, number])
        ),
        *native_results(format, [(id, random.choice(TEXTS)) for id in ids]),
    ]
    return providers.parse(items, format)


def neutral_message(random):
    def content():
        return random.choice(
            [Text(random.choice(TEXTS)), random.choice(FILES), Opaque({"x": 1}, random.choice(TEXTS))]
        )

    def call():
        raw = random.choice(ARGUMENTS)
        name = random.choice(["read", "read", "", "my tool", "9.lives"])
        return ToolCall(
            random.choice(IDS), name, raw, raw.endswith("}"), status=random.choice(["pending", "unknown"])
        )

    def result():
        output = random.choice([random.choice(TEXTS), [content() for _ in range(random.randrange(3))]])
        return ToolResult(random.choice(IDS), output, random.random() < 0.3, late=random.random() < 0.1)

    def reasoning():
        return Reasoning("Hmm.", random.choice([None, "signed"]))

    role = random.choice(["user", "assistant", "assistant", "tool", "tool", "system"])
    usual = {
        "assistant": [call, call, content, reasoning],
        "tool": [result],
        "user": [content, content, result],
    }
    makers = usual.get(role, [content]) if random.random() < 0.9 else [call, content, reasoning, result]
    parts = [random.choice(makers)() for _ in range(random.randrange(4))]
    return Message(role, parts, interrupted=random.random() < 0.2)


def damaged(random):
    messages = []
    for number in range(random.randint(1, 5)):
        is_native = random.random() < 0.6
        messages += native_turn(random, number) if is_native else [neutral_message(random) for _ in range(3)]
    for _ in range(random.randrange(4)):
        at, to = random.randrange(len(messages)), random.randrange(len(messages))
        harm = random.choice(["move", "repeat", "lose", "cut", "behead", "trim"])
        if harm == "move":
            messages.insert(to, messages.pop(at))
        elif harm == "repeat":
            messages.insert(to, copy.deepcopy(messages[at]))
        elif harm == "trim":
            del messages[at].parts[-1:]
        else:
            rest = {"lose": messages[:at] + messages[at + 1 :], "cut": messages[:at], "behead": messages[at:]}
            messages = rest[harm] or messages
    for message in messages:
        message.irregular = "\\ud83d" in ascii(message)
    return messages


def some_options(random):
    window = random.choice(
        [{}, {}, {"turns": random.randint(1, 3)}, {"context_tokens": random.randint(1, 400)}]
    )
    model = random.choice([None, "claude-opus-5-5", "gemini-3.8-flash"])
    return {
        **window,
        "model": model,
        "system": random.choice([None, "Be brief."]),
        "tools": random.choice([None, TOOLS]),
    }


seeds = st.integers(0, 2**32).map(Random)


@quick
@given(seeds)
def test_every_rendering_passes_the_checker_and_repeats_exactly(random):
    damaged_context, options = context(*damaged(random)), some_options(random)
    for message in random.sample(damaged_context.messages, random.choice([0, 1])):
        damaged_context.evictions[message.id] = {random.choice([(0,), (1,), (0, 0)])}
    before = repr(damaged_context)
    for format in FORMATS:
        history = providers.build_history(damaged_context, format, **options)
        assert violations(history.request, format) == []
        assert repr(providers.build_history(damaged_context, format, **options).request) == repr(
            history.request
        )
    assert repr(damaged_context) == before


@quick
@given(seeds)
def test_a_repaired_history_needs_no_further_repair(random):
    damaged_context = context(*damaged(random))
    for format in FORMATS:
        assert (
            providers.check(providers.build_history(damaged_context, format).messages, format, tools=TOOLS)
            == []
        )


@quick
@given(seeds)
def test_a_providers_own_messages_change_only_with_a_reported_repair(random):
    format = random.choice(FORMATS)
    messages = native_conversation(format)
    messages += native_reply(format, Reply(random.choice(TEXTS), [Call("read", id=id) for id in IDS[:2]]), 3)
    messages += [item for id in IDS[:2] for item in native_results(format, [(id, random.choice(TEXTS))])]
    for _ in range(random.randrange(3)):
        moved = messages.pop(random.randrange(len(messages)))
        messages.insert(random.randrange(len(messages)), moved)
    history = providers.convert(messages, format, format, tools=TOOLS)
    assert (history.messages == messages) == (history.repairs == [])
    assert violations(history.request, format) == []


@settings(quick, max_examples=40)
@given(seeds)
def test_every_safer_history_is_valid_too(random):
    damaged_context = context(*damaged(random))
    for format in FORMATS:
        history = providers.build_history(damaged_context, format)
        with pytest.raises(InvalidState, match="plain text already"):
            for _ in range(4):
                history = history.safer()
                assert violations(history.request, format) == []


@quick
@given(seeds)
def test_another_turn_leaves_the_request_that_was_sent_as_a_prefix(random):
    messages, format = damaged(random), random.choice(FORMATS)
    answer = random.choice([[], [assistant("Half an ans", interrupted=True)], [assistant("Done.")]])
    sent = providers.build_history(context(*messages), format, tools=TOOLS)
    continuation = [sent._continuation] if sent._continuation else []
    late = [Message("tool", [ToolResult(random.choice(IDS[:3]), "late", late=True)])] * random.randrange(2)
    longer = context(*messages, *continuation, *answer, *late, user("Next."))
    history = providers.build_history(longer, format, last_sent=sent._sent, tools=TOOLS)
    assert history.messages[: len(sent.messages)] == sent.messages
    assert history.divergence is None


@pytest.mark.parametrize("format", FORMATS)
@settings(quick, max_examples=40)
@given(random=seeds)
def test_the_providers_own_libraries_accept_every_rendering(format, random):
    judge(providers.build_history(context(*damaged(random)), format, **some_options(random)).request, format)


@pytest.mark.parametrize("format", FORMATS)
def test_the_providers_own_libraries_can_refuse_a_request(format):
    history = providers.build_history(context(user("Hi")), format)
    judge(history.request, format)
    history.messages[0]["parts" if format == "gemini" else "content"] = 7
    with pytest.raises((ValueError, ParamValidationError)):
        judge(history.request, format)


def cut_reply(random, session, history):
    calls = [Call("read", {"a": 1}, id) for id in random.choices(IDS, k=random.randrange(3))]
    _, events = script(history.format, Reply(random.choice(TEXTS), calls, random.choice(["", "Hmm."])))
    with session.reply(history) as reply:
        for event in events[: random.choice([None, None, random.randrange(len(events))])]:
            reply.feed(event)
    return reply.tool_calls


@pytest.mark.parametrize("format", FORMATS)
def test_in_a_live_session_each_request_extends_the_last_across_resumes(store, format):
    for seed in range(4):
        random, session, sent, calls = Random(f"{format}{seed}"), store.create(), [], []
        session.add_user("Go.")
        for number in range(16):
            act = random.choice(["prompt", "append", "start", "finish", "resume", "reply", "reply", "safer"])
            history = session.history(format, tools=TOOLS)
            assert violations(history.request, format) == []
            assert history.messages[: len(sent)] == sent and history.divergence is None
            if act == "prompt":
                session.add_user(random.choice(TEXTS))
            elif act == "append":
                session.append(random.choice([native_turn(random, number)[1:], [neutral_message(random)]]))
            elif act == "resume":
                session.close()
                session = store.resume(session.id)
                assert repr(session.history(format, tools=TOOLS).request) == repr(history.request)
            elif act in ("reply", "safer"):
                with suppress(InvalidState):
                    history = history.safer() if act == "safer" else history
                sent = history.messages
                calls += cut_reply(random, session, history)
            elif calls:
                call = random.choice(calls)
                with suppress(TurnkeepError):  # it may be settled or finished already
                    session.start_tool(call) if act == "start" else session.finish_tool(call, "output")
