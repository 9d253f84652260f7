"""Ctrl-C at each point of a turn, a decision or an erasure where CPython delivers signals.

Those are the entering of a function, and the return from a C call.
"""

import itertools
import random
import signal
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.turns import ask_for_tools, texts
from tests.torture.scale import FULL, SEED, figure, scaled
from turnkeep.storage.log.reading import Log

# One that lands in a finalizer is reported and dropped by Python itself.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

CALL = {"index": 0, "id": "c", "function": {"name": "pay", "arguments": "{}"}}
EVENTS = [
    {"choices": [{"index": 0, "delta": {"content": "Paying."}}]},
    {"choices": [{"index": 0, "delta": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]},
]
# The short run always takes each line of the code that holds something, and a sample of the rest.
HOLDERS = ("pool.py", "sqlite/database.py", "reply.py", "journal.py", "leasing.py", "later.py")
SAMPLE = 60


class Turn:
    def __init__(self, store, id):
        self.store, self.id = store, id
        self.session, self.payments, self.acknowledged = None, 0, []
        store.create(id).close()

    def run(self):
        self.session = session = self.store.resume(self.id)
        self.acknowledged.append(session.add_user("Pay.").id)
        with session.reply(session.history("openai-chat")) as reply:
            for event in EVENTS:
                reply.feed(event)
        self.acknowledged.append(reply.message.id)
        session.run_tool(session.open_calls[0], self.pay)
        session.close()

    def pay(self):
        self.payments += 1

    def go_on(self):
        """As a program would that caught the interrupt, but on another thread, which finds any lock held."""
        session = self.session
        if session is not None and not session._writer.closed:
            assert [call for call in session.open_calls if call.status == "running"] == []
            for call in session.open_calls:
                if call.status == "pending" and call.complete:
                    session.run_tool(call, self.pay)
            self.acknowledged.append(session.add_user("Go on.").id)
            session.close()
        with self.store.resume(self.id) as again:
            again.add_user("And again.")
            stored = again.transcript()
            assert violations(again.history("openai-chat").request, "openai-chat") == []
        assert set(self.acknowledged) <= {message.id for message in stored}
        assert [message.role for message in stored].count("assistant") <= 1 and self.payments <= 1


class Steering:
    """A decision, a follower and a stop, beside the session's live writer."""

    def __init__(self, store, id):
        self.store, self.id, self.session = store, id, store.create(id)
        self.session.add_user("Pay.")
        [self.call] = ask_for_tools(self.session, "pay")
        self.session.hold_tool(self.call)

    def run(self):
        control = self.store.control(self.id)
        control.approve(self.call)
        next(self.store.follow(self.id))
        control.stop()

    def go_on(self):
        session, control = self.session, self.store.control(self.id)
        control.approve(self.call)
        control.stop()
        assert (session.status, session.open_calls) == ("stopped", [])
        session.add_user("Go on.")
        events = self.store.follow(session.id, timeout=60)
        assert any(event.type == "message" and event.message.text == "Go on." for event in events)
        session.close()


class Erasing:
    def __init__(self, store, id):
        self.store, self.id = store, id
        with store.create(id, metadata={"user": id}) as session:
            session.add_user("Forget me.")

    def run(self):
        self.store.erase(metadata={"user": self.id})

    def go_on(self):
        self.run()
        with self.store.resume(self.id, create=True) as session:
            assert session.transcript() == []


def traced(action, at=None):
    """The points that `action` passed. At the one numbered `at`, it is interrupted."""
    points = []

    def hook(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            points.append((frame.f_code.co_filename, frame.f_lineno, event))
            if len(points) - 1 == at:
                raise KeyboardInterrupt

    sys.setprofile(hook)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return points


class Sweep:
    def __init__(self, target, kind=Turn):
        self._kind = kind
        self._target = target + ("&pool_size=1" if "://" in target else "")
        self._ids, self._stuck = map(str, itertools.count()), defaultdict(set)
        self._open()
        self.new_turn().run()  # it imports all that a turn needs

    def _open(self):
        self._store = turnkeep.open(self._target, durability="process", timeout=10)
        self._other_thread = ThreadPoolExecutor(1)

    def new_turn(self):
        return self._kind(self._store, next(self._ids))

    def go_on(self, turn, file, line):
        try:
            self._other_thread.submit(turn.go_on).result(60)
        except Exception as error:
            self._stuck[repr(error).replace(repr(turn.id), "")[:60]].add(f"{file.rpartition('/')[2]}:{line}")
            self._open()

    def finish(self):
        assert not self._stuck, "\n".join(f"{problem}: {sorted(at)}" for problem, at in self._stuck.items())
        self._store.close()


@pytest.mark.parametrize("kind", [Turn, Steering, Erasing])
def test_an_interrupt_at_any_point_leaves_nothing_stuck(target, kind):
    sweep = Sweep(target, kind)
    points = traced(sweep.new_turn().run)
    holders = HOLDERS if kind is Turn else ("leasing.py", "interrupts.py", "processes.py", "threading.py")
    firsts = {point: at for at, point in reversed(list(enumerate(points))) if point[0].endswith(holders)}
    sample = range(SEED % SAMPLE, len(points), SAMPLE if kind is Turn else len(points) // 12)
    chosen = range(len(points)) if FULL else {*sample, *firsts.values()}
    for at in sorted(chosen):
        turn = sweep.new_turn()
        sweep.go_on(turn, *traced(turn.run, at)[-1][:2])
    sweep.finish()
    figure(f"{len(chosen)} of {len(points)} points")


def test_a_writer_cut_short_while_it_reads_a_rivals_entries_never_writes_under_the_rivals_lease(
    store, monkeypatch
):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    session = store.create("s")
    session.add_user("one")
    session.context()
    rival = store.resume("s", takeover=True)
    rival.add_user("two")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Log, "read", interrupted)
        session.history("anthropic")
    with pytest.raises(turnkeep.LeaseLost):
        session.add_user("three")
    assert texts(rival) == ["one", "two"]


def test_real_signals_at_random_instants_leave_nothing_stuck(target):
    sweep, rng, places = Sweep(target), random.Random(SEED), []

    def interrupt(_, frame):
        if frame.f_code.co_filename != __file__:
            places.append((frame.f_code.co_filename, frame.f_lineno))
            raise KeyboardInterrupt

    turn, start = sweep.new_turn(), time.perf_counter()
    turn.run()
    seconds, previous = time.perf_counter() - start, signal.signal(signal.SIGALRM, interrupt)
    try:
        while len(places) < scaled(20, 3000):
            turn, before = sweep.new_turn(), len(places)
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, seconds))
                turn.run()
            except KeyboardInterrupt:
                pass
            signal.setitimer(signal.ITIMER_REAL, 0)
            if len(places) > before:
                sweep.go_on(turn, *places[-1])
                seconds *= 1.005
            else:
                seconds *= 0.95  # the turn that was timed may have been a slow one
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    sweep.finish()
    figure(f"{len(places)} signals at {len(set(places))} lines")
