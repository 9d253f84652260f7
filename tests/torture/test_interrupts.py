"""Ctrl-C at each point of a turn where CPython delivers signals: entering a function, and after a C call."""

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
from tests.torture.scale import FULL, SEED, figure, scaled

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
    def __init__(self, target):
        self._target = target + ("&pool_size=1" if "://" in target else "")
        self._ids, self._stuck = map(str, itertools.count()), defaultdict(set)
        self._open()
        self.new_turn().run()  # it imports all that a turn needs

    def _open(self):
        self._store = turnkeep.open(self._target, durability="process", timeout=10)
        self._other_thread = ThreadPoolExecutor(1)

    def new_turn(self):
        self._store.create(id := next(self._ids)).close()
        return Turn(self._store, id)

    def go_on(self, turn, file, line):
        try:
            self._other_thread.submit(turn.go_on).result(60)
        except Exception as error:
            self._stuck[repr(error).replace(repr(turn.id), "")[:60]].add(f"{file.rpartition('/')[2]}:{line}")
            self._open()

    def finish(self):
        assert not self._stuck, "\n".join(f"{problem}: {sorted(at)}" for problem, at in self._stuck.items())
        self._store.close()


def test_an_interrupt_at_any_point_of_a_turn_leaves_nothing_stuck(target):
    sweep = Sweep(target)
    points = traced(sweep.new_turn().run)
    firsts = {point: at for at, point in reversed(list(enumerate(points))) if point[0].endswith(HOLDERS)}
    chosen = range(len(points)) if FULL else {*firsts.values(), *range(SEED % SAMPLE, len(points), SAMPLE)}
    for at in sorted(chosen):
        turn = sweep.new_turn()
        sweep.go_on(turn, *traced(turn.run, at)[-1][:2])
    sweep.finish()
    figure(f"{len(chosen)} of {len(points)} points")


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
