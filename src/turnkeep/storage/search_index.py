"""The search index: for each message's position, the set of its words, and nothing else.

Appends never touch it. The table `unindexed` lists the logs that may have grown since they were indexed:
creating a log or taking its lease adds a row, and only indexing it while nobody holds the lease removes it.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from turnkeep.storage.codec import Damaged, to_column
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS, position
from turnkeep.storage.maintenance.lineage import lock_session

# A condition holds if each choice has an option whose keys are all there. A key ending in "*" is a prefix.
Choice = list[list[str]]
Condition = list[Choice]

_KEY = {"sqlite": "rowid", "postgresql": "position"}
_INSERT = {
    "sqlite": "INSERT OR REPLACE INTO search_index (rowid, words) VALUES (?, ?)",
    "postgresql": "INSERT INTO search_index VALUES (?, array_to_tsvector(string_to_array(?, ' ')))"
    " ON CONFLICT (position) DO UPDATE SET words = excluded.words",
}
_PAGES_A_MERGE = 500
_MAX_ROW_BYTES = 700_000  # PostgreSQL refuses a tsvector past 1 MB
_OF_LOG = f"position BETWEEN u.log * {2**NUMBER_BITS} AND u.log * {2**NUMBER_BITS} + {MAX_NUMBER}"


class Backlog(NamedTuple):
    """Entries `indexed` + 1 to `head` of a log are not in the index. `stamp` changes when it is rewritten."""

    log: int
    indexed: int
    stamp: int
    base: int
    head: int
    leased: int
    streaming: int


def backlog(source: Source, namespace: str, after: int, limit: int) -> list[Backlog]:
    rows = source.query(
        "SELECT u.log, u.indexed, u.stamp, logs.base,"
        f" coalesce(s.head, (SELECT max(position) FROM entries WHERE {_OF_LOG}) & {MAX_NUMBER}, 0),"
        " coalesce(s.token, 0),"
        f" CASE WHEN EXISTS (SELECT 1 FROM deltas WHERE {_OF_LOG}) THEN 1 ELSE 0 END"
        " FROM unindexed u JOIN logs ON logs.log = u.log LEFT JOIN sessions s ON s.log = u.log"
        " WHERE u.namespace = ? AND u.log > ? ORDER BY u.log LIMIT ?",
        *(namespace, after, limit),
    )
    if not all(type(value) is int and value >= 0 for row in rows for value in row):
        raise Damaged("a row of the search backlog")
    return [Backlog(*row) for row in rows]


def add(db: Database, tx: Transaction, rows: Sequence[tuple[int, set[str]]]) -> None:
    join = " ".join if db.dialect == "sqlite" else _joined_within_limit
    tx.run_many(_INSERT[db.dialect], [(at, join(keys)) for at, keys in rows])


def _joined_within_limit(keys: set[str]) -> str:
    joined = " ".join(keys)
    if len(joined) > _MAX_ROW_BYTES // 8:
        # Of a huge message, the tags are kept, then ASCII words, then short ones.
        ordered = " ".join(sorted(keys, key=lambda key: (key[0] != "_", not key.isascii(), len(key))))
        joined = ordered.encode()[:_MAX_ROW_BYTES].decode(errors="ignore").rstrip()
    return joined


def advance(db: Database, tx: Transaction, namespace: str, seen: Backlog, indexed: int) -> None:
    """Fails with `Conflict` if the log was indexed, rewritten or pruned since it was `seen`."""
    if finished := indexed >= seen.head and not seen.leased and not seen.streaming:
        # Under this lock, a new writer either shows below or finds the row gone and adds its own.
        lock_session(db, tx, seen.log)
    where = "WHERE namespace = ? AND log = ?"
    sql = f"UPDATE unindexed SET indexed = ? {where} AND indexed = ? AND stamp = ?"
    tx.require(sql, indexed, namespace, seen.log, seen.indexed, seen.stamp)
    if finished:
        tx.run(
            f"DELETE FROM unindexed {where} AND NOT EXISTS"
            " (SELECT 1 FROM sessions WHERE log = ? AND (token <> 0 OR head > ?))",
            *(namespace, seen.log, seen.log, indexed),
        )


def remove(db: Database, tx: Transaction, namespace: str, log: int) -> None:
    tx.run("DELETE FROM unindexed WHERE namespace = ? AND log = ?", namespace, log)
    sql = f"DELETE FROM search_index WHERE {_KEY[db.dialect]} BETWEEN ? AND ?"
    tx.run(sql, position(log, 0), position(log, MAX_NUMBER))


def start_over(db: Database, tx: Transaction, namespace: str, log: int) -> None:
    """Take a log that was rewritten out of the index. The next search puts it back."""
    remove(db, tx, namespace, log)
    sql = (
        "INSERT INTO unindexed SELECT namespace, log, base, ? FROM logs WHERE log = ? ON CONFLICT DO NOTHING"
    )
    tx.run(sql, _new_stamp(), log)


def start_all_over(db: Database, tx: Transaction) -> None:
    """Empty the index of every namespace."""
    tx.run("DELETE FROM unindexed")
    if db.dialect == "sqlite":
        tx.run("INSERT INTO search_index (search_index) VALUES ('delete-all')")
    else:
        tx.run("DELETE FROM search_index")
    sql = "INSERT INTO unindexed SELECT namespace, log, base, ? FROM logs WHERE true ON CONFLICT DO NOTHING"
    tx.run(sql, _new_stamp())


def _new_stamp() -> int:
    return int.from_bytes(os.urandom(5))


def merge(db: Database) -> None:
    """Rewrite FTS5's segments as one, which is when the words of deleted rows really go."""
    if db.dialect == "sqlite":
        sql = "INSERT INTO search_index (search_index) VALUES ('optimize')"
        db.write("index", lambda tx: tx.run(sql), durable=False)


