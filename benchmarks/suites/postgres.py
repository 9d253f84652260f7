"""One temporary server on loopback, with fsync on and a database for each store."""

import itertools
from collections.abc import Callable
from functools import partial

import psycopg

import turnkeep
from benchmarks import report, stores, turns
from benchmarks.bench import Bench, finish
from benchmarks.race import race
from tests.support.postgres import Cluster, find_program

OURS, PEER = "turnkeep", "openai-agents SQLAlchemySession (asyncpg)"
_MESSAGES_A_VACUUM = 100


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
        _turns(bench, new_database)
        race_here = partial(race, bench, new_target=new_database, size_of=_size)
        contestants = {
            OURS: stores.turnkeep_sync,
            "turnkeep.aio": stores.turnkeep_aio,
            PEER: stores.sqlalchemy_session,
        }
        append, resume, size = race_here(contestants, bench.sessions)
        report.note("Tables and indexes after a burst of seconds, in which autovacuum has had no turn.")
        report.target("append, faster by mean", append[PEER].mean / append[OURS].mean, at_least=1.5)
        report.target("resume, faster by p50", resume[PEER].p50 / resume[OURS].p50, at_least=1.5)
        report.target("space before any vacuum, smaller", size[PEER] / size[OURS])
        _space(bench, {name: contestants[name] for name in (OURS, PEER)}, new_database)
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


def _turns(bench: Bench, new_database: Callable[[], str]) -> None:
    ways: dict[str, turns.Way] = {
        PEER: turns.sqlalchemy_session,
        "session kept open": turns.kept_open,
        "resumed and closed": turns.resumed,
        "resumed and closed, asyncio": partial(turns.resumed, awaited=True),
        "resumed and closed, in a newly opened store": turns.from_a_new_store,
    }
    joined = [message for messages in bench.sessions for message in messages]
    for messages in (turns.beginning(joined, 20), joined):
        samples = turns.race(ways, messages, new_database, bench.scaled(5, 1))
        report.times(f"A turn after {len(messages):,} messages", samples)
        for name in list(ways)[1:]:
            at_least = 3 if messages is joined and "newly" not in name else None
            report.target(f"{name}, faster by p50", samples[PEER].p50 / samples[name].p50, at_least=at_least)


def _size(url: str) -> int:
    with psycopg.connect(url, autocommit=True) as connection:
        [(size,)] = connection.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    return int(size)


def _space(bench: Bench, contestants: dict[str, stores.Opener], new_database: Callable[[], str]) -> None:
    """Real sessions last hours, so autovacuum, which wakes each minute, lets deleted rows' room be reused."""
    first, more = {}, {}
    for name, opener in contestants.items():
        url, sizes = new_database(), []
        with psycopg.connect(url, autocommit=True) as connection:
            for copy in "ab":
                for index, messages in enumerate(bench.sessions):
                    with opener(url, f"{copy}{index}", True) as handle:
                        for count, message in enumerate(messages, 1):
                            finish(handle.append(message))
                            if count % _MESSAGES_A_VACUUM == 0:
                                _vacuum_what_is_due(connection)
                sizes.append(_size(url))
        first[name], more[name] = sizes[0], sizes[1] - sizes[0]
    report.sizes(f"Size with a plain VACUUM every {_MESSAGES_A_VACUUM} messages", first)
    report.sizes("... and what the same sessions add a second time", more)
    report.target("space, smaller", first[PEER] / first[OURS], at_least=1)
    report.target("growth, smaller", more[PEER] / more[OURS], at_least=1)


def _vacuum_what_is_due(connection: psycopg.Connection) -> None:
    """Like autovacuum, this passes over tiny tables. Its own counters would lag behind such a quick run."""
    due = "SELECT relid::regclass::text FROM pg_stat_user_tables WHERE pg_relation_size(relid) > 8192"
    for (table,) in connection.execute(due).fetchall():
        connection.execute(f"VACUUM {table}")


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
            "a whole turn, resumed and closed": trips(partial(turns.resumed_turn, store, "s")),
        }
    report.table("Round trips", [""], {name: [f"{count:.2f}"] for name, count in counts.items()})
