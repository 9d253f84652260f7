"""These tests stop, reconfigure and cut off their server, so it is always one of their own."""

import uuid
from pathlib import Path

import psycopg
import pytest

from tests.conftest import skip_or_fail
from tests.support.postgres import Cluster, find_program
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def cluster():
    if not find_program("initdb"):
        skip_or_fail("PostgreSQL is not installed")
    cluster = Cluster()
    Path(cluster.data, "pg_hba.conf").write_text(
        "host all turnkeep 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
    )
    with cluster:
        yield cluster


@pytest.fixture
def schema():
    return f"test_{uuid.uuid4().hex}"


@pytest.fixture
def target(cluster, schema):
    return f"{cluster.url}?schema={schema}"


@pytest.fixture
def admin(cluster, schema):
    """The administrator's own connection."""
    with psycopg.connect(cluster.url, autocommit=True, options=f"-c search_path={schema}") as connection:
        yield connection


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy, schema):
    return f"postgresql://turnkeep@127.0.0.1:{proxy.port}/postgres?sslmode=disable&schema={schema}"
