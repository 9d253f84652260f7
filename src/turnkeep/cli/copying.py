"""`turnkeep copy`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

import turnkeep
from turnkeep import inspection
from turnkeep.cli import stores
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.quantities import counted
from turnkeep.inspection import MEMORY, is_encrypted, key_from_environment, label_of, resolve_target

if TYPE_CHECKING:
    from turnkeep.inspection import CopyReport, OnProgress, Skipped


@click.command()
@click.argument("target")
@click.option("--decrypt", is_flag=True, help="Write plain text, though TURNKEEP_KEY is set.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as a JSON object.")
def copy(target: str, decrypt: bool, as_json: bool) -> int:
    """Copy the store to TARGET, a file or a postgresql:// URL, and verify the copy.

    Every namespace is copied, unless --namespace names one. Agents may keep writing to the source. Running
    it again brings over what is new. A session that the target has changed, or a different one with the
    same id, is never overwritten.

    With TURNKEEP_KEY set, TARGET is encrypted with that key, whether or not the source is.

    \b
    Examples:
      turnkeep copy postgresql://agent@db.example.com/agents
      turnkeep --db postgresql://agent@db.example.com/agents --namespace acme copy acme.db
    """
    if resolve_target(target) in (MEMORY, resolve_target(stores.target())):
        raise click.UsageError("TARGET must be another store, in a file or in PostgreSQL")
    key = key_from_environment()
    source = stores.open_store(read_only=True, key=key if is_encrypted(stores.target()) else None)
    key = None if decrypt else key
    with (
        turnkeep.open(target, namespace=stores.namespace(), key=key) as destination,
        _progress_bar() as progress,
    ):
        report = inspection.copy(source, destination, stores.only_namespace(), progress)
    if as_json:
        print_json(
            {
                **report.sessions,
                "refused": [skipped._asdict() for skipped in report.refused],
                "merged": [skipped._asdict() for skipped in report.merged],
            }
        )
    else:
        click.echo(one_line(f"{label_of(resolve_target(target))}: {_summary(report)}"))
    for skipped in report.merged:
        click.echo(_line("the records", skipped, ""), err=True)
    for skipped in report.refused:
        advice = "; it was not copied: export it, or prune the target's and copy again"
        click.echo(_line("session", skipped, advice), err=True)
    return 1 if report.refused else 0


def _summary(report: CopyReport) -> str:
    counts = report.sessions
    parts = [f"{counted(counts['copied'], 'session')} copied and verified"]
    others = {
        "brought up to date": counts["updated"],
        "already there": counts["unchanged"],
        "newer in the target and left alone": counts["newer_in_target"],
        "refused": len(report.refused),
    }
    return ", ".join(parts + [f"{count:,} {what}" for what, count in others.items() if count]) + "."


def _line(what: str, skipped: Skipped, advice: str) -> str:
    place = f" of namespace {skipped.namespace!r}" if skipped.namespace else ""
    return one_line(f"turnkeep: {what} {skipped.name!r}{place}: {skipped.reason}{advice}")


@contextmanager
def _progress_bar() -> Iterator[OnProgress | None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    if not (console := Console(stderr=True)).is_terminal:
        yield None
        return
    columns = "Copying", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
