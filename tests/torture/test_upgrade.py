"""Upgrades a large format 1 store, with a kill at each step, while the format 1 release writes to it."""

import itertools
import json
import time

import turnkeep
from tests.support.children import run_python, running_python
from tests.support.released import unpack_release
from tests.torture.scale import figure, scaled
from turnkeep.testing import Fault, environment

# Three real sessions, whose rows are then copied: an entry's checksum does not depend on its log.
FILL = """
import sys, turnkeep
from tests.support.turns import *
store, count = turnkeep.open(sys.argv[1]), int(sys.argv[2])
for status in ("unfinished", "waiting", "idle"):
    with store.create(status) as session:
        for _ in range(3):
            turn(session, "Some words. " * 30)
        if status != "idle":
            session.add_user("go")
        if status == "waiting":
            session.hold_tool(*ask_for_tools(session, "refund"))

numbers = f"WITH RECURSIVE n(n) AS (SELECT 4 UNION ALL SELECT n + 1 FROM n WHERE n < {count}) "
original = "CASE WHEN n % 100 < 2 THEN n % 100 + 1 ELSE 3 END"
same = "namespace, base, head, sealed, last_jump, listed, created_at, kind, title, title_source, directory"
same += ", parent_id, forked_from"
uid = "decode(md5(n::text), 'hex')" if "://" in sys.argv[1] else "randomblob(16)"

def copy(tx):
    tx.run(numbers + f"INSERT INTO logs (log, uid, namespace, base) SELECT n, {uid}, '', 0 FROM n")
    tx.run(
        numbers + f"INSERT INTO sessions (log, id, updated_at, {same})"
        f" SELECT n, id || n, updated_at + n, {same} FROM n JOIN sessions ON log = {original}"
    )
    tx.run(
        numbers + f"INSERT INTO entries SELECT position + (n - {original}) * 4294967296, size, data"
        f" FROM n, (SELECT * FROM entries LIMIT 100) AS e WHERE position / 4294967296 = {original}"
    )
    if "://" in sys.argv[1]:
        tx.run(f"SELECT setval(pg_get_serial_sequence('logs', 'log'), {count})")

store._db.write("fill", copy)
"""
OLD_WRITER = """
import json, select, sys, time, turnkeep
from tests.support.turns import turn
store, waits = turnkeep.open(sys.argv[1]), []
store.create("beside").close()
print(flush=True)
while not select.select([sys.stdin], [], [], 0.02)[0]:
    began = time.perf_counter()
    with store.resume("beside") as session:
        turn(session, str(len(waits)))
    waits.append(time.perf_counter() - began)
print(json.dumps(waits))
"""
UPGRADE = "import sys, turnkeep; turnkeep.open(sys.argv[1]).sessions(status='failed')"


def test_an_upgrade_survives_a_kill_at_each_step_and_the_old_release_writes_on(target, tmp_path):
    release, count = unpack_release(tmp_path / "release"), scaled(700, 100_000)
    filled = run_python(FILL, target, count, env=release, timeout=600)
    assert filled.returncode == 0, filled.stderr

    def is_killed(operation, skip=0):
        done = run_python(
            UPGRADE, target, env=environment(Fault(operation, skip=skip, action="kill")), timeout=600
        )
        assert done.returncode in (0, -9), done.stderr
        return done.returncode == -9

    with running_python(OLD_WRITER, target, env=release) as old:
        old.stdout.readline()
        # The ledger's table and the script; then the first writes of the statuses.
        steps = [("db.migrate.begin", 0), *zip(itertools.repeat("db.migrate.statement"), range(2))]
        steps += [("db.migrate.commit", 0), ("db.status.begin", 0), ("db.status.commit", 1)]
        assert [step for step in steps if not is_killed(*step)] == []
        began = time.perf_counter()
        assert not is_killed("nothing")
        took = time.perf_counter() - began
        print(file=old.stdin, flush=True)
        waits = json.loads(old.stdout.readline())

    with turnkeep.open(target) as store:
        assert store._db.query("SELECT count(*) FROM sessions WHERE status = '' AND id <> 'beside'") == [(0,)]
        for status in ("unfinished", "waiting"):
            found = store.sessions(limit=0, status=status)
            assert len(found) in (count // 100, count // 100 + 1) and all(
                one.id.startswith(status) for one in found
            )
        prompts = [message.text for message in store.read("beside").transcript() if message.is_prompt]
        assert prompts == list(map(str, range(len(waits)))) and store.read("beside").status == "idle"
    figure(
        f"{count:,} sessions: the statuses took {took:.1f} s. The slowest of {len(waits):,} old turns"
        f" took {max(waits):.2f} s, and the median {sorted(waits)[len(waits) // 2] * 1000:.0f} ms"
    )
