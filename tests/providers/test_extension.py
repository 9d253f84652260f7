"""A request that builds on the last one equals one made from nothing, whatever happened in between."""

import gc
import os
from contextlib import suppress
from random import Random

import pytest
from msgspec.structs import replace

import turnkeep
from tests.providers.test_damaged_histories import (
    FILES,
    TEXTS,
    cut_reply,
    damaged,
    native_turn,
    neutral_message,
)
from tests.support.conversations import TOOLS, assistant, context, image, native_reply, result, user
from tests.support.conversations import call as tool_call
from tests.support.model_server import Call, Reply
from tests.support.turns import ask_for_tools, turn
from turnkeep import RestorePolicy, providers
from turnkeep.history.passes import Prefix
from turnkeep.history.screening import Screening
from turnkeep.model.errors import InvalidInput, InvalidState, NotFound, OutcomeUnknown
from turnkeep.model.messages import File, Message, Text, ToolResult
from turnkeep.providers import recipe, rendering, sent
from turnkeep.providers.anthropic.rendering import AnthropicRenderer

SEEDS = 150 if os.environ.get("TURNKEEP_TORTURE") == "full" else 2
OPTIONS = {
    "model": [None, "claude-opus-5-5", "claude-sonnet-4-5", "gemini-3.8-flash"],
    "system": [
        None,
        "Be brief.",
        [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}],
    ],
    "tools": [None, TOOLS, [{**TOOLS[0], "description": "Read."}]],
    "turns": [None, None, 2, 5],
    "context_tokens": [None, None, 150, 4000, 10**6],
    "text_only": [None, None, None, True],
    "restore": [None, None, None, RestorePolicy(12)],
    "scope": [None, "one", "other"],
    "quirks": [
        None,
        {"max_images": 2},
        {"max_files": 1},
        {"max_media_bytes": 300},
        {"many_images": 2, "many_images_side": 3},
        {"user_twice": False, "assistant_twice": False, "results_in_call_order": True},
        {"reasoning_bound_to_prefix": True},
        {"background_calls": True},
    ],
}


def all_of(history):
    """As text, in which the order of keys counts and NaN equals itself."""
    seen = history.request, history.repairs, history.divergence, history.thinking_allowed
    return [repr(one) for one in (*seen, history.estimated_tokens, history._sent(), history._origin())]


def summed_anew(history):
    """With no prefix to extend, and none of the stored checksums taken over."""
    last = history._last and replace(history._last, recipe=b"")
    scratch = replace(history._context, prefix=None)
    return providers.History(scratch, history._plan.format, history._options, last, history._safety)


def spoil(value):
    """Change every container in a request, as its owner may."""
    for inner in list(value.values() if type(value) is dict else value):
        if type(inner) in (dict, list):
            spoil(inner)
    value.clear()


