"""`turnkeep usage`."""

from datetime import datetime
from decimal import Decimal
from importlib.util import find_spec
from typing import Any, get_args

import click
from msgspec.structs import asdict

from turnkeep import UsageTotal
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.quantities import MOMENT, counted
from turnkeep.cli.stores import open_for_reading, session_id
from turnkeep.model.usage import Group

_REQUEST_COLUMNS = [
    "REQUESTS",
    "FAILED",
    "INPUT",
    "CACHE READ",
    "CACHE WRITE",
    "OUTPUT",
    "REASONING",
    "SECONDS",
    "COST",
]
_TOOL_COLUMNS = ["CALLS", "FAILED", "SECONDS"]


@click.command()
@click.argument("id", required=False)
@click.option(
    "--by", type=click.Choice(get_args(Group)), default="day", help="What to total by (default: day)."
)
@click.option("--since", type=MOMENT, help="A date such as 2026-03-01, or an age such as 7d.")
@click.option("--until", type=MOMENT, help="Only what came before that date or age.")
@click.option("--source", metavar="TOOL", help="Only sessions that came from that tool, such as codex.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def usage(
    id: str | None,
    by: Group,
    since: datetime | None,
    until: datetime | None,
    source: str | None,
    as_json: bool,
) -> None:
    """Show tokens, time and cost, for the whole namespace or for one session.

    Input includes cached tokens, and output includes reasoning.

    \b
    Examples:
      turnkeep usage
      turnkeep usage --by model --since 2026-03-01
      turnkeep usage 3f2a --by tool --json
    """
    store = open_for_reading(must_exist=id is not None)
    report = store.usage if id is None else store.read(session_id(store, id)).usage
    totals = report.totals(by, since=since, until=until, source=source)
    if as_json:
        print_json(
            [
                {by: name, **asdict(total), "total_tokens": total.total_tokens} | _costs(total)
                for name, total in totals.items()
            ]
        )
    elif totals:
        _print_table(by, totals)
    else:
        click.echo("No usage is recorded for this selection.", err=True)


def _costs(total: UsageTotal) -> dict[str, str | None]:
    """As text, which keeps every digit."""
    return {"cost": None if total.cost is None else f"{total.cost:f}", "known_cost": f"{total.known_cost:f}"}


def _print_table(by: str, totals: dict[str, UsageTotal]) -> None:
    numbers = [_numbers(total, by == "tool") for total in totals.values()]
    names = [one_line(name, 60) or "(none)" for name in totals]
    if len(numbers) > 1:
        names.append("total")
        numbers.append([sum(column) for column in zip(*numbers, strict=True)])
    rows = [[by.upper(), *(_TOOL_COLUMNS if by == "tool" else _REQUEST_COLUMNS)]]
    for name, (*counts, seconds) in zip(names, numbers, strict=True):
        rows.append([name, *(f"{count:,}" for count in counts), f"{seconds:,.1f}"])
    costs = [(total.known_cost, total.unpriced) for total in totals.values()]
    costs.append((sum((cost for cost, _ in costs), Decimal(0)), unpriced := sum(count for _, count in costs)))
    for row, cost in zip(rows[1:], costs, strict=False) if by != "tool" else ():
        row.append(_in_dollars(*cost))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *lines = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    click.echo("\n".join([click.style(header, bold=True), *lines]))
    if unpriced:
        advice = (
            "add [prices] to config.toml"
            if find_spec("genai_prices")
            else "run: pip install 'turnkeep[prices]'"
        )
        click.echo(f"No price is known for {counted(unpriced, 'request')}; {advice}", err=True)


def _in_dollars(known: Decimal, unpriced: int) -> str:
    shown = "<$0.0001" if 0 < known < Decimal("0.0001") else f"${known:,.{4 if 0 < known < 1 else 2}f}"
    return shown if not unpriced else f"{shown} + unknown" if known else "unknown"


def _numbers(total: UsageTotal, of_tools: bool) -> list[Any]:
    if of_tools:
        return [total.tool_calls, total.failed_tool_calls, total.tool_duration]
    return [
        total.requests,
        total.failed_requests,
        total.input_tokens,
        total.cache_read_tokens,
        total.cache_write_tokens,
        total.output_tokens,
        total.reasoning_tokens,
        total.request_duration,
    ]
