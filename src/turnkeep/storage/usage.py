"""The usage table. A row belongs to the session that paid for it, so a fork counts nothing twice."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import astuple, replace

from turnkeep.model.messages import Usage
from turnkeep.model.prices import PICO, Prices, dollars
from turnkeep.model.usage import UsageFact
from turnkeep.storage.catalog import time_of
from turnkeep.storage.codec import Codec, from_column, to_column
from turnkeep.storage.database import Row, Source, Transaction
from turnkeep.storage.encryption import cells

TOKENS = Usage.__struct_fields__[:-1]
_TEXTS = ("kind", "name", "provider", "status", "turn")
VALUES = (*_TEXTS, "started_at", "duration", "time_to_first_token", *TOKENS, "service_tier", "cost")
_LABELS = ("workspace", "trace")
# No real count comes near it, and sums of a million such counts still fit in 64 bits.
MAX_TOKENS = 2**40
_EPOCH, _MICROSECOND = time_of(0), timedelta(microseconds=1)

_PUT = (
    f"INSERT INTO usage (log, key, {', '.join(VALUES + _LABELS)}) SELECT log, ?, {'?, ' * len(VALUES)}"
    + ", ".join(f"coalesce(nullif(?, ''), {label})" for label in _LABELS)
    + " FROM sessions WHERE log = ? ON CONFLICT (log, key) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in VALUES + _LABELS)
)
_COLUMNS = ("key", *_LABELS, *VALUES)
_OF_SESSIONS = (
    f"SELECT sessions.id AS session_id, {', '.join(f'usage.{column}' for column in _COLUMNS)},"
    " source, usage.log FROM sessions JOIN usage ON usage.log = sessions.log WHERE namespace = ?"
)
_BLANKED = ", ".join("''" if column in (*_LABELS, "turn") else column for column in _COLUMNS)
_OF_THE_ERASED = f"SELECT '', {_BLANKED}, source, 0 FROM erased_usage WHERE namespace = ?"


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

    def facts(self, source: Source) -> tuple[str, list[Any]]:
        """What follows FROM, and its parameters."""
        self.codec.unlock(source)
        conditions: dict[str, Any] = {
            "log = ?": self.log,
            "key = ?": self.key and to_column(self.key),
            "kind = ?": self.kind,
            "workspace = ?": self.workspace and self.codec.label(self.workspace),
            "trace = ?": self.trace and self.codec.label(self.trace),
            "source = ?": self.source and to_column(self.source),
            "started_at >= ?": self.since and _microseconds_of(self.since),
            "started_at < ?": self.until and _microseconds_of(self.until),
        }
        given = {clause: value for clause, value in conditions.items() if value is not None}
        tables = [_OF_SESSIONS, _OF_THE_ERASED] if self.log is None else [_OF_SESSIONS]
        sql = f"({' UNION ALL '.join(tables)}) AS facts WHERE {' AND '.join(given) or 'TRUE'}"
        return sql, [*[self.codec.namespace] * len(tables), *given.values()]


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
    *counts, tier = astuple(counted(fact.tokens))
    times = (fact.duration, fact.time_to_first_token)
    return (
        *map(to_column, texts),
        _microseconds_of(fact.started_at),
        *(None if seconds is None else round(seconds * 1e6) for seconds in times),
        *counts,
        to_column(tier),
        None if fact.cost is None else round(dollars(fact.cost, "a request's cost") * PICO),
        *map(codec.label, (fact.workspace, fact.trace)),
        log,
    )


def _microseconds_of(time: datetime) -> int:
    try:
        aware = time if time.tzinfo else time.astimezone()
    except (ValueError, OverflowError, OSError):  # too far off for a local zone, as `datetime.min` is
        aware = time.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


def facts(source: Source, selection: Selection) -> list[UsageFact]:
    """Oldest first. Only one that came with a cost of its own has one."""
    selected, params = selection.facts(source)
    sql = f"SELECT session_id, {', '.join(_COLUMNS)} FROM {selected} ORDER BY started_at, log, key"
    rows = source.query(sql, *params)
    return [_fact(selection.codec, row) for row in rows]


def _fact(codec: Codec, row: Row) -> UsageFact:
    names = ("session_id", "key", *_LABELS, *_TEXTS)
    texts: dict[str, Any] = {
        name: cells.text(codec, 0, name, cell) for name, cell in zip(names, row, strict=False)
    }
    started_at, duration, first_token, *tokens, tier, cost = row[len(names) :]
    return UsageFact(
        **texts,
        started_at=time_of(started_at),
        duration=None if duration is None else duration / 1e6,
        time_to_first_token=None if first_token is None else first_token / 1e6,
        tokens=replace(Usage(*tokens), service_tier=from_column(tier)),
        cost=None if cost is None else Decimal(cost) / PICO,
    )


def priced(fact: UsageFact, prices: Prices) -> UsageFact:
    """A request that was cut short before any token was counted is free. One that ended so is unknown."""
    if fact.kind == "tool" or fact.cost is not None:
        return fact
    if not fact.tokens.total_tokens:
        return fact if fact.status == "completed" else replace(fact, cost=Decimal(0))
    return replace(
        fact, cost=prices.cost(fact.name, fact.provider, fact.started_at.astimezone(UTC), fact.tokens)
    )
