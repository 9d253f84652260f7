"""`turnkeep erase`."""

import json
from typing import Any

import click

from turnkeep import Erasure
from turnkeep.cli import stores
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.quantities import counted
from turnkeep.cli.tidying import confirm, dry_run_option, yes_option

_IDS_SHOWN = 200


@click.command()
@click.option(
    "--metadata",
    "pairs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Sessions with this metadata. KEY:=JSON for a value that is not text. Several must all match.",
)
@click.option("--everything", is_flag=True, help="The whole namespace.")
@click.option("--drop-usage", is_flag=True, help="Also remove their usage from the totals.")
@dry_run_option
@yes_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def erase(
    pairs: tuple[str, ...], everything: bool, drop_usage: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Destroy one person's sessions, or a whole tenant, after a preview.

    It reaches sessions in any state, even live ones, with their forks and subagents. If it is cut short,
    run it again.

    \b
    Examples:
      turnkeep --namespace acme erase --metadata user=ann --dry-run
      turnkeep --namespace acme erase --metadata account:=42
      turnkeep --namespace acme erase --everything --yes
    """
    if everything == bool(pairs):
        raise click.UsageError("give either --metadata or --everything")
    metadata = dict(map(_pair, pairs))
    if len(metadata) < len(pairs):
        raise click.UsageError("a session has one value for each key; erase each value in a run of its own")
    asked: dict[str, Any] = {
        "metadata": metadata or None,
        "everything": everything,
        "keep_usage": not drop_usage,
    }
    store = stores.open_for_reading(must_exist=True) if dry_run else stores.open_existing()
    if dry_run or not yes:
        report = store.erase(**asked, dry_run=True)
        _print_ids(report, as_json)
    if not dry_run:
        if not yes:
            confirm(f"Erase {_summary(report, drop_usage)}, for good?", yes)
        report = store.erase(**asked)
        if yes:
            _print_ids(report, as_json)
    if as_json:
        print_json(report)
    else:
        click.echo(f"{'Would erase' if dry_run else 'Erased'} {_summary(report, drop_usage)}.")
    if not report.sessions and any(
        isinstance(value, str) and value.isdecimal() for value in metadata.values()
    ):
        click.echo("turnkeep: the value was taken as text; for a number, write KEY:=VALUE", err=True)


def _pair(given: str) -> tuple[str, Any]:
    key, equals, value = given.partition("=")
    if not equals or not key.removesuffix(":"):
        raise click.UsageError("--metadata takes KEY=VALUE, or KEY:=JSON")
    try:
        return (key[:-1], json.loads(value)) if key.endswith(":") else (key, value)
    except (ValueError, RecursionError):
        raise click.UsageError(f"what follows {key}= is not JSON; for text, leave out the colon") from None


def _print_ids(report: Erasure, as_json: bool) -> None:
    for id in report.sessions[:_IDS_SHOWN]:
        click.echo(one_line(id), err=as_json)
    if (more := len(report.sessions) - _IDS_SHOWN) > 0:
        click.echo(f"… and {more:,} more; --json lists them all", err=as_json)


def _summary(report: Erasure, drop_usage: bool) -> str:
    facts = counted(report.usage_facts, "usage fact")
    counts = (len(report.sessions), "session"), (report.prompts, "past prompt"), (report.settings, "setting")
    rest = f" and {facts}" if drop_usage else f" (the totals keep {facts}, with no names)"
    return ", ".join(counted(*one) for one in counts) + rest
