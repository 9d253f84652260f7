import importlib.util
import re

import pytest

from tests.support.children import run_python
from tests.torture.scale import SEED, figure, scaled


@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="atheris does not run on this platform")
@pytest.mark.parametrize("target_name", ["codec", "streams", "importers", "cursors", "web"])
def test_fuzzing_brings_out_only_turnkeep_errors(target_name, tmp_path):
    bound = scaled("-runs=200", "-max_total_time=120")
    options = [bound, f"-seed={SEED}", "-len_control=0", "-max_len=300", "-rss_limit_mb=4096"]
    done = run_python(
        "from tests.torture.fuzz import main; main()", target_name, *options, cwd=tmp_path, timeout=600
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    figure(f"{target_name}: {re.search('Done .*', done.stderr)[0]}")


PAST_A_LIMIT = """
    import json, resource, sys, time, zstandard, turnkeep

    store = turnkeep.open("agent.db")
    session = store.create()
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with zstandard.open("bomb.jsonl.zst", "wb") as file:
        for _ in range(2048):
            file.write(b" " * 2**20)
    with open("huge.bin", "wb") as file:
        file.truncate(2**32)

    def refused_import():
        report = turnkeep.import_sessions(store, "bomb.jsonl.zst")
        assert "decompresses to over" in repr(report), report
        raise turnkeep.LimitExceeded("reported")

    attempts = {
        "message size": lambda: session.add_user("x" * (400 * 2**20)),
        "nesting": lambda: session.add_user([{"type": "x", "x": nested}]),
        "id length": lambda: store.create("x" * 10**8),
        "checkpoint size": lambda: session.files.delete("huge.bin"),
        "decompressed size": refused_import,
    }
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    for name, attempt in attempts.items():
        began = time.perf_counter()
        try:
            attempt()
        except turnkeep.LimitExceeded:
            print(f"{name}: refused in {time.perf_counter() - began:.3f} s")
    assert session.transcript() == []
"""


def test_input_past_each_limit_is_refused_within_a_gibibyte_of_memory(tmp_path):
    done = run_python(PAST_A_LIMIT, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("refused")) == (0, 5), done.stdout + done.stderr
    figure("; ".join(done.stdout.splitlines()))
