"""What a page needs of many rows at once: the projects of a list, the durations of a transcript."""

from typing import NamedTuple

from turnkeep.storage.catalog import WORKFLOW_KIND
from turnkeep.storage.codec import Codec, from_column, to_column
from turnkeep.storage.database import Source, batched, placeholders


class Project(NamedTuple):
    directory: str
    sessions: int


def projects(source: Source, codec: Codec) -> list[Project]:
    """Each directory with content, last written first. It counts the sessions that a list shows unasked."""
    sql = (
        "SELECT directory, count(*) FILTER (WHERE parent_id = '' AND archived_at = 0 AND deleted_at = 0)"
        " FROM sessions WHERE namespace = ? AND listed = 1 AND kind <> ?"
        " GROUP BY directory ORDER BY max(updated_at) DESC, directory"
    )
    codec.unlock(source)
    rows = source.query(sql, codec.namespace, WORKFLOW_KIND)
    return [Project(codec.label_from(directory), int(count)) for directory, count in rows]


def forks(source: Source, namespace: str) -> dict[str, list[int]]:
    """The logs of the forks that a list shows, newest first, by the id of the session that they came from."""
    sql = (
        "SELECT forked_from, log FROM sessions WHERE namespace = ? AND forked_from <> '' AND listed = 1"
        " AND parent_id = '' AND archived_at = 0 AND deleted_at = 0 ORDER BY updated_at DESC, log DESC"
    )
    found: dict[str, list[int]] = {}
    for origin, log in source.query(sql, namespace):
        found.setdefault(from_column(origin), []).append(log)
    return found


def durations(source: Source, log: int, keys: list[str]) -> dict[str, float]:
    """Seconds, for those of the calls that this session measured."""
    found: dict[str, float] = {}
    for batch in batched([to_column(key) for key in keys]):
        marks = placeholders(batch)
        sql = f"SELECT key, duration FROM usage WHERE log = ? AND key IN ({marks}) AND duration IS NOT NULL"
        found |= {from_column(key): duration / 1e6 for key, duration in source.query(sql, log, *batch)}
    return found
