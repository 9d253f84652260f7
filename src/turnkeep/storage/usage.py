"""The usage table. A row belongs to the session that paid for it, so a fork counts nothing twice."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from msgspec.structs import astuple

from turnkeep.model.messages import Usage
from turnkeep.model.usage import UsageFact, UsageTotal
from turnkeep.storage import cells
from turnkeep.storage.catalog import time_of
from turnkeep.storage.codec import Codec, to_column
from turnkeep.storage.database import Row, Source, Transaction

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_VALUES = (
    "kind",
    "name",
    "provider",
    "status",
    "turn",
    "started_at",
    "duration",
    "time_to_first_token",
    *_TOKENS,
)
_LABELS = ("workspace", "trace")
# No real count comes near it, and sums of a million such counts still fit in 64 bits.
MAX_TOKENS = 2**40

_PUT = (
    f"INSERT INTO usage (log, key, {', '.join(_VALUES + _LABELS)}) SELECT log, ?, {'?, ' * len(_VALUES)}"
    + ", ".join(f"coalesce(nullif(?, ''), {label})" for label in _LABELS)
    + " FROM sessions WHERE log = ? ON CONFLICT (log, key) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in _VALUES + _LABELS)
)
_FROM = "FROM sessions JOIN usage ON usage.log = sessions.log"
_FACT = ", ".join(["sessions.id", *(f"usage.{column}" for column in ("key", *_LABELS, *_VALUES))])

_FAILED = "usage.status IN ('failed', 'interrupted')"
_REQUEST, _TOOL = "usage.kind = 'request'", "usage.kind = 'tool'"
_SUMS = ", ".join(
    [
        *(
            f"count(*) FILTER (WHERE {kind}{also})"
            for kind in (_REQUEST, _TOOL)
            for also in ("", f" AND {_FAILED}")
        ),
        *(f"sum({column})" for column in _TOKENS),
        *(f"sum(duration) FILTER (WHERE {kind})" for kind in (_REQUEST, _TOOL)),
        "sum(time_to_first_token), count(time_to_first_token)",
    ]
)
# Every time zone's midnight falls on a quarter of an hour, so days can be made up of those.
_QUARTER = 15 * 60 * 10**6
# What to group by, and which facts have it.
GROUPS = {
    "session": ("sessions.id", ""),
    "turn": ("turn", ""),
    "day": (f"started_at / {_QUARTER}", ""),
    "model": ("name", "request"),
    "provider": ("provider", "request"),
    "tool": ("name", "tool"),
    "workspace": ("usage.workspace", ""),
    "trace": ("usage.trace", ""),
    "source": ("sessions.source", ""),
}


class Selection(NamedTuple):
    """Facts of a namespace. None matches everything."""

    codec: Codec
    log: int | None = None
    key: str | None = None
    kind: str | None = None
    workspace: str | None = None
    trace: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    source: str | None = None

    def where(self, source: Source) -> tuple[str, list[Any]]:
        self.codec.unlock(source)
        conditions: dict[str, Any] = {
            "sessions.log = ?": self.log,
            "usage.key = ?": self.key and to_column(self.key),
            "usage.kind = ?": self.kind,
            "usage.workspace = ?": self.workspace and self.codec.label(self.workspace),
            "usage.trace = ?": self.trace and self.codec.label(self.trace),
            "sessions.source = ?": self.source and to_column(self.source),
            "started_at >= ?": self.since and _microseconds_of(self.since),
            "started_at < ?": self.until and _microseconds_of(self.until),
        }
        given = {clause: value for clause, value in conditions.items() if value is not None}
        return " AND ".join(["WHERE sessions.namespace = ?", *given]), [self.codec.namespace, *given.values()]


def put(tx: Transaction, codec: Codec, log: int, facts: Iterable[UsageFact]) -> None:
    """Store facts, each in place of one with the same key. Empty labels are taken from the session."""
    tx.run_many(_PUT, [_row(codec, log, fact) for fact in facts])


def delete(tx: Transaction, log: int, key: str) -> None:
    tx.run("DELETE FROM usage WHERE log = ? AND key = ?", log, to_column(key))


def counted(tokens: Usage | None) -> Usage:
    """Tokens as the table holds them. A nonsensical count from a provider must not cost the reply."""
    *counts, tier = astuple(tokens or Usage())
    sound: list[Any] = [count if type(count) is int and 0 <= count <= MAX_TOKENS else 0 for count in counts]
    sound.append(tier if type(tier) is str else "")
    return Usage(*sound)


def _row(codec: Codec, log: int, fact: UsageFact) -> Row:
    texts = (fact.key, fact.kind, fact.name, fact.provider, fact.status, fact.turn)
    times = (fact.duration, fact.time_to_first_token)
    return (
        *map(to_column, texts),
        _microseconds_of(fact.started_at),
        *(None if seconds is None else round(seconds * 1e6) for seconds in times),
        *astuple(counted(fact.tokens))[: len(_TOKENS)],
        *map(codec.label, (fact.workspace, fact.trace)),
        log,
    )


def _microseconds_of(time: datetime) -> int:
    try:
        aware = time if time.tzinfo else time.astimezone()
    except (ValueError, OverflowError, OSError):  # too far off for a local zone, as `datetime.min` is
        aware = time.replace(tzinfo=UTC)
    return (aware - time_of(0)) // timedelta(microseconds=1)


def facts(source: Source, selection: Selection) -> list[UsageFact]:
    """Oldest first."""
    where, params = selection.where(source)
    rows = source.query(f"SELECT {_FACT} {_FROM} {where} ORDER BY started_at, usage.log, key", *params)
    return [_fact(selection.codec, row) for row in rows]


def _fact(codec: Codec, row: Row) -> UsageFact:
    names = ("session_id", "key", *_LABELS, "kind", "name", "provider", "status", "turn")
    texts: dict[str, Any] = {
        name: cells.text(codec, 0, name, cell) for name, cell in zip(names, row, strict=False)
    }
    started_at, duration, first_token, *tokens = row[len(names) :]
    return UsageFact(
        **texts,
        started_at=time_of(started_at),
        duration=None if duration is None else duration / 1e6,
        time_to_first_token=None if first_token is None else first_token / 1e6,
        tokens=Usage(*tokens),
    )


def total(source: Source, selection: Selection) -> UsageTotal:
    where, params = selection.where(source)
    return _total(source.query(f"SELECT {_SUMS} {_FROM} {where}", *params))


def totals(source: Source, selection: Selection, by: str, zone: tzinfo | None) -> dict[str, UsageTotal]:
    """In the order in which each group first appears."""
    group, kind = GROUPS[by]
    where, params = selection._replace(kind=kind or None).where(source)
    sql = f"SELECT {group}, {_SUMS} {_FROM} {where} GROUP BY 1 ORDER BY min(started_at), 1"
    groups: dict[str, list[Row]] = {}
    for value, *sums in source.query(sql, *params):
        name = (
            time_of(value * _QUARTER).astimezone(zone).date().isoformat()
            if by == "day"
            else cells.text(selection.codec, 0, by, value)
        )
        groups.setdefault(name, []).append(tuple(sums))
    return {name: _total(rows) for name, rows in groups.items()}


def _total(rows: list[Row]) -> UsageTotal:
    *counts, in_requests, in_tools, waited, waits = (
        sum(int(value or 0) for value in column) for column in zip(*rows, strict=True)
    )
    return UsageTotal(
        **dict(zip(UsageTotal.__struct_fields__, counts, strict=False)),
        request_duration=in_requests / 1e6,
        tool_duration=in_tools / 1e6,
        time_to_first_token=waited / waits / 1e6 if waits else None,
    )
