"""Sums of usage facts. The database sums the requests that are priced alike, and each sum is priced once."""

from datetime import tzinfo
from decimal import Decimal

from turnkeep.model.messages import Usage
from turnkeep.model.prices import PICO, Prices
from turnkeep.model.usage import UsageTotal
from turnkeep.storage.catalog import time_of
from turnkeep.storage.codec import from_column
from turnkeep.storage.database import Row, Source, placeholders
from turnkeep.storage.encryption import cells
from turnkeep.storage.usage import TOKENS, Selection

_FAILED = "status IN ('failed', 'interrupted')"
_REQUEST, _TOOL = "kind = 'request'", "kind = 'tool'"
_SUMS = ", ".join(
    [
        *(
            f"count(*) FILTER (WHERE {kind}{also})"
            for kind in (_REQUEST, _TOOL)
            for also in ("", f" AND {_FAILED}")
        ),
        *(f"sum({column})" for column in TOKENS),
        *(f"sum(duration) FILTER (WHERE {kind})" for kind in (_REQUEST, _TOOL)),
        "sum(time_to_first_token), count(time_to_first_token)",
        "sum(cost / 1000000), sum(cost % 1000000)",  # in two halves, which cannot overflow
    ]
)
# Every time zone's midnight falls on a quarter of an hour, so days can be made up of those.
_QUARTER = 15 * 60 * 10**6
_DAY = 96 * _QUARTER
# What to group by, and which facts have it.
GROUPS = {
    "session": ("session_id", ""),
    "turn": ("turn", ""),
    "day": (f"started_at / {_QUARTER}", ""),
    "model": ("name", "request"),
    "provider": ("provider", "request"),
    "tool": ("name", "tool"),
    "workspace": ("workspace", ""),
    "trace": ("trace", ""),
    "source": ("source", ""),
}
# A request's class is one of these, or else the number of thresholds that its input passes.
_SETTLED, _UNKNOWN = -1, -2
_CLASS = (
    f"CASE WHEN cost IS NOT NULL OR {_TOOL} THEN {_SETTLED}"
    f" WHEN input_tokens + output_tokens = 0"
    f" THEN CASE WHEN status = 'completed' THEN {_UNKNOWN} ELSE {_SETTLED} END"
    " WHEN cache_read_tokens + cache_write_tokens > input_tokens"
    f" OR cache_write_1h_tokens > cache_write_tokens THEN {_UNKNOWN}"
)


def total(source: Source, selection: Selection, prices: Prices) -> UsageTotal:
    return _total(_sums(source, selection, prices, "0 + 0"), prices)


def totals(
    source: Source, selection: Selection, prices: Prices, by: str, zone: tzinfo | None
) -> dict[str, UsageTotal]:
    """In the order in which each group first appears."""
    group, kind = GROUPS[by]
    groups: dict[str, list[Row]] = {}
    for row in _sums(source, selection._replace(kind=kind or None), prices, group):
        if by == "day":
            name = time_of(row[0] * _QUARTER).astimezone(zone).date().isoformat()
        else:
            name = cells.text(selection.codec, 0, by, row[0])
        groups.setdefault(name, []).append(row)
    return {name: _total(rows, prices) for name, rows in groups.items()}


def _sums(source: Source, selection: Selection, prices: Prices, group: str) -> list[Row]:
    facts, params = selection.facts(source)
    steps = "".join(f" WHEN input_tokens <= {size} THEN {n}" for n, size in enumerate(prices.thresholds()))

    def query(period: str, *names: str) -> list[Row]:
        return source.query(
            f"SELECT {group}, name, provider, service_tier, {_CLASS}{steps} ELSE 1000 END, {period},"
            f" min(started_at), {_SUMS} FROM {facts} GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 7, 1",
            *(*names, *params),
        )

    rows = query(f"started_at / {_DAY}")
    models = {(name, provider) for _, name, provider, _, kind, *_ in rows if kind >= 0}
    if timed := [model[0] for model in models if prices.changes_within_a_day(*map(from_column, model))]:
        rows = query(
            f"started_at / CASE WHEN name IN ({placeholders(timed)}) THEN {_QUARTER} ELSE {_DAY} END", *timed
        )
    return rows


def _total(rows: list[Row], prices: Prices) -> UsageTotal:
    if not rows:
        return UsageTotal()
    sums = [[int(value or 0) for value in row[7:]] for row in rows]
    *counts, _, in_requests, in_tools, waited, waits, micro, pico = map(sum, zip(*sums, strict=True))
    known, unpriced = Decimal(micro * 10**6 + pico) / PICO, 0
    for (_, name, provider, tier, kind, _, started_at, *_), (requests, *own) in zip(rows, sums, strict=True):
        cost = Decimal(0) if kind == _SETTLED else None
        if kind >= 0:
            tokens = Usage(**dict(zip(TOKENS, own[3:], strict=False)), service_tier=from_column(tier))
            cost = prices.cost(
                from_column(name), from_column(provider), time_of(started_at), tokens, requests
            )
        known, unpriced = known + (cost or 0), unpriced + (requests if cost is None else 0)
    return UsageTotal(
        **dict(zip(UsageTotal.__struct_fields__, counts, strict=False)),
        request_duration=in_requests / 1e6,
        tool_duration=in_tools / 1e6,
        time_to_first_token=waited / waits / 1e6 if waits else None,
        cost=None if unpriced else known,
        known_cost=known,
        unpriced=unpriced,
    )
