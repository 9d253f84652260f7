import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeep
from tests.conftest import skip_or_fail
from tests.support.children import ROOT, child_environment
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import find_program
from tests.support.turns import texts, turn


@pytest.fixture
def pooled(cluster):
    if not find_program("pgbouncer"):
        skip_or_fail("PgBouncer is not installed")
    with pgbouncer(cluster) as url:
        yield url


def test_the_behaviour_suite_passes_through_pgbouncer(pooled):
    files = [f"tests/sessions/test_{name}.py" for name in ("tools", "leases")]
    options = ["-q", "-p", "no:cacheprovider", "-k", "postgresql and not many_processes"]
    environment = child_environment(TURNKEEP_TEST_POSTGRES=pooled, PYTEST_ADDOPTS="")
    command = [sys.executable, "-m", "pytest", *options, *files]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout


def test_more_stores_than_server_connections_migrate_and_write_side_by_side(pooled, schema):
    def work(number):
        with turnkeep.open(f"{pooled}?schema={schema}_{number % 2}", timeout=20) as store:
            with store.create(f"s{number}") as session:
                for step in range(5):
                    turn(session, f"{number}.{step}", "ok")
            return texts(store.read(f"s{number}"))[::2], {info.id for info in store.sessions()}

    with ThreadPoolExecutor(8) as threads:
        for number, (prompts, ids) in enumerate(threads.map(work, range(8))):
            assert prompts == [f"{number}.{step}" for step in range(5)]
            assert {int(id[1:]) % 2 for id in ids} == {number % 2}


def test_a_pooler_that_has_lost_its_server_gives_an_error_and_then_recovers(cluster, pooled, schema):
    url = f"{pooled}?schema={schema}"
    with turnkeep.open(url, timeout=0) as hasty, turnkeep.open(url, timeout=20) as store:
        session = store.create("s")
        cluster.stop("immediate")
        try:
            with pytest.raises(turnkeep.StorageError) as caught:
                hasty.sessions()  # PgBouncer itself would keep this waiting for two minutes
        finally:
            cluster.start()
        assert caught.value.code == "connection_failed"
        session.add_user("after")
        assert texts(store.read("s")) == ["after"]