class Life:
    """Does to a session all that can be done to one. Each method whose name is in `STEPS` is a step."""

    def __init__(self, random, store, format):
        self.random, self.store, self.format = random, store, format
        self.session = store.create()
        self.options = {name: random.choice(OPTIONS[name]) for name in ("model", "tools", "quirks")}
        self.calls = []
        self.count = 0
        self.prompt()

    def history(self):
        return self.session.history(self.format, **self.options)

    def some_message(self):
        return self.random.choice(self.session.transcript() or [self.session.add_user("Again.")])

    def prompt(self):
        self.count += 1
        self.session.add_user(f"{self.random.choice(TEXTS)} secret-{self.count}-text")

    def attach(self):
        files = [*FILES, File("image/png", image(6, 6)), File("image/png", image(5, 5))]
        self.session.add_user([Text("See."), *self.random.choices(files, k=2)])

    def mark_for_cache(self):
        block = {"type": "text", "text": "Keep.", "cache_control": {"type": "ephemeral"}}
        self.session.append([{"role": "user", "content": [block, block]}], format="anthropic")
        point = {"cachePoint": {"type": "default"}}
        self.session.append([{"role": "user", "content": [{"text": "Keep."}, point]}], format="bedrock")

    def server_tool(self):
        id = self.random.choice(["srvtoolu_1", "srvtoolu_2"])
        blocks = [
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}},
            {"type": "web_search_tool_result", "tool_use_id": id, "content": []},
        ]
        items = [
            {"type": "computer_call", "id": f"cu_{id}", "call_id": id, "action": {}},
            {"type": "computer_call_output", "call_id": id, "output": {}},
        ]
        if self.format == "openai-responses":
            self.session.append([self.random.choice(items)], format=self.format)
        else:
            reply = {"role": "assistant", "content": [self.random.choice(blocks)]}
            self.session.append([reply], format="anthropic")

    def background_call(self):
        id = f"job_{self.random.randrange(3)}"
        call = {"type": "function_call", "call_id": id, "name": "build", "arguments": "{}", "async": True}
        use = {"type": "tool_use", "id": id, "name": "build", "input": {}, "toolset_name": "ci"}
        report = {"type": "tool_result", "tool_use_id": id, "content": "Begun.", "status": "running"}
        both = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [report]}]
        given = self.random.choice(
            [([call], "openai-responses"), (both, "anthropic"), (both[1:], "anthropic")]
        )
        self.calls += self.session.append(*given)[0].tool_calls

    def change_tools(self):
        tool = {"type": "tool_reference", "name": self.random.choice(["read", "gone"])}
        change = {"role": "system", "content": [{"type": "tool_removal", "tool": tool}]}
        self.session.append([change], format="anthropic")

    def reply(self):
        self.calls += cut_reply(self.random, self.session, self.history())

    def safer_reply(self):
        self.calls += cut_reply(self.random, self.session, self.history().safer())

    def append_reply(self):
        reply = Reply("So.", [Call("read", id=f"call0000{self.random.randrange(4)}")], "Hmm.")
        items = native_reply(self.format, reply, self.random.randrange(4))
        for item in items[: self.random.choice([None, 1])]:
            self.calls += self.session.append([item], format=self.format)[0].tool_calls

    def append_anything(self):
        messages = self.random.choice([native_turn(self.random, self.count), [neutral_message(self.random)]])
        self.calls += [call for message in self.session.append(messages) for call in message.tool_calls]

    def start_tool(self):
        for one in self.calls[-1:]:
            self.session.start_tool(one)

    def finish_tools(self):
        for one in self.session.open_calls:
            self.session.finish_tool(one, "output")

    def finish_with_images(self):
        for one in self.session.open_calls:
            self.session.finish_tool(one, [File("image/png", image())])

    def late_result(self):
        for one in self.random.sample(self.calls, min(2, len(self.calls))):
            self.session.finish_tool(one, "output")

    def rewind(self):
        self.session.rewind(self.some_message().id)

    def redo(self):
        self.session.redo()

    def pop(self):
        self.session.pop()

    def compact(self):
        self.session.compact("In short.", keep_turns=self.random.randrange(3))

    def evict(self):
        change = self.random.choice([self.session.evict, self.session.evict, self.session.unevict])
        change(self.some_message().id)

    def redact(self):
        self.store.redact(f"secret-{self.random.randint(1, self.count)}-text")

    def resume(self):
        self.session.close()
        self.session = self.store.resume(self.session.id)

    def change_an_option(self):
        name = self.random.choice(list(OPTIONS))
        self.options[name] = self.random.choice(OPTIONS[name])

    def ask_in_another_format(self):
        self.session.history(self.random.choice(providers.FORMATS))


STEPS = {
    Life.reply: 14,
    Life.prompt: 8,
    Life.finish_tools: 6,
    Life.finish_with_images: 3,
    Life.append_reply: 3,
    Life.append_anything: 4,
    Life.attach: 4,
    Life.start_tool: 3,
    Life.late_result: 3,
    Life.resume: 3,
    Life.change_an_option: 3,
    Life.server_tool: 3,
    Life.background_call: 3,
    Life.change_tools: 2,
    Life.mark_for_cache: 2,
    Life.evict: 2,
    Life.rewind: 2,
    Life.redo: 1,
    Life.pop: 1,
    Life.compact: 1,
    Life.redact: 0.5,
    Life.safer_reply: 0.5,
    Life.ask_in_another_format: 0.5,
}
ROUGH = (Life.attach, Life.append_anything, Life.finish_with_images)


@pytest.mark.parametrize("format", providers.FORMATS)
def test_a_sessions_request_equals_one_made_from_nothing(tmp_path, format):
    path = tmp_path / "store.db"
    with turnkeep.open(path, durability="process") as store, turnkeep.open(path) as other:
        for seed in range(SEEDS):
            random = Random(f"{format} {seed}")
            # Most sessions hold no file and need few repairs, and only those have stored checksums to use.
            steps = {step: weight for step, weight in STEPS.items() if seed % 2 or step not in ROUGH}
            life, done = Life(random, store, format), []
            follower = other.read(life.session.id)
            for step in random.choices(list(steps), list(steps.values()), k=50):
                done.append(step.__name__)
                with suppress(InvalidInput, InvalidState, NotFound, OutcomeUnknown):
                    step(life)
                if random.random() < 0.3:
                    continue
                fresh = other.read(life.session.id).history(format, **life.options)
                expected = all_of(summed_anew(fresh))
                assert all_of(fresh) == expected, (seed, done)
                history = life.history()
                assert all_of(history) == expected, (seed, done)
                spoil(history.request)
                history.repairs.clear()
                if random.random() < 0.3:
                    assert all_of(follower.history(format, **life.options)) == expected, (seed, done)
            life.session.close()


