"""Looks at many sessions at once. Each answer comes from one statement, so its rows and deltas agree."""

from collections.abc import Sequence
from typing import NamedTuple

from turnkeep.storage import catalog
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Source, batched, placeholders
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS, position

DeltaRow = tuple[int, bytes]  # its number, and its data

_SESSIONS_A_QUERY = 1000
_INPUT_IS_DUE = (
    "CASE WHEN pending_inputs > 0 AND worker <> '' AND (status <> 'waiting' OR urgent = 1) THEN 1 ELSE 0 END"
)
# Changes with all that a follower shows, but for the deltas. The first two tell a reused log number.
_STAMP = (
    "epoch() || ' ' || created_at || ' ' || head || ' ' || revision || ' ' || token"
    f" || ' ' || status || pending_inputs || {_INPUT_IS_DUE} || ' '"
    " || deleted_at || CASE WHEN expires_at > now_us() THEN '+' ELSE '-' END"
)


class Seen(NamedTuple):
    log: int
    stamp: str = ""
    next_row: int = 0
    last_size: int = -1  # a row is sent again, with more in it, when its commit was in doubt


class Whole(NamedTuple):
    stamp: str
    state: State
    input_is_due: bool  # a worker will add it to the conversation, with nothing more done by anyone
    rows: list[DeltaRow]


def news(source: Source, seen: Sequence[Seen]) -> dict[int, list[DeltaRow] | None]:
    """By log, the deltas that have been added; or None if more than that has changed."""
    found: dict[int, list[DeltaRow] | None] = {}
    for some in batched(seen, _SESSIONS_A_QUERY):
        sql = (
            f"WITH seen(log, stamp, next, size) AS (VALUES {', '.join(['(?, ?, ?, ?)'] * len(some))}),"
            " compared AS MATERIALIZED (SELECT log, next, CASE WHEN"
            f" stamp = (SELECT {_STAMP} FROM sessions WHERE sessions.log = seen.log) AND (size < 0"
            " OR size = (SELECT length(data) FROM deltas WHERE position = next - 1))"
            " THEN 1 ELSE 0 END AS same FROM seen) SELECT log, position, data FROM compared LEFT JOIN deltas"
            f" ON same = 1 AND position BETWEEN next AND (next | {MAX_NUMBER})"
            " WHERE same = 0 OR position IS NOT NULL ORDER BY position"
        )
        values = (value for log, stamp, row, size in some for value in (log, stamp, position(log, row), size))
        for log, at, data in source.query(sql, *values):
            if at is None:
                found[log] = None
            elif (rows := found.setdefault(log, [])) is not None:
                rows.append((at & MAX_NUMBER, bytes(data)))
    return found


def whole(source: Source, logs: Sequence[int]) -> dict[int, Whole]:
    found: dict[int, Whole] = {}
    first = f"log * {2**NUMBER_BITS}"
    for some in batched(logs, _SESSIONS_A_QUERY):
        sql = (
            f"WITH found AS MATERIALIZED (SELECT {_STAMP}, {_INPUT_IS_DUE}, {catalog.STATE_COLUMNS}"
            f" FROM sessions WHERE log IN ({placeholders(some)}))"
            " SELECT position, data, found.* FROM found"
            f" LEFT JOIN deltas ON position BETWEEN {first} AND {first} + {MAX_NUMBER} ORDER BY position"
        )
        for at, data, stamp, is_due, *columns in source.query(sql, *some):
            if (log := columns[0]) not in found and (state := catalog.state_from(source, [tuple(columns)])):
                found[log] = Whole(stamp, state, bool(is_due), [])
            if at is not None:
                found[log].rows.append((at & MAX_NUMBER, bytes(data)))
    return found
