"""The search index: for each message's position, the set of its words, and nothing else.

Appends never touch it. The table `unindexed` lists the logs that may have grown since they were indexed:
creating a log or taking its lease adds a row, and only indexing it while nobody holds the lease removes it.
"""

import os
from collections.abc import Iterator, Set
from typing import NamedTuple
from zlib import crc32

import msgspec

from turnkeep.storage.catalog import MOST_MISSING, WORKFLOW_KIND, revealed
from turnkeep.storage.codec import Codec, Damaged
from turnkeep.storage.database import Database, Source, Transaction, batched, placeholders
from turnkeep.storage.encryption import cells
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS, position
from turnkeep.storage.maintenance.lineage import lock_session

# A condition holds if each choice has an option whose keys are all there. A key ending in "*" is a prefix.
Choice = list[list[str]]
Condition = list[Choice]

CHECKSUM_PRIME = 1_000_003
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
        # A `head` far past the last entry is damaged, and a search must not walk up to it.
        f" CASE WHEN s.head - s.sealed < {MOST_MISSING} THEN s.head ELSE"
        f" coalesce((SELECT max(position) FROM entries WHERE {_OF_LOG}) & {MAX_NUMBER}, 0) END,"
        " coalesce(s.token, 0),"
        f" CASE WHEN EXISTS (SELECT 1 FROM deltas WHERE {_OF_LOG}) THEN 1 ELSE 0 END"
        " FROM unindexed u JOIN logs ON logs.log = u.log LEFT JOIN sessions s ON s.log = u.log"
        " WHERE u.namespace = ? AND u.log > ? ORDER BY u.log LIMIT ?",
        *(namespace, after, limit),
    )
    if not all(type(value) is int and value >= 0 for row in rows for value in row):
        raise Damaged("a row of the search backlog")
    return [Backlog(*row) for row in rows]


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
    sql = f"DELETE FROM search_index WHERE {db.index.position} BETWEEN ? AND ?"
    tx.run(sql, position(log, 0), position(log, MAX_NUMBER))


def start_over(db: Database, tx: Transaction, namespace: str, log: int) -> None:
    """Take a log that was rewritten out of the index. The next search puts it back."""
    remove(db, tx, namespace, log)
    sql = (
        "INSERT INTO unindexed SELECT namespace, log, base, ? FROM logs WHERE log = ? ON CONFLICT DO NOTHING"
    )
    tx.run(sql, _new_stamp(), log)


def start_all_over(db: Database, tx: Transaction, *, damaged: bool = False) -> None:
    """Empty the index of every namespace."""
    tx.run("DELETE FROM unindexed")
    db.index.clear(tx, damaged=damaged)
    sql = "INSERT INTO unindexed SELECT namespace, log, base, ? FROM logs WHERE true ON CONFLICT DO NOTHING"
    tx.run(sql, _new_stamp())


def _new_stamp() -> int:
    return int.from_bytes(os.urandom(5))


def share_of_checksum(at: int, keys: Set[str]) -> int:
    """What the message at this position adds to `Upkeep.index_checksum`."""
    return sum(map(crc32, map(str.encode, keys))) * (at % CHECKSUM_PRIME + 1)


def positions(db: Database, source: Source, log: int) -> list[int]:
    """The positions of a log that the index holds."""
    key = db.index.position
    sql = f"SELECT {key} FROM search_index WHERE {key} BETWEEN ? AND ?"
    return [at for (at,) in source.query(sql, position(log, 0), position(log, MAX_NUMBER))]


