"""Ctrl-C at each point of a turn where CPython delivers signals: entering a function, and after a C call."""

import itertools
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeep
from tests.support.checker import violations
from tests.torture.scale import FULL, SEED, figure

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


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_point_of_a_turn_leaves_nothing_stuck(target):
    one_connection = "&pool_size=1" if "://" in target else ""
    ids, stuck = map(str, itertools.count()), defaultdict(set)

    def new_turn():
        store.create(id := next(ids)).close()
        return Turn(store, id)

    def opened():
        store = turnkeep.open(target + one_connection, durability="process", timeout=2)
        return store, ThreadPoolExecutor(1)

    store, other_thread = opened()
    new_turn().run()
    points = traced(new_turn().run)
    firsts = {point: at for at, point in reversed(list(enumerate(points))) if point[0].endswith(HOLDERS)}
    chosen = range(len(points)) if FULL else {*firsts.values(), *range(SEED % SAMPLE, len(points), SAMPLE)}
    for at in sorted(chosen):
        turn = new_turn()
        file, line, event = traced(turn.run, at)[-1]
        try:
            other_thread.submit(turn.go_on).result(20)
        except Exception as error:
            problem = repr(error).replace(repr(turn.id), "")[:60]
            stuck[problem].add(f"{file.rpartition('/')[2]}:{line} {event}")
            store, other_thread = opened()
    assert not stuck, "\n".join(f"{problem}: {sorted(places)}" for problem, places in stuck.items())
    store.close()
    assert threading.active_count() < 20
    figure(f"{len(chosen)} of {len(points)} points")
