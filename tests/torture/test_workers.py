"""Four workers answer many chats while they are killed and terminated, and the database restarts."""

import asyncio
import itertools
import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import pytest

import turnkeep
from tests.conftest import skip_or_fail
from tests.support.checker import violations
from tests.support.children import child_environment
from tests.support.event_loop import eventually
from tests.support.postgres import Cluster, find_program
from tests.torture.scale import SEED, figure, scaled
from turnkeep import aio

WORKERS, CHATS, TENANTS = 4, scaled(20, 200), ["acme", "globex", "initech"]
# In each round every chat gets two prompts, some workers get a signal, and the database restarts.
ROUNDS, SIGNALS, SECONDS = scaled(1, 5), scaled(2, 8), scaled(2, 20)
PROMPTS = 2 * ROUNDS


class Fleet:
    def __init__(self, target, folder):
        self._target, self._folder, self._numbers = target, folder, itertools.count()
        self.all, self.signals = [], Counter()
        self._current = [self._start() for _ in range(WORKERS)]

    def _start(self):
        seed = f"{SEED}-{next(self._numbers)}"
        journal = self._folder / f"{seed}.jsonl"
        journal.touch()
        command = [sys.executable, "-m", "tests.support.chat_worker", self._target, journal, seed]
        with open(self._folder / "stderr", "a") as errors:
            self.all.append(subprocess.Popen(command, env=child_environment(), stderr=errors))
        self.all[-1].journal = journal
        return self.all[-1]

    async def replace_one(self, rng):
        """One that has got as far as a tool, so that the signal lands in work."""
        how, workers = (signal.SIGKILL, signal.SIGTERM)[self.signals.total() % 2], self._current
        busy = await eventually(lambda: [one for one in workers if one.journal.stat().st_size], 120)
        (chosen := rng.choice(busy)).send_signal(how)
        workers[workers.index(chosen)] = self._start()
        self.signals[how.name] += 1

    async def all_are_up(self):
        await eventually(
            lambda: all(worker.journal.with_suffix(".up").exists() for worker in self._current), 120
        )

    def stop(self):
        for worker in self.all:
            worker.kill()
            worker.wait()

    def tool_runs(self):
        lines = (line for worker in self.all for line in worker.journal.read_text().splitlines())
        return Counter(tuple(json.loads(line)) for line in lines)


async def patiently(action):
    """As a client does: the same request again, until the database is back."""
    while True:
        try:
            return await action()
        except turnkeep.StorageError as error:
            assert error.code in ("connection_failed", "commit_unknown", "lock_timeout"), error
            await asyncio.sleep(0.1)


async def torture(store, fleet, cluster, chats):
    rng, front = random.Random(SEED), aio.Worker(store, print)
    approved, denied = set(), set()

    async def person(tenant, id, round):
        for prompt in chats[tenant, id][2 * round : 2 * round + 2]:
            await asyncio.sleep(rng.uniform(0, SECONDS / 2))
            await patiently(lambda prompt=prompt: front.submit(id, prompt, namespace=tenant, key=prompt))

    async def decide():
        held = [
            (tenant, one.session_id, one.call.key)
            for tenant in TENANTS
            for one in await store.namespace(tenant).waiting_calls()
        ]
        assert not fleet.tool_runs().keys() & held, "a held call ran"
        await asyncio.gather(*(patiently(lambda key=key: decide_one(*key)) for key in held))

    async def decide_one(tenant, id, call):
        control, key = await store.namespace(tenant).control(id), (tenant, id, call)
        if key not in approved and (key in denied or rng.random() < 0.4):
            denied.add(key)
            await control.deny(call, "no")
        else:
            approved.add(key)
            await control.approve(call)

    async def is_over():
        views = [store.namespace(tenant) for tenant in TENANTS]
        statuses = {info.status for view in views for info in await view.sessions(limit=0)}
        return statuses <= {"idle", "failed"}

    async def chaos():
        for number in range(SIGNALS):
            await asyncio.sleep(rng.uniform(0, SECONDS / SIGNALS))
            await fleet.replace_one(rng)
            if cluster and number == SIGNALS // 2:
                await asyncio.to_thread(cluster.stop, "immediate")
                await asyncio.sleep(rng.choice(scaled([0.3], [0, 0.5, 3])))  # the longest outlasts the leases
                await asyncio.to_thread(cluster.start)

    async def rounds():
        for round in range(ROUNDS):
            await fleet.all_are_up()
            await asyncio.gather(chaos(), *(person(*chat, round) for chat in chats))

    running, deadline = asyncio.create_task(rounds()), time.monotonic() + scaled(180, 900)
    while not (running.done() and not running.result() and await patiently(is_over)):
        assert time.monotonic() < deadline, "some sessions were left unfinished"
        await patiently(decide)
        await asyncio.sleep(0.2)
    return approved, denied


@pytest.mark.parametrize("database", scaled(["postgresql"], ["postgresql", "sqlite"]))
def test_every_prompt_is_answered_once_and_no_tool_runs_twice_or_unapproved(database, tmp_path):
    rng = random.Random(SEED)
    tools = ["plain", "plain plain", "plain guarded", "guarded guarded"]
    chats = {
        (rng.choice(TENANTS), f"chat{chat}"): [f"{chat}.{n} {rng.choice(tools)}" for n in range(PROMPTS)]
        for chat in range(CHATS)
    }
    with ExitStack() as stack:
        cluster = None
        if database == "postgresql":
            if not find_program("initdb"):
                skip_or_fail("PostgreSQL is not installed")
            cluster = stack.enter_context(Cluster())
        target = cluster.url if cluster else str(tmp_path / "store.db")
        store = stack.enter_context(turnkeep.open(target, timeout=2))
        fleet = Fleet(target, tmp_path)
        stack.callback(fleet.stop)
        approved, denied = asyncio.run(torture(aio.Store(store), fleet, cluster, chats))
        fleet.stop()

        runs, unknown, cut = fleet.tool_runs(), 0, 0
        assert max(runs.values()) == 1 and not denied & runs.keys()
        for (tenant, id), prompts in chats.items():
            reader = store.namespace(tenant).read(id)
            transcript = reader.transcript()
            assert reader.status == "idle", reader.ending
            said = [one.text for one in transcript if one.is_prompt or one.text.startswith("answer")]
            whole = [one.text for one in transcript if one.text in said and not one.interrupted]
            assert whole == [text for prompt in prompts for text in (prompt, f"answer to {prompt}")]
            assert violations(reader.history("anthropic").request, "anthropic") == []
            cut += sum(message.interrupted for message in transcript)
            for call in (call for message in transcript for call in message.tool_calls if call.complete):
                key = (tenant, id, call.key)
                assert call.name == "plain" or key in approved or key not in runs
                assert call.status == "unknown" or (
                    call.status == "finished" and (key in runs) != (key in denied)
                )
                unknown += call.status == "unknown"
    assert "Traceback" not in (tmp_path / "stderr").read_text(), (tmp_path / "stderr").read_text()[-3000:]
    assert approved and denied
    figure(
        f"{database}: {CHATS * PROMPTS} prompts in {CHATS} chats, {dict(fleet.signals)},"
        f" {ROUNDS * bool(cluster)} restarts;"
        f" {len(runs)} tool runs, {len(approved)} approved, {len(denied)} denied,"
        f" {unknown} unknown, {cut} replies cut"
    )
