"""What a page needs of many rows at once: the projects of a list, the durations of a transcript."""

from typing import NamedTuple

from turnkeep.storage.catalog import WORKFLOW_KIND
from turnkeep.storage.codec import Codec, from_column, to_column
from turnkeep.storage.database import Source, batched, placeholders


class Project(NamedTuple):
    directory: str
    sessions: int


def projects(
    source: Source, codec: Codec, /, since_us: int = 0, **filters: bool | str | None
) -> list[Project]:
    """Each directory with content, last written first, with a count of what `catalog.page` would give."""
    clauses, params = ["(updated_at >= ? OR appended_at >= ?)"], list[int | str]([since_us] * 2)
    clauses += [] if filters.get("subagents") else ["parent_id = ''"]
    clauses += ["pinned = 1"] if filters.get("pinned") else []
    for name in ("archived", "deleted"):
        if (wanted := filters.get(name, False)) is not None:
            clauses.append(f"{name}_at {'>' if wanted else '='} 0")
    if tool := filters.get("source"):
        clauses.append("source = ?")
        params.append(to_column(str(tool)))
    sql = (
        f"SELECT directory, count(*) FILTER (WHERE {' AND '.join(clauses)})"
        " FROM sessions WHERE namespace = ? AND listed = 1 AND kind <> ?"
        " GROUP BY directory ORDER BY max(updated_at) DESC, directory"
    )
    codec.unlock(source)
    rows = source.query(sql, *params, codec.namespace, WORKFLOW_KIND)
    return [Project(codec.label_from(directory), int(count)) for directory, count in rows]


def sources(source: Source, namespace: str) -> list[str]:
    sql = "SELECT DISTINCT source FROM sessions WHERE namespace = ? AND source <> '' ORDER BY source"
    return [from_column(name) for (name,) in source.query(sql, namespace)]


def forks(source: Source, namespace: str) -> dict[str, list[int]]:
    """The logs of the forks outside the trash, newest first, by the id of the session that they came from."""
    sql = (
        "SELECT forked_from, log FROM sessions WHERE namespace = ? AND forked_from <> '' AND listed = 1"
        " AND parent_id = '' AND deleted_at = 0 ORDER BY updated_at DESC, log DESC"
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