@pytest.mark.parametrize("format", providers.FORMATS)
def test_each_beginning_of_a_damaged_history_renders_alike_from_the_one_before(format):
    for seed in range(SEEDS * 4):
        random, prefix = Random(f"{format} {seed}"), Prefix()
        messages = context(*damaged(random), *damaged(random)).messages
        options = {name: random.choice(OPTIONS[name]) for name in ("model", "tools", "quirks")}
        for end in range(len(messages) + 1):
            fresh = providers.build_history(context(*messages[:end]), format, **options)
            extended = providers.build_history(context(*messages[:end], prefix=prefix), format, **options)
            assert all_of(extended) == all_of(fresh), (seed, end)
            spoil(extended.request)


@pytest.fixture
def handled(monkeypatch):
    """The ids of the messages that are screened, and of those that are rendered."""
    seen = {Screening: [], AnthropicRenderer: []}

    def noting(real):
        def method(self, messages):
            seen[type(self)] += [message.id for message in messages]
            return real(self, messages)

        return method

    monkeypatch.setattr(Screening, "run", noting(Screening.run))
    monkeypatch.setattr(AnthropicRenderer, "render", noting(AnthropicRenderer.render))
    return seen.values()


def test_over_a_whole_session_each_message_is_repaired_and_rendered_once(session, handled):
    for number in range(5):
        turn(session, f"Prompt {number}.")
        session.add_user("Look it up.")
        for one in ask_for_tools(session, "read", "grep"):
            session.finish_tool(one, "found")
        with session.reply(session.history("anthropic")) as reply:
            reply.write("Done.")
    session.add_user("Thanks.")
    session.history("anthropic")
    screened, rendered = handled
    assert screened == [message.id for message in session.context()]
    assert rendered == [screened[0], *screened]  # the first request took its items with it


@pytest.fixture
def summed(monkeypatch):
    items = []
    monkeypatch.setattr(rendering, "sums_of", lambda new: items.extend(new) or sent.sums_of(new))
    return items


def test_a_new_store_renders_once_and_sums_only_what_is_new(session, open_store, handled, summed):
    turn(session, "One.")
    turn(session, "Two.")
    session.close()
    for seen in (*handled, summed):
        seen.clear()
    turn(open_store().resume("s"), "Three.")
    assert [len(ids) for ids in handled] == [5, 5]
    assert [item["content"][0]["text"] for item in summed] == ["answer to Two.", "Three."]


def test_checksums_that_other_code_made_are_not_taken_over(session, open_store, monkeypatch):
    turn(session, "One.")
    real = AnthropicRenderer.render
    monkeypatch.setattr(
        AnthropicRenderer, "render", lambda *given: [{**one, "new": 1} for one in real(*given)]
    )
    monkeypatch.setattr(recipe, "_code", lambda: 1)
    assert open_store().read("s").history("anthropic").divergence.index == 0


@pytest.mark.parametrize(
    ("change", "reason", "index"),
    [
        (lambda store, session: store.redact("hunter2-hunter2"), "redaction", 0),
        (lambda store, session: session.evict(session.transcript()[0].id), "eviction", 0),
        (lambda store, session: session.append([Message("tool", [ToolResult("a", "late")])]), None, None),
    ],
)
def test_a_new_store_sees_a_change_to_what_was_sent(store, session, open_store, change, reason, index):
    session.append([user("The key is hunter2-hunter2."), assistant(tool_call("a"))])
    turn(session, "Never mind.")
    change(store, session)
    divergence = open_store().read("s").history("anthropic").divergence
    assert (divergence and divergence.reason, divergence and divergence.index) == (reason, index)


def test_a_repair_that_a_later_message_undoes_is_summed_anew():
    messages = [user("Go."), assistant(tool_call("a")), user("Never mind.")]
    last = providers.build_history(context(*messages), "anthropic")._sent()
    longer = context(*messages, assistant("Well."), result("a"), user("On."))
    assert providers.build_history(longer, "anthropic", last_sent=lambda: last).divergence.index == 2


def test_the_collector_is_left_as_it_was_found(session):
    with pytest.raises(InvalidInput):
        session.history("anthropic", tools=[1])
    assert gc.isenabled()
    gc.disable()
    try:
        session.history("anthropic")
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_request_that_was_sent_is_summed_as_it_was_rendered(session):
    session.add_user("Hello.")
    history = session.history("anthropic")
    spoil(history.request)
    with session.reply(history) as reply:
        reply.write("Hi.")
    session.add_user("Go on.")
    assert session.history("anthropic").divergence is None
