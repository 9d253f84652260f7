"""Eight workers compete for fifty sessions while they are killed and frozen and the server crashes.

TURNKEEP_TORTURE=full makes it long and TURNKEEP_SEED varies it. Each round has one crash.
"""

import itertools
import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict

import pytest

from tests.support.checker import violations
from tests.support.children import child_environment
from tests.support.fleet_worker import LEASE_SECONDS
from tests.support.waiting import wait_until
from tests.torture.scale import SEED, scaled
from turnkeep import ToolCall, ToolResult

WORKERS, SESSIONS = 8, 50
ROUNDS = scaled(1, 20)


class Fleet:
    def __init__(self, url, folder):
        self._url, self._folder, self._numbers = url, folder, itertools.count()
        self.workers = [self._start() for _ in range(WORKERS)]

    def _start(self):
        seed = f"{SEED}-{next(self._numbers)}"
        journal = self._folder / f"{seed}.jsonl"
        journal.touch()
        command = [
            sys.executable,
            "-m",
            "tests.support.fleet_worker",
            self._url,
            journal,
            str(SESSIONS),
            seed,
        ]
        with open(self._folder / "stderr", "a") as errors:
            worker = subprocess.Popen(command, env=child_environment(), stderr=errors)
        worker.journal = journal
        return worker

    def replace(self, index):
        self.workers[index].kill()
        self.workers[index].wait()
        self.workers[index] = self._start()

    def all_make_progress(self):
        def acknowledged(worker):
            assert worker.poll() is None, self.errors()
            return worker.journal.read_bytes().count(b'["message"')

        for worker, before in [(worker, acknowledged(worker)) for worker in self.workers]:
            wait_until(lambda worker=worker, before=before: acknowledged(worker) > before + 2, 120)

    def stop(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def errors(self):
        return (self._folder / "stderr").read_text()

    def facts(self):
        facts = defaultdict(list)
        for path in self._folder.glob("*.jsonl"):
            for line in path.read_text().split("\n")[:-1]:  # a kill may have cut the last
                kind, *fact = json.loads(line)
                facts[kind].append(tuple(fact))
        return facts


@pytest.fixture
def fleet(target, tmp_path):
    fleet = Fleet(target, tmp_path)
    yield fleet
    fleet.stop()


def test_no_acknowledged_write_is_lost_or_doubled_and_no_writers_interleave(cluster, fleet, open_store):
    rng = random.Random(SEED)
    fleet.all_make_progress()
    for _ in range(ROUNDS):
        chosen = rng.sample(range(WORKERS), 6)
        for index in chosen[:3]:
            fleet.workers[index].send_signal(signal.SIGSTOP)
        for index in chosen[3:5]:
            time.sleep(rng.uniform(0, 0.3))
            fleet.replace(index)
        time.sleep(LEASE_SECONDS * rng.uniform(1.5, 2.5))
        for index in chosen[:2]:  # the third sleeps through the crash
            fleet.workers[index].send_signal(signal.SIGCONT)
        time.sleep(rng.uniform(0, 0.3))
        cluster.stop("immediate")
        try:
            fleet.replace(chosen[5])
            time.sleep(rng.choice([0, 0.5, 2.5]))  # the longest outlasts the workers' patience
        finally:
            cluster.start()
        fleet.workers[chosen[2]].send_signal(signal.SIGCONT)
        fleet.all_make_progress()
    fleet.stop()

    assert fleet.errors() == ""
    facts, store = fleet.facts(), open_store()
    messages, results = Counter(), Counter()
    for info in store.sessions(limit=0):
        with store.resume(info.id) as session:
            transcript = [message for message in session.transcript() if not message.synthetic]
            assert violations(session.history("anthropic").request, "anthropic") == []
            assert not session.recovery.damaged
        tenures = [tenure for tenure, _ in itertools.groupby(map(_tenure, transcript))]
        assert len(tenures) == len(set(tenures)), f"writers interleave in {info.id}"
        whole = [message.text for message in transcript if message.text and not message.interrupted]
        assert len(whole) == len(set(whole)), f"a message is doubled in {info.id}"
        messages.update((info.id, message.id, message.text) for message in transcript)
        for part in (part for message in transcript for part in message.parts):
            if isinstance(part, ToolResult):
                results[info.id, part.call_key, part.output] += 1

    assert facts["message"] and facts["result"]
    assert [fact for fact in facts["message"] if messages[fact] != 1] == []
    assert [fact for fact in facts["result"] if results[fact] != 1] == []
    assert max(Counter(result[:2] for result in results.elements()).values()) == 1
    assert max(Counter(facts["ran"]).values()) == 1
    counts = {kind: len(facts[kind]) for kind in ("message", "result")}
    errors = Counter(code for (code,) in facts["error"])
    print(f"{ROUNDS} rounds, acknowledged: {counts}, errors: {dict(errors)}")


def _tenure(message):
    part = message.parts[0]
    if isinstance(part, ToolCall):
        return part.arguments["tenure"]
    return (part.output if isinstance(part, ToolResult) else message.text).split()[0]
