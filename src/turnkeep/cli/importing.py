"""`turnkeep import`."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
from msgspec.structs import asdict

from turnkeep import InvalidInput, StorageError
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.stores import open_store
from turnkeep.interchange.finding import default_locations, find_files
from turnkeep.interchange.importing import OnProgress, import_sessions
from turnkeep.interchange.report import FileReport, ImportReport
from turnkeep.interchange.watching import Watcher

_PROBLEMS_SHOWN, _SKIPS_SHOWN = 10, 40


@click.command("import")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--yes", "-y", is_flag=True, help="With no PATH, import from the default locations without asking."
)
@click.option("--watch", is_flag=True, help="Keep importing what changes, until stopped. Asks nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as a JSON object.")
def import_(paths: tuple[str, ...], yes: bool, watch: bool, as_json: bool) -> int:
    """Import other tools' sessions from files or folders. Formats are detected by content.

    Reads the sessions of Claude Code, Codex, opencode, Gemini CLI, pi and other agents, the account exports
    of ChatGPT and Claude, plain chat JSON and more. Sources are never changed, and importing again adds
    only what is new. With no PATH, it shows what it would take from the installed tools.

    \b
    Examples:
      turnkeep import
      turnkeep import --watch
      turnkeep import ~/.claude/projects ~/.codex/sessions
    """
    if watch:
        return _watch(paths, as_json)
    if not paths and not yes and not _offer_defaults(as_json):
        return 0
    with _progress_bar() as progress:
        report = import_sessions(open_store(), paths or None, progress=progress)
    if as_json:
        print_json(_as_json(report))
    else:
        _print_report(report)
    for file in report.failed:
        click.echo(one_line(f"turnkeep: {file.path}: {file.skipped[-1]}"), err=True)
    return 1 if report.failed else 0


def _watch(paths: tuple[str, ...], as_json: bool) -> int:
    """Says each thing once: a file that is being written is read again and again."""
    if missing := next((path for path in paths if not os.path.exists(os.path.expanduser(path))), None):
        raise InvalidInput(f"{missing} does not exist; name a file or folder that does")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    said: set[str] = set()
    click.echo("Watching for new messages. Ctrl-C stops.", err=True)
    with suppress(KeyboardInterrupt):
        for outcome in Watcher(open_store(), paths).run():
            if isinstance(outcome, StorageError):
                warnings = [f"turnkeep: {outcome}; trying again"]
            elif as_json:
                warnings = []
                click.echo(json.dumps(_as_json(outcome)))
            else:
                warnings = [
                    *_warnings(outcome),
                    *(_warning("failed", f, f.skipped[-1]) for f in outcome.failed),
                ]
                if count := len(outcome.imported):
                    click.echo(f"{time.strftime('%F %T')} Sessions: {count} imported.")
            for warning in warnings:
                if warning not in said:
                    click.echo(one_line(warning), err=True)
            said.update(warnings)
    return 0


def _offer_defaults(as_json: bool) -> bool:
    """Show what the installed tools hold. Returns whether the user wants it."""
    places: list[dict[str, Any]] = []
    for format, path in default_locations():
        files = list(find_files([path]))
        places.append(
            {"format": format, "path": str(path), "files": len(files), "bytes": sum(f.size for f in files)}
        )
    if as_json:
        print_json(places)
        return False
    if not places:
        click.echo("No installed tool's sessions were found. Name a file or folder: turnkeep import PATH")
        return False
    click.echo("Found these, and would import them:")
    for place in places:
        size = f"{place['files']:>6,} files {place['bytes'] / 1e6:>9,.1f} MB"
        click.echo(f"  {place['format']:<12}{size}  {one_line(place['path'])}")
    if sys.stdin.isatty() and sys.stdout.isatty():
        return click.confirm("Import them now?")
    click.echo("Nothing was imported. To take them, run: turnkeep import --yes")
    return False


@contextmanager
def _progress_bar() -> Iterator[OnProgress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = "Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _warnings(report: ImportReport) -> Iterator[str]:
    for file in report.files:
        for problem in file.problems[:_PROBLEMS_SHOWN]:
            yield _warning("damaged", file, problem)
        if (more := len(file.problems) - _PROBLEMS_SHOWN) > 0:
            yield _warning("damaged", file, f"{more} more problems; --json lists them")
        for note in file.notes:
            yield _warning("note", file, note)
    skips = [(file, reason) for file in report.skipped if not file.failed for reason in file.skipped]
    if len(report.files) > 1:  # agents leave a file behind whenever they are opened and closed
        skips = [(file, why) for file, why in skips if not (file.format and why.endswith(" no messages"))]
    for file, reason in skips[:_SKIPS_SHOWN]:
        yield _warning("skipped", file, reason)
    if len(skips) > _SKIPS_SHOWN:
        yield f"skipped: {len(skips) - _SKIPS_SHOWN:,} more; --json lists them"


def _print_report(report: ImportReport) -> None:
    for warning in _warnings(report):
        click.echo(one_line(warning), err=True)
    imported, unchanged = report.imported, report.unchanged
    click.echo(
        f"Sessions: {len(imported)} imported, {len(unchanged)} unchanged."
        f" Files: {len(report.damaged)} damaged, {len(report.skipped)} skipped."
    )
    if imported:
        command = f"show {one_line(imported[0])}" if len(imported) == 1 else "list --all"
        click.echo(f"Next: turnkeep {command}")


def _warning(kind: str, file: FileReport, text: str) -> str:
    return f"{kind}: {file.path}: {text}"


def _as_json(report: ImportReport) -> dict[str, Any]:
    counts = {name: len(getattr(report, name)) for name in ("imported", "unchanged", "damaged", "skipped")}
    return {**counts, "files": [{**asdict(file), "path": str(file.path)} for file in report.files]}
