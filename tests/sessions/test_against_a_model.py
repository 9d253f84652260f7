"""Random walks over every verb, beside a plain in-memory model that copies lists freely."""

import itertools
from copy import deepcopy

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import turnkeep
from tests.support.checker import violations
from tests.support.turns import ask_for_tools, context_texts, say, texts

picks = st.integers(0, 1000)


class Line:
    """One branch: what is shown, what the model sees, and how both stood before each prompt."""

    def __init__(self):
        self.shown, self.context, self.before_prompt = [], [], {}

    def add(self, text):
        self.shown.append(text)
        self.context.append(text)

    def before(self, id):
        earlier = Line()
        earlier.shown, earlier.context = deepcopy(self.before_prompt[id])
        earlier.before_prompt = dict(
            itertools.takewhile(lambda item: item[0] != id, self.before_prompt.items())
        )
        return earlier


class Walk(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.session = store, store.create()
        self.line, self.undone, self.others = Line(), [], {}
        self.names = map(str, itertools.count())

    def pick_prompt(self, pick):
        return list(self.line.before_prompt)[pick % len(self.line.before_prompt)]

    def add(self, text):
        self.line.add(text)
        self.undone.clear()

    @rule(answered=st.booleans())
    def prompt(self, answered):
        text = "prompt " + next(self.names)
        self.line.before_prompt[self.session.add_user(text).id] = (self.line.shown[:], self.line.context[:])
        self.add(text)
        if answered:
            self.add(say(self.session, "answer " + next(self.names)).text)

    @precondition(lambda self: self.line.context)
    @rule()
    def tool(self):
        [call] = ask_for_tools(self.session, "tool")
        self.add("")
        self.add(self.session.run_tool(call, lambda: "result " + next(self.names)).output)

    @precondition(lambda self: self.line.before_prompt)
    @rule(pick=picks)
    def rewind(self, pick):
        id = self.pick_prompt(pick)
        self.session.rewind(id)
        self.undone.append(self.line)
        self.line = self.line.before(id)

    @rule()
    def redo(self):
        if self.undone:
            self.session.redo()
            self.line = self.undone.pop()
        else:
            with pytest.raises(turnkeep.InvalidState):
                self.session.redo()

    @rule(keep=st.integers(0, 2))
    def compact(self, keep):
        summary = "summary " + next(self.names)
        self.session.compact(summary, keep_turns=keep)
        context = [text for text in self.line.context if not text.startswith("summary")]
        starts = [index for index, text in enumerate(context) if text.startswith("prompt")][-keep:] or [0]
        self.line.context = [summary, *(context[starts[0] :] if keep else [])]
        self.undone.clear()

    @rule()
    def clear(self):
        self.session.clear_context()
        self.line.context = []
        self.undone.clear()

    @rule(pick=st.none() | picks)
    def fork(self, pick):
        before = self.pick_prompt(pick) if pick is not None and self.line.before_prompt else None
        fork = self.session.fork(before=before)
        self.session.close()
        self.others[self.session.id] = self.line
        self.session, self.undone = fork, []
        self.line = self.line.before(before) if before else deepcopy(self.line)

    @rule()
    def close_and_resume(self):
        self.session.close()
        self.session = self.store.resume(self.session.id)

    @invariant()
    def history_and_transcript_agree_with_the_model(self):
        for view in (self.session, self.store.read(self.session.id)):
            assert texts(view) == self.line.shown
            assert context_texts(view) == self.line.context
        if self.line.context:
            request = self.session.history("anthropic").request
            assert violations(request, "anthropic") == []
            assert request == self.store.read(self.session.id).history("anthropic").request
            positions = [repr(request).index(f"{text}'") for text in self.line.context if text]
            assert positions == sorted(positions)

    def teardown(self):
        self.session.close()
        for id, line in self.others.items():
            assert (texts(self.store.read(id)), context_texts(self.store.read(id))) == (
                line.shown,
                line.context,
            )


def test_every_verb_agrees_with_a_plain_model(open_store, monkeypatch):
    # Tiny segments put sealing, and branches that cross segments, inside a short walk.
    monkeypatch.setattr("turnkeep.storage.log.batch.SEGMENT_ENTRIES", 5)
    store = open_store(durability="process")
    run_state_machine_as_test(lambda: Walk(store), settings=settings(max_examples=15, stateful_step_count=25))
    assert len(store.sessions(limit=0)) > 10
