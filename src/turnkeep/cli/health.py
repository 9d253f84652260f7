"""`turnkeep doctor`, `backup` and `rekey`."""

import os

import click
import msgspec

from turnkeep import Checkup, Problem, Store, inspection
from turnkeep.cli import stores
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.quantities import counted, size_in_words
from turnkeep.inspection import examine, resolve_target, salvage

_ERRORS_SHOWN, _WARNINGS_SHOWN = 20, 3


@click.command()
@click.argument("file", type=click.Path())
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def backup(file: str, as_json: bool) -> None:
    """Write a verified copy to a new SQLite FILE.

    It shows the store at one instant, while writers carry on. It holds every namespace, unless --namespace
    names one. To restore, open it with --db. The backup of an encrypted store is encrypted, and needs no key.

    \b
    Example:
      turnkeep backup ~/backups/turnkeep-$(date +%F).db
    """
    checkup = inspection.backup(stores.target(), stores.only_namespace(), file)
    path = resolve_target(file)
    if as_json:
        print_json({"path": path, "sessions": checkup.sessions, "bytes": os.path.getsize(path)})
    else:
        size = size_in_words(os.path.getsize(path))
        click.echo(
            one_line(f"Backed up and verified {counted(checkup.sessions, 'session')} ({size}): {path}")
        )


@click.command()
@click.option("--repair", is_flag=True, help="Rebuild what is derived, or salvage a damaged store.")
@click.option(
    "--into", type=click.Path(), metavar="FILE", help="Where a salvage goes. Default: STORE.salvaged"
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def doctor(repair: bool, into: str | None, as_json: bool) -> int:
    """Check the store, and resume every session as a dry run. Without --repair, nothing changes.

    A damaged store is never repaired in place: --repair writes what can be read to a new file.

    \b
    Examples:
      turnkeep doctor
      turnkeep doctor --repair --into rescued.db
    """
    if into and not repair:
        raise click.UsageError("--into goes with --repair")
    target = resolve_target(stores.target())
    namespace = stores.only_namespace()
    salvaged = None
    checkup = examine(target, namespace)
    remedies = {problem.remedy for problem in checkup.problems}
    if repair and "salvage" in remedies:
        if namespace is not None:
            raise click.UsageError("a salvage takes in every tenant; leave out --namespace")
        into, salvaged = salvage(target, into)
    has_ledger_fault = any(problem.check == "ledger" for problem in checkup.problems)
    if repair and not salvaged and "repair" in remedies and not has_ledger_fault:
        checkup = _in_reach(stores.open_store()).doctor(repair=True)
    if as_json:
        more = {"salvaged": salvaged and {"path": into, **_as_json(salvaged)}}
        print_json(_as_json(checkup) | more)
    else:
        _print_checkup(checkup, repair)
        if salvaged:
            for problem in salvaged.problems:
                click.echo(f"  {_described(problem)}")
            sessions = counted(salvaged.sessions, "session")
            click.echo(one_line(f"Salvaged {sessions} into {into}. The damaged store is unchanged."))
            click.echo("Stop its writers, move it aside with its -wal and -shm files, and use the new one.")
    return 0 if (salvaged or checkup).ok else 1


@click.command()
def rekey() -> None:
    """Change an encrypted store's key, from TURNKEEP_KEY to TURNKEEP_NEW_KEY. No message is rewritten.

    Every namespace changes, all or none, unless --namespace names one. It is safe to run again.

    \b
    Example:
      TURNKEEP_NEW_KEY=$(cat new.key) turnkeep rekey
    """
    if (key := inspection.key_from_environment("TURNKEEP_NEW_KEY")) is None:
        raise click.UsageError("give the new key, in base64, in TURNKEEP_NEW_KEY")
    stores.check_exists()
    changed = inspection.rekey(stores.target(), stores.only_namespace(), key)
    click.echo(f"Changed the key of {counted(changed, 'namespace')}. Earlier backups keep their key.")


def _in_reach(store: Store) -> Store:
    return store if stores.only_namespace() is None else store.namespace(stores.namespace())


def _as_json(checkup: Checkup) -> dict[str, object]:
    return {"ok": checkup.ok, **msgspec.structs.asdict(checkup)}


def _print_checkup(checkup: Checkup, repaired: bool) -> None:
    for check in checkup.checks:
        problems = [problem for problem in checkup.problems if problem.check == check]
        is_bad = any(problem.is_error for problem in problems)
        verdict, colour = (
            ("FAILED", "red") if is_bad else ("warning", "yellow") if problems else ("ok", "green")
        )
        click.echo(f"{check:<12}{click.style(verdict, fg=colour)}")
        shown = _ERRORS_SHOWN if is_bad else _WARNINGS_SHOWN
        for problem in sorted(problems, key=lambda problem: not problem.is_error)[:shown]:
            click.echo(f"  {_described(problem)}")
        if len(problems) > shown:
            click.echo(f"  … and {len(problems) - shown:,} more; --json lists them all")
    for problem in checkup.repaired:
        click.echo(f"Repaired: {_described(problem)}")
    remedies = set() if repaired else {problem.remedy for problem in checkup.problems}
    advice = ""
    if "salvage" in remedies:
        advice = " `turnkeep doctor --repair` salvages what can be read into a new store."
    elif "repair" in remedies:
        advice = " `turnkeep doctor --repair` mends that."
    errors = sum(problem.is_error for problem in checkup.problems)
    found = f"{counted(errors, 'error')}, {counted(len(checkup.problems) - errors, 'warning')}"
    click.echo(f"{counted(checkup.sessions, 'session')} checked: {found}.{advice}")


def _described(problem: Problem) -> str:
    return one_line(
        f"session {problem.session_id}: {problem.message}" if problem.session_id else problem.message
    )
