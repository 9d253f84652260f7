import gc
import os
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import turnkeep
from tests.support.encryption import encrypt_everything
from tests.support.postgres import Cluster, empty_schemas, find_program

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

ENCRYPTED_IN_CI = ("tests/sessions/",)


def skip_or_fail(reason):
    """A missing program skips its tests on a laptop, and fails them in CI."""
    (pytest.fail if os.environ.get("TURNKEEP_TEST_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """Or each full collection walks all the SDKs and frameworks that earlier tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    """In a folder of their own, since `mktemp` lists all that it has made."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _own_home(_homes, monkeypatch):
    """No test may reach the user's real store, configuration or API keys."""
    (home := _homes / uuid.uuid4().hex[:12]).mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in list(os.environ):
        if name.startswith("XDG_") or name.endswith("_API_KEY") or name in ("TURNKEEP_DB", "TURNKEEP_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres_url():
    if url := os.environ.get("TURNKEEP_TEST_POSTGRES"):
        yield url
        return
    if not find_program("initdb"):
        skip_or_fail("PostgreSQL is not installed, and TURNKEEP_TEST_POSTGRES is not set")
    with Cluster() as cluster:
        yield cluster.url


@pytest.fixture
def new_postgres_target(postgres_url):
    with empty_schemas(postgres_url) as make:
        yield make


def pytest_collection_modifyitems(config, items):
    """Some tests run on encrypted SQLite too. With TURNKEEP_TEST_ENCRYPTED, all do, on both databases."""

    def is_wanted(item):
        kind = getattr(item, "callspec", None) and item.callspec.params.get("new_target")
        if not kind or not kind.startswith("encrypted"):
            return True
        if item.get_closest_marker("own_keys"):
            return False
        is_core = item.nodeid.startswith(ENCRYPTED_IN_CI) and kind == "encrypted-sqlite"
        return is_core or bool(os.environ.get("TURNKEEP_TEST_ENCRYPTED"))

    items[:] = filter(is_wanted, items)


@pytest.fixture(params=["sqlite", "postgresql", "encrypted-sqlite", "encrypted-postgresql"])
def new_target(request, tmp_path, monkeypatch):
    """Makes the targets of new stores, on each database in turn."""
    if request.param.startswith("encrypted"):
        encrypt_everything(monkeypatch)
    if request.param.endswith("postgresql"):
        return request.getfixturevalue("new_postgres_target")
    return lambda: str(tmp_path / f"{uuid.uuid4().hex[:8]}.db")


@pytest.fixture
def target(new_target):
    return new_target()


@pytest.fixture
def open_store(target):
    """Opens `target` once more, with any options, and closes it afterwards."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(turnkeep.open(target, **options))


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def session(store):
    return store.create("s")


@pytest.fixture(scope="session")
def corpus():
    if not (folder := os.environ.get("TURNKEEP_CORPUS")):
        pytest.skip("TURNKEEP_CORPUS is not set")
    return Path(folder)
