import json

import pytest

from tests.support.children import run_python
from tests.torture.scale import SEED, figure, scaled

KILLS_A_STORE = 10


def kill(new_target, kills, sabotage=""):
    targets = [new_target() for _ in range(kills // KILLS_A_STORE)]
    code = "import json, sys; from tests.torture.kills import main; main(*json.loads(sys.argv[1]))"
    done = run_python(code, json.dumps([targets, kills, SEED, sabotage]), timeout=4 * 3600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_random_kills_lose_nothing_rerun_nothing_and_leave_valid_histories(new_target):
    kills = scaled(20, 2000) if "://" in new_target() else scaled(40, 8000)
    report = kill(new_target, kills)
    assert report["faults"] == []
    assert sum(report["during"].values()) == kills and report["acknowledged"] > kills
    figure(f"{kills} kills: {report}")


@pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("removed", "fault"),
    [
        ("commit", "lost"),
        ("fence", ("interleaved", "lost")),
        ("repair", "invalid"),
        ("identity", "crossed"),
        ("cache check", "stale"),
        ("event", "follower"),
    ],
)
def test_the_harness_catches_a_removed_safeguard(new_target, removed, fault):
    faults = kill(new_target, 2000, removed)["faults"]  # it stops at the first fault
    assert any(found.startswith(fault) for found in faults), faults
