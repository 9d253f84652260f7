"""A primary and its streaming replica, behind one URL."""

from contextlib import ExitStack

import psycopg

from tests.conftest import skip_or_fail
from tests.support.postgres import Cluster, find_program
from tests.support.waiting import wait_until


class Pair:
    def __init__(self, *, synchronous=False):
        self._synchronous = synchronous

    def __enter__(self):
        if not find_program("pg_basebackup"):
            skip_or_fail("PostgreSQL is not installed")
        with ExitStack() as stack:
            self.primary = stack.enter_context(Cluster())
            self.replica = stack.enter_context(Cluster(replica_of=self.primary))
            if self._synchronous:
                self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
                self.sql("SELECT pg_reload_conf()")
                wait_until(lambda: self.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
            self._stack = stack.pop_all()
        hosts = f"127.0.0.1:{self.primary.port},127.0.0.1:{self.replica.port}"
        self.url = f"postgresql://turnkeep@{hosts}/postgres?target_session_attrs=read-write"
        return self

    def __exit__(self, *_):
        self._stack.close()

    def sql(self, text):
        with psycopg.connect(self.primary.url, autocommit=True) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else None

    def waiting_for_standby(self):
        return [pid for (pid,) in self.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")]

    def start_lagging(self):
        """The replica has all that was written so far, and gets nothing more."""
        [(written,)] = self.sql("SELECT pg_current_wal_flush_lsn()::text")
        wait_until(lambda: self.sql(f"SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= '{written}'"))
        self.replica.stop("immediate")

    def fail_over(self):
        """To the replica that has been lagging."""
        self.primary.stop("immediate")
        self.replica.start()
        self.replica.promote()
