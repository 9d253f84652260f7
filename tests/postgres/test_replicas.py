import psycopg
import pytest

import turnkeep
from tests.conftest import skip_or_fail
from tests.support.postgres import Cluster, find_program
from tests.support.turns import texts, turn
from tests.support.waiting import wait_until


def test_a_replica_serves_reads_and_takes_over_a_live_session_when_it_is_promoted():
    if not find_program("pg_basebackup"):
        skip_or_fail("PostgreSQL is not installed")
    with Cluster() as primary, Cluster(replica_of=primary) as replica:
        hosts = f"127.0.0.1:{primary.port},127.0.0.1:{replica.port}"
        with turnkeep.open(
            f"postgresql://turnkeep@{hosts}/postgres?target_session_attrs=read-write"
        ) as store:
            session = store.create("s")
            turn(session, "before")
            [(written,)] = store._db.query("SELECT pg_current_wal_lsn()::text")
            with psycopg.connect(replica.url, autocommit=True) as standby:
                replayed = "SELECT 1 WHERE pg_last_wal_replay_lsn() >= %s::pg_lsn"
                wait_until(lambda: standby.execute(replayed, [written]).fetchone())
            with turnkeep.open(replica.url, read_only=True) as reader:
                assert reader.read("s").history("anthropic").request == session.history("anthropic").request
                assert {hit.session_id for hit in reader.search("before")} == {"s"}
            with (
                turnkeep.open(replica.url) as mistaken,
                pytest.raises(turnkeep.StorageError, match="read-only"),
            ):
                mistaken.create()

            primary.stop("immediate")
            replica.promote()
            session.add_user("after")
            assert texts(store.read("s")) == ["before", "answer to before", "after"]
