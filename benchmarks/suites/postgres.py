"""One temporary server on loopback, with fsync on and a database for each store."""

import itertools
from collections.abc import Callable
from functools import partial

import psycopg

import turnkeep
from benchmarks import report, stores
from benchmarks.bench import Bench
from benchmarks.race import race
from tests.support.postgres import Cluster, find_program

OURS, PEER = "turnkeep", "openai-agents SQLAlchemySession (asyncpg)"


def run(bench: Bench) -> None:
    if not find_program("initdb"):
        report.note("Left out: PostgreSQL is not installed.")
        return
    numbers = itertools.count()

    def new_database() -> str:
        name = f"bench_{next(numbers)}"
        with psycopg.connect(cluster.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{cluster.url.rpartition('/')[0]}/{name}"

    with Cluster(fsync=True) as cluster:
        race_here = partial(race, bench, new_target=new_database, size_of=_size)
        contestants = {
            OURS: stores.turnkeep_sync,
            "turnkeep.aio": stores.turnkeep_aio,
            PEER: stores.sqlalchemy_session,
        }
        append, resume, size = race_here(contestants, bench.sessions)
        report.note("Sizes are of tables and indexes after a plain VACUUM, as autovacuum would leave them.")
        report.target("append, faster by mean", append[PEER].mean / append[OURS].mean, at_least=1.5)
        report.target("resume, faster by p50", resume[PEER].p50 / resume[OURS].p50, at_least=1.5)
        report.target("space, smaller", size[PEER] / size[OURS], at_least=1)
        _round_trips(bench, new_database())

        length = bench.scaled(300, 40)
        print()
        report.note(f"The first {length} messages of each session, as a checkpoint holds the whole thread:")
        contestants = {
            OURS: stores.turnkeep_sync,
            "LangGraph PostgresSaver, put alone": stores.langgraph_saver,
            "LangGraph PostgresSaver, DeltaChannel through a graph": stores.langgraph_delta,
        }
        race_here(contestants, [messages[:length] for messages in bench.sessions])


def _size(url: str) -> int:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM")
        [(size,)] = connection.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    return int(size)


def _round_trips(bench: Bench, url: str) -> None:
    with turnkeep.open(url) as store:

        def trips(action: Callable[[], object]) -> int:
            before = store._db.round_trips
            action()
            return store._db.round_trips - before

        messages, resumed = bench.sessions[0], []
        with store.create("s") as session:
            appends = [trips(partial(session.append, [message], format="anthropic")) for message in messages]
        counts = {
            "append, mean": sum(appends) / len(appends),
            "create": trips(store.create),
            "resume": trips(lambda: resumed.append(store.resume("s"))),
            "first history after a resume": trips(lambda: resumed[0].history("anthropic")),
            "close": trips(lambda: resumed[0].close()),
        }
    report.table("Round trips", [""], {name: [f"{count:.2f}"] for name, count in counts.items()})
