"""What a prune needs to know: each session's age, whether it is empty, and the bytes that it holds."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from turnkeep.storage.codec import NOTICE, Codec, Damaged
from turnkeep.storage.database import Row, Source, Transaction, batched, placeholders
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS, note_mark

# What a session gets just by being opened.
SNAPSHOT, CHOICES_NOTE = "project_snapshot", "turnkeep.preferences"
_TRIVIAL_RECORDS = (SNAPSHOT, NOTICE)
_TRIVIAL_MARK = note_mark(CHOICES_NOTE)


class Standing(NamedTuple):
    """Text is as the columns hold it. Times are microseconds."""

    log: int
    id: str
    parent_id: str
    title: str
    updated_at: int
    deleted_at: int
    pinned: int
    head: int
    token: int
    is_empty: int


# A time in the future only holds a session's place in the lists: see `catalog.ABOVE_OTHERS`.
_IDLE_SINCE = "CASE WHEN updated_at > now_us() AND appended_at > 0 THEN appended_at ELSE updated_at END"
_COLUMNS = ", ".join(Standing._fields[:-1]).replace("updated_at", _IDLE_SINCE)
_STANDING = (
    f"SELECT {_COLUMNS}, CASE WHEN listed = 0 AND NOT EXISTS"
    " (SELECT 1 FROM records r WHERE r.log = s.log AND r.kind NOT IN (?, ?)) AND NOT EXISTS"
    " (SELECT 1 FROM marks m WHERE m.log = s.log AND m.name <> ?) THEN 1 ELSE 0 END FROM sessions s"
)


def standings(source: Source, codec: Codec) -> list[Standing]:
    return _checked(
        source.query(
            f"{_STANDING} WHERE namespace = ?", *_TRIVIAL_RECORDS, codec.name(_TRIVIAL_MARK), codec.namespace
        )
    )


def locked_standing(tx: Transaction, codec: Codec, log: int) -> Standing | None:
    rows = tx.query(
        f"{_STANDING} WHERE log = ? FOR UPDATE", *_TRIVIAL_RECORDS, codec.name(_TRIVIAL_MARK), log
    )
    return _checked(rows)[0] if rows else None


def _checked(rows: list[Row]) -> list[Standing]:
    try:
        return msgspec.convert(rows, list[Standing])
    except msgspec.ValidationError as error:
        raise Damaged(f"a session's row: {error}") from error


def parents(source: Source, namespace: str) -> dict[int, int | None]:
    """For each log, the one that it shares entries with."""
    return dict(source.query("SELECT log, parent FROM logs WHERE namespace = ?", namespace))


def sizes(source: Source, logs: Sequence[int]) -> dict[int, int]:
    """The stored bytes of each log. A blob counts in equal shares towards those that use it."""
    first = f"l.log * {2**NUMBER_BITS}"
    sql = (
        "SELECT l.log, (SELECT coalesce(sum(length(data)), 0) FROM entries"
        f" WHERE position BETWEEN {first} AND {first} + {MAX_NUMBER})"
        " + (SELECT coalesce(sum(length(data)), 0) FROM records r WHERE r.log = l.log)"
        " + (SELECT coalesce(sum(length(b.data) / (SELECT count(*) FROM blob_uses o"
        " WHERE o.namespace = b.namespace AND o.digest = b.digest)), 0) FROM blob_uses u"
        " JOIN blobs b ON b.namespace = u.namespace AND b.digest = u.digest WHERE u.log = l.log) FROM logs l"
    )
    found: dict[int, int] = {}
    for batch in batched(logs):
        rows = source.query(f"{sql} WHERE l.log IN ({placeholders(batch)})", *batch)
        found.update((log, int(size)) for log, size in rows)
    return found


def old_usage(source: Source, namespace: str, before: int, spared: Collection[int]) -> dict[int, int]:
    """How many usage facts each session has from before that time. Log 0 stands for the erased ones."""
    rows = source.query(
        "SELECT usage.log, count(*) FROM sessions JOIN usage ON usage.log = sessions.log"
        " WHERE namespace = ? AND started_at < ? GROUP BY usage.log"
        " UNION ALL SELECT 0, count(*) FROM erased_usage WHERE namespace = ? AND started_at < ?",
        *(namespace, before, namespace, before),
    )
    return {log: count for log, count in rows if count and log not in spared}


def delete_usage(tx: Transaction, namespace: str, logs: Sequence[int], before: int) -> None:
    if 0 in logs:
        tx.run("DELETE FROM erased_usage WHERE namespace = ? AND started_at < ?", namespace, before)
    tx.run_many("DELETE FROM usage WHERE log = ? AND started_at < ?", [(log, before) for log in logs])


def has_neighbours(source: Source, namespace: str) -> bool:
    """Whether another namespace has sessions."""
    others = " OR ".join(f"EXISTS (SELECT 1 FROM sessions WHERE namespace {side} ?)" for side in "<>")
    return bool(source.query(f"SELECT 1 WHERE {others}", namespace, namespace))
