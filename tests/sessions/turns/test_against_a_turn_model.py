"""Random walks over a turn's verbs and deaths, beside a plain model and followers that keep dropping."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import Phase, settings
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
from tests.support.following import Screen, abandon, stored
from tests.support.turns import ask_for_tools, say
from tests.torture.scale import scaled
from turnkeep.storage import statuses

picks = st.integers(0, 100)


def when(condition):
    return precondition(lambda self: self.session is not None and self.reply is None and condition(self))


class Walk(RuleBasedStateMachine):
    def __init__(self, store, other):
        super().__init__()
        self.store, self.other, self.session, self.reply = store, other, store.create(), None
        self.id, self.names = self.session.id, map("word{}x".format, itertools.count(id(self)))
        self.control = other.control(self.id)
        self.calls, self.owes_reply, self.ending, self.is_cut = {}, False, None, False
        self.screens = {every: Screen() for every in (1, 3)}
        self.said = []

    def word(self):
        self.said.append(next(self.names))
        return self.said[-1] + " "

    def expected(self):
        states = set(self.calls.values())
        if self.ending:
            return self.ending
        if "waiting" in states and not states & {"pending", "running"}:
            return "waiting"
        return "idle" if not self.owes_reply else "running" if self.session else "unfinished"

    def with_status(self, *wanted):
        return [key for key, status in self.calls.items() if status in wanted]

    def new_round(self, *, owes_reply, calls=()):
        self.calls, self.owes_reply, self.ending = dict.fromkeys(calls, "pending"), owes_reply, None

    def must_ask(self):
        return self.expected() == "running" and not self.with_status("pending", "running")

    @when(lambda self: not self.with_status("running"))
    @rule()
    def prompt(self):
        self.session.add_user(self.word())
        self.new_round(owes_reply=True)

    @when(must_ask)
    @rule(count=st.integers(0, 3))
    def answer(self, count):
        calls = (
            ask_for_tools(self.session, *["tool"] * count)
            if count
            else say(self.session, self.word()).tool_calls
        )
        self.new_round(owes_reply=bool(count), calls=[call.key for call in calls])

    @when(must_ask)
    @rule()
    def begin_reply(self):
        self.reply = self.session.reply(self.session.history("anthropic")).__enter__()
        self.reply.write(self.word(), reasoning=True)
        self.new_round(owes_reply=True)

    @precondition(lambda self: self.reply)
    @rule(ends=st.booleans())
    def stream(self, ends):
        reply, self.reply = self.reply, None if ends or self.ending else self.reply
        if self.ending:
            with pytest.raises(turnkeep.Stopped):
                reply.__exit__(None, None, None)
            return
        reply.write(self.word())
        if ends:
            reply.__exit__(None, None, None)
            self.owes_reply = False

    @when(lambda self: self.with_status("pending") and not self.ending)
    @rule(how=st.sampled_from(["run", "hold", "hold", "start"]))
    def take_next_call(self, how):
        key = self.session.next_call().key
        assert key == self.with_status("pending")[0]
        if how == "run":
            self.session.run_tool(key, self.word)
            del self.calls[key]
        else:
            (self.session.hold_tool if how == "hold" else self.session.start_tool)(key)
            self.calls[key] = "waiting" if how == "hold" else "running"

    @when(lambda self: self.with_status("running"))
    @rule()
    def finish(self):
        self.session.finish_tool(key := self.with_status("running")[0], self.word())
        del self.calls[key]

    @precondition(lambda self: self.with_status("waiting"))
    @rule(approves=st.booleans())
    def decide(self, approves):
        key = self.with_status("waiting")[-1]
        if approves:
            self.calls[key] = self.control.approve(key).status
        else:
            self.control.deny(key, self.word())
            del self.calls[key]

    @precondition(lambda self: self.owes_reply)
    @rule()
    def stop(self):
        is_under_way = self.expected() in ("running", "unfinished", "waiting")
        assert self.control.stop() == is_under_way
        if is_under_way:
            self.ending, self.calls = (
                "stopped",
                {key: self.calls[key] for key in self.with_status("running", "unknown")},
            )

    @when(lambda self: self.owes_reply)
    @rule()
    def fail_or_retry(self):
        assert self.session.retry() if self.ending else self.session.fail("why")
        self.ending = None if self.ending else "failed"

    @when(lambda self: not self.with_status("running") and self.said)
    @rule(pick=picks, rewinds=st.booleans())
    def go_back(self, pick, rewinds):
        prompts = [message for message in self.session.transcript() if message.is_prompt]
        prompt = prompts[pick % len(prompts)]
        if rewinds:
            self.session.rewind(prompt.id)
            self.session.add_user(self.word())
        else:
            self.session.regenerate(prompt.id)
            assert self.session.transcript()[-1].id == prompt.id
        self.new_round(owes_reply=True)

    @when(lambda self: self.said)
    @rule(keep=st.integers(0, 1))
    def compact(self, keep):
        self.session.compact("summary", keep_turns=keep)

    @precondition(lambda self: self.said and not self.reply)
    @rule(pick=picks)
    def redact(self, pick):
        self.other.redact(self.said[pick % len(self.said)])

    @precondition(lambda self: self.said)
    @rule(dies=st.booleans())
    def leave_or_resume(self, dies):
        if self.session is None:
            self.session = self.store.resume(self.id)
            for key in self.with_status("running"):
                self.calls[key] = "unknown"
            return
        abandon(self.session) if dies else self.session.close()
        for key in () if dies else self.with_status("running"):
            self.calls[key] = "unknown"
        self.session = self.reply = None

    @invariant()
    def every_view_agrees(self):
        # Not the writer itself: it must often write without having heard of a stop or a decision.
        reader, expected = self.other.read(self.id), self.expected()
        assert reader.status == reader.info().status == expected
        if self.said:
            assert self.id in [info.id for info in self.other.sessions(status=expected, limit=0)]
        view = reader._view
        if not (view.state.stopping or self.reply):
            from_the_log = statuses.worked_out(view.db, view.codec, view.state)
            assert view.state.status == from_the_log
        for every, screen in self.screens.items():
            assert screen.catch_up(self.other, self.id, reconnect_after=every).shown() == stored(reader)

    def teardown(self):
        with suppress(turnkeep.Stopped):
            self.session and self.session.close()
        if self.said:
            assert violations(self.other.read(self.id).history("anthropic").request, "anthropic") == []
        self.other.delete(self.id, permanently=True)


def test_statuses_and_followers_agree_with_a_plain_model(open_store, monkeypatch):
    monkeypatch.setattr("turnkeep.following.steps.SEGMENT_ENTRIES", 4)  # so that a catch-up takes many steps
    stores = [open_store(durability="process", delta_window=0) for _ in range(2)]
    options = settings(
        max_examples=scaled(5 if "postgresql" in repr(stores[0]) else 10, 300),
        stateful_step_count=30,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Walk(*stores), settings=options)