def candidates(
    db: Database,
    codec: Codec,
    condition: Condition,
    page_size: int,
    written_since: int | None,
    **equal_to: str | None,
) -> Iterator[list[int]]:
    """Pages of positions, highest first. `equal_to` keeps to what sessions with those columns read."""
    key, clause = db.index.order, db.index.matches
    params: list[str | int] = [_expression(_as_stored(codec, condition), *db.index.syntax)]
    if columns := {column: value for column, value in equal_to.items() if value is not None}:
        clause += (
            f" AND ({key} >> {NUMBER_BITS}) IN (WITH RECURSIVE line(log) AS (SELECT log FROM sessions"
            f" WHERE namespace = ?{''.join(f' AND {column} = ?' for column in columns)}"
            " UNION SELECT parent FROM logs JOIN line ON logs.log = line.log) SELECT log FROM line)"
        )
        params += [codec.namespace, *(cells.stored(codec, 0, *pair) for pair in columns.items())]
    if written_since is not None:
        recent = "FROM sessions WHERE namespace = ? AND updated_at >= ?"
        clause += (  # "+ 0" keeps the planner from walking all sessions for the lowest log
            f" AND {key} >= (SELECT min(log + 0) {recent}) * {2**NUMBER_BITS}"
            f" AND ({key} >> {NUMBER_BITS}) IN (SELECT log {recent})"
        )
        params += [codec.namespace, written_since] * 2
    sql = f"SELECT {key} FROM search_index WHERE {clause} AND {key} < ? ORDER BY {key} DESC LIMIT ?"
    below = 2**63 - 1
    while page := [at for (at,) in db.query(sql, *params, below, page_size)]:
        if page[-1] >= below:
            raise Damaged("the search index is out of order")
        yield page
        if len(page) < page_size:
            break
        below, page_size = page[-1], page_size * 4


class Standing(NamedTuple):
    """A log and its session. Times are microseconds, and 0 where only forks are left of it."""

    written_at: int
    log: int
    base: int
    sorted_at: int
    is_shown: int  # it has a session, outside the trash


def standings(source: Source, namespace: str, logs: list[int]) -> list[Standing]:
    """Those of other namespaces are left out."""
    rows = []
    for batch in batched(logs):
        rows += source.query(
            "SELECT CASE WHEN s.appended_at > s.updated_at THEN s.appended_at"
            " ELSE coalesce(s.updated_at, 0) END,"
            " logs.log, logs.base, coalesce(s.updated_at, 0), CASE WHEN s.deleted_at = 0 THEN 1 ELSE 0 END"
            " FROM logs LEFT JOIN sessions s ON s.log = logs.log"
            f" WHERE logs.log IN ({placeholders(batch)}) AND logs.namespace || '' = ?",
            *(*batch, namespace),
        )
    try:
        return msgspec.convert(rows, list[Standing])
    except msgspec.ValidationError as error:
        raise Damaged(f"a session's row: {error}") from error


def time_of_nth_newest(source: Source, namespace: str, count: int) -> int | None:
    sql = "SELECT updated_at FROM sessions WHERE namespace = ? ORDER BY updated_at DESC LIMIT 1 OFFSET ?"
    return next((at for (at,) in source.query(sql, namespace, count) if type(at) is int), None)


def titled(source: Source, codec: Codec, word: str) -> list[int]:
    """The sessions whose title may hold this folded word. One taken from the first prompt does not count."""
    where = (
        "FROM sessions WHERE namespace = ? AND title_source IN ('user', 'generated')"
        f" AND listed = 1 AND deleted_at = 0 AND kind <> '{WORKFLOW_KIND}'"
    )
    if codec.encrypts:
        rows = source.query(f"SELECT log, title {where}", codec.namespace)
        titles = ((log, revealed(codec, log, "title", title)) for log, title in rows)
        return [log for log, title in titles if word.lower() in title.lower() or not title.isascii()]
    where += " AND (lower(title) LIKE ? OR length(title) <> octet_length(title) OR substr(title, 1, 1) = ?)"
    rows = source.query(
        f"SELECT log {where}", codec.namespace, f"%{word}%", "\x1b"
    )  # which marks an encoded one
    return [log for (log,) in rows]


def _as_stored(codec: Codec, condition: Condition) -> Condition:
    """A prefix that the index cannot serve is left to the check against the text."""

    def stored(option: list[str]) -> list[str]:
        starts = (codec.index_prefix(key[:-1]) for key in option if key.endswith("*"))
        whole = codec.index_keys({key for key in option if not key.endswith("*")})
        return [*sorted(whole), *(start + "*" for start in starts if start is not None)]

    choices = [list(map(stored, choice)) for choice in condition]
    return [choice for choice in choices if all(choice)]


def _expression(condition: Condition, quoted: str, star: str, both: str, either: str) -> str:
    """Keys hold only letters, digits and "_", so quoting needs no escapes."""

    def term(key: str) -> str:
        return quoted.format(key.removesuffix("*")) + (star if key.endswith("*") else "")

    return both.join(
        "(" + either.join(f"({both.join(map(term, option))})" for option in choice) + ")"
        for choice in condition
    )
