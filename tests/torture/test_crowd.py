import os
import time
from contextlib import ExitStack

import turnkeep
from tests.support.children import running_python
from tests.support.turns import texts
from tests.torture.scale import figure, scaled

WORKER = """
    import itertools, os, sys, time, turnkeep
    from tests.support.turns import turn

    path, role, seconds = sys.argv[1:]
    with turnkeep.open(path) as store:
        print("ready")
        sys.stdin.readline()
        deadline, slowest = time.monotonic() + float(seconds), 0
        for count in itertools.count(1):
            began = time.monotonic()
            if role == "reader":
                for info in store.sessions(limit=4):
                    store.read(info.id).transcript()
            elif role == "backup":
                store.backup(path + ".backup")
                os.remove(path + ".backup")
                time.sleep(0.5)
            else:
                with store.resume(f"{role}-{(count - 1) // 50}", create=True) as session:
                    turn(session, f"{count} " + os.urandom(500).hex(), "answer")
            slowest = max(slowest, time.monotonic() - began)
            if time.monotonic() > deadline:
                break
    print(count, slowest)
"""


def test_a_crowd_writes_one_file_with_no_lock_error_and_a_bounded_wal(tmp_path):
    path, seconds = tmp_path / "agent.db", scaled(1, 120)
    writers = [f"writer{index}" for index in range(scaled(6, 16))]
    with turnkeep.open(path) as store, ExitStack() as stack:
        roles = [*writers, "reader", "reader", "backup"]
        children = [stack.enter_context(running_python(WORKER, path, role, seconds)) for role in roles]
        assert [child.stdout.readline() for child in children] == ["ready\n"] * len(roles)
        for child in children:
            print(file=child.stdin, flush=True)
        largest = 0
        while any(child.poll() is None for child in children):
            largest = max(largest, os.path.getsize(f"{path}-wal"))
            time.sleep(0.02)
        assert [child.returncode for child in children] == [0] * len(roles)
        reports = [child.stdout.read().split() for child in children]
        counts = [int(count) for count, _ in reports]
        for writer, count in zip(writers, counts, strict=False):
            stored = [
                text for part in range((count + 49) // 50) for text in texts(store.read(f"{writer}-{part}"))
            ]
            assert [int(text.split()[0]) for text in stored[::2]] == list(range(1, count + 1))
    assert largest < 128 * 2**20
    slowest = max(float(seconds) for _, seconds in reports[:-3])
    figure(
        f"{seconds} s: {sum(counts[:-3]):,} turns, the slowest {slowest:.2f} s; {sum(counts[-3:-1]):,} reads;"
        f" {counts[-1]} backups; largest WAL {largest / 2**20:.1f} MiB"
    )
