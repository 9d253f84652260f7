"""Usage charts, for the store or for one session."""

import math
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from starlette.responses import Response

from turnkeep.model.usage import UsageTotal
from turnkeep.web.pages.listing import source_options
from turnkeep.web.periods import PERIODS, chosen_start
from turnkeep.web.visit import Visit

if TYPE_CHECKING:
    from turnkeep.inspection import UsageReport

_MIN_COLUMNS, _MAX_DAILY_COLUMNS, _MAX_COLUMNS = 14, 120, 160
_ROWS = 12


class Tokens(NamedTuple):
    """The three shares of a bar."""

    cached: int = 0
    fresh: int = 0
    output: int = 0

    @classmethod
    def of(cls, *totals: UsageTotal) -> "Tokens":
        cached = sum(min(total.cache_read_tokens, total.input_tokens) for total in totals)
        fresh = sum(total.input_tokens for total in totals) - cached
        return cls(cached, fresh, sum(total.output_tokens for total in totals))

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def hit_rate(self) -> str:
        """The share of input that was read from the provider's cache."""
        return f"{self.cached / (self.cached + self.fresh):.0%}" if self.cached + self.fresh else "–"


class Timeline(NamedTuple):
    unit: str
    columns: list[tuple[date, Tokens]]
    ceiling: int


def page(visit: Visit) -> Response:
    charts, narrowing = _charts(visit, visit.store.usage), visit.narrowing(source=None, days=PERIODS)
    return visit.page(
        "usage.html", periods=PERIODS, sources=source_options(visit), narrowing=narrowing, **charts
    )


def session_page(visit: Visit) -> Response:
    return visit.session_page("session_usage.html", **_charts(visit, visit.reader.usage))


def _charts(visit: Visit, usage: "UsageReport") -> dict[str, Any]:
    since, source = chosen_start(visit), visit.get("source")
    days, models, tools = (usage.totals(by, since=since, source=source) for by in ("day", "model", "tool"))
    return {
        "total": usage.total(since=since, source=source),
        "tokens": Tokens.of(*days.values()),
        "timeline": timeline(days),
        "days": [(day, total, Tokens.of(total)) for day, total in reversed(days.items())],
        "models": [
            (name, total, Tokens.of(total))
            for name, total in sorted(models.items(), key=lambda pair: -pair[1].total_tokens)
        ],
        "tools": sorted(tools.items(), key=lambda pair: -pair[1].tool_calls),
        "most_rows": _ROWS,
    }


def timeline(totals: dict[str, UsageTotal]) -> Timeline | None:
    """A column for each day up to the last one used, idle days included; for a long span, each week."""
    days = {date.fromisoformat(day): total for day, total in totals.items() if total.total_tokens}
    if not days:
        return None
    last = max(days)
    step = 1 if (last - min(days)).days < _MAX_DAILY_COLUMNS else 7
    last -= timedelta(last.weekday() % step)
    count = min(max(math.ceil((last - min(days)).days / step) + 1, _MIN_COLUMNS), _MAX_COLUMNS)
    groups: dict[date, list[UsageTotal]] = {last - timedelta(step * n): [] for n in reversed(range(count))}
    for day, total in days.items():
        groups.get(day - timedelta(day.weekday() % step), []).append(total)
    columns = [(day, Tokens.of(*group)) for day, group in groups.items()]
    return Timeline(
        "day" if step == 1 else "week", columns, _ceiling(max(tokens.total for _, tokens in columns))
    )


def _ceiling(highest: int) -> int:
    """A round number for the top of the axis, whose quarters are round too."""
    power: int = 10 ** (len(str(highest)) - 1)
    return next(top for factor in (1.2, 1.6, 2, 4, 6, 8, 10) if (top := round(factor * power)) >= highest)