def merge_in_steps(db: Database) -> None:
    """`merge`, in transactions short enough for writers to come between."""

    def step(pages: int, tx: Transaction) -> bool:
        [(before,)] = tx.query("SELECT total_changes()")
        tx.run("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?)", pages)
        return bool(tx.query("SELECT total_changes()")[0][0] - before > 1)

    pages = -_PAGES_A_MERGE  # a negative count starts a merge of everything, and a positive one carries it on
    while db.write("index", partial(step, pages), durable=False):
        pages = _PAGES_A_MERGE


def positions(db: Database, source: Source, log: int) -> list[int]:
    """The positions of a log that the index holds."""
    key = _KEY[db.dialect]
    sql = f"SELECT {key} FROM search_index WHERE {key} BETWEEN ? AND ?"
    return [at for (at,) in source.query(sql, position(log, 0), position(log, MAX_NUMBER))]


def candidates(
    db: Database, namespace: str, condition: Condition, page_size: int, **equal_to: str | None
) -> Iterator[list[int]]:
    """Pages of positions, newest first. `equal_to` keeps to what sessions with those columns read."""
    params: list[Any]
    if db.dialect == "sqlite":
        key, clause = "rowid", "search_index MATCH ?"
        params = [_expression(condition, '"{}"', "*", " AND ", " OR ")]
    else:
        # "+ 0" keeps the planner from walking the primary key in the hope of an early match.
        key, clause = "(position + 0)", "words @@ ?::tsquery"
        params = [_expression(condition, "'{}'", ":*", " & ", " | ")]
    if columns := {column: value for column, value in equal_to.items() if value is not None}:
        clause += (
            f" AND ({key} >> {NUMBER_BITS}) IN (WITH RECURSIVE line(log) AS (SELECT log FROM sessions"
            f" WHERE namespace = ?{''.join(f' AND {column} = ?' for column in columns)}"
            " UNION SELECT parent FROM logs JOIN line ON logs.log = line.log) SELECT log FROM line)"
        )
        params += [namespace, *map(to_column, columns.values())]
    sql = f"SELECT {key} FROM search_index WHERE {clause} AND {key} < ? ORDER BY {key} DESC LIMIT ?"
    below = 2**63 - 1
    while page := [at for (at,) in db.query(sql, *params, below, page_size)]:
        if page[-1] >= below:
            raise Damaged("the search index is out of order")
        yield page
        if len(page) < page_size:
            break
        below, page_size = page[-1], min(page_size * 4, 50_000)


def _expression(condition: Condition, quoted: str, star: str, both: str, either: str) -> str:
    """Keys hold only letters, digits and "_", so quoting needs no escapes."""

    def term(key: str) -> str:
        return quoted.format(key.removesuffix("*")) + (star if key.endswith("*") else "")

    return both.join(
        "(" + either.join(f"({both.join(map(term, option))})" for option in choice) + ")"
        for choice in condition
    )
