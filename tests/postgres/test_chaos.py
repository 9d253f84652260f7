"""Eight workers compete for fifty sessions while they are killed and frozen and the server crashes or
fails over.

TURNKEEP_TORTURE=full makes it long and TURNKEEP_SEED varies it. Each round has one crash or one failover.
"""

import itertools
import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict

import psycopg
import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.children import child_environment
from tests.support.failover import Pair
from tests.support.fleet_worker import LEASE_SECONDS
from tests.support.handles import outcomes
from tests.support.tenant_worker import owners_in
from tests.support.waiting import wait_until
from tests.torture.scale import SEED, scaled
from turnkeep import ToolCall, ToolResult

WORKERS, SESSIONS = 8, 50
ROUNDS, FAILOVERS = scaled(1, 20), scaled(1, 5)


class Fleet:
    def __init__(self, url, folder, program="fleet_worker", size=WORKERS):
        self._program = program
        self._url, self._folder, self._numbers = url, folder, itertools.count()
        self.workers = [self._start() for _ in range(size)]

    def _start(self):
        seed = f"{SEED}-{next(self._numbers)}"
        journal = self._folder / f"{seed}.jsonl"
        journal.touch()
        command = [
            sys.executable,
            "-m",
            f"tests.support.{self._program}",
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

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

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
    with Fleet(target, tmp_path) as fleet:
        yield fleet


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
    _audit(fleet, open_store(), f"{ROUNDS} crashes")


@pytest.mark.parametrize("round", range(FAILOVERS))
def test_a_synchronous_standby_has_every_acknowledged_write(tmp_path, round):
    rng = random.Random(f"{SEED} {round}")
    with Pair(synchronous=True) as pair, Fleet(pair.url, tmp_path, size=scaled(4, WORKERS)) as fleet:
        fleet.all_make_progress()
        # Commits pile up that the standby never gets, and the workers find their receipts.
        pair.replica.stop("immediate")
        wait_until(pair.waiting_for_standby)
        for _ in range(2):
            time.sleep(rng.uniform(0.1, 0.4))
            upset = rng.choice(["pg_terminate_backend", "pg_cancel_backend"])
            pair.sql(f"SELECT {upset}(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        fleet.replace(0)
        time.sleep(rng.uniform(0.3, scaled(0.5, 3 * LEASE_SECONDS)))
        pair.fail_over()
        fleet.all_make_progress()
        fleet.stop()
        with turnkeep.open(pair.url) as store:
            _audit(fleet, store, "a synchronous failover")


@pytest.mark.parametrize("round", range(FAILOVERS))
def test_nothing_crosses_sessions_or_tenants_after_a_failover_to_a_lagging_standby(tmp_path, round):
    with Pair() as pair, Fleet(pair.url, tmp_path, "tenant_worker", size=scaled(2, WORKERS)) as fleet:
        fleet.all_make_progress()
        with psycopg.connect(pair.primary.url) as connection:
            # A session made meanwhile would set 32 numbers aside, and then none would be used again.
            connection.execute("LOCK TABLE turnkeep.logs IN SHARE MODE")
            pair.sql("SELECT setval('turnkeep.logs_log_seq', 1000)")
            pair.start_lagging()
        fleet.all_make_progress()
        pair.fail_over()
        fleet.all_make_progress()
        fleet.stop()
        assert fleet.errors() == ""
        facts = fleet.facts()
        with turnkeep.open(pair.url) as store:
            kept = set()
            for namespace in store.namespaces():
                for info in store.namespace(namespace).sessions(limit=0):
                    reader = store.namespace(namespace).read(info.id)
                    assert owners_in(outcomes(reader, info.id)) <= {info.id} and info.id.startswith(namespace)
                    kept.add(info.id)
            assert [problem for problem in store.doctor().problems if problem.is_error] == []

    logs = dict(facts["message"])
    lost = logs.keys() - kept
    reused = {id for id in lost if logs[id] in {logs.get(other) for other in kept}}
    told = dict(facts["refused"])
    assert facts["crossed"] == []
    assert reused & told.keys() and lost <= {*told, *(id for (id,) in facts["retired"])}
    assert {code for codes in told.values() for code in codes} <= {"session_not_found", "lease_lost"}
    print(
        f"{len(lost)} sessions lost, {len(reused)} numbers reused, {len(facts['looked'])} rounds of handles"
    )


def _audit(fleet, store, what):
    assert fleet.errors() == ""
    facts = fleet.facts()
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
    print(f"{what}, acknowledged: {counts}, errors: {dict(errors)}")


def _tenure(message):
    part = message.parts[0]
    if isinstance(part, ToolCall):
        return part.arguments["tenure"]
    return (part.output if isinstance(part, ToolResult) else message.text).split()[0]
