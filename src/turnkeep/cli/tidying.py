"""`turnkeep rename`, `pin`, `archive`, `delete`, `restore` and `prune`."""

import sys
from typing import Any

import click

from turnkeep import InvalidState, Pruning, Store
from turnkeep.cli.listing import print_table
from turnkeep.cli.output import local_time, one_line, print_json
from turnkeep.cli.quantities import AGE, SIZE, counted, size_in_words
from turnkeep.cli.stores import open_existing, open_for_reading, session_id
from turnkeep.inspection import StoreFacts, prune_plan

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask. Needed when there is no terminal.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show the preview.")


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidState(
            "nothing was changed, since there is no terminal to ask on; add --yes to go ahead",
            code="needs_confirmation",
        )
    click.confirm(question, abort=True, err=True)


def _whole_ids(store: Store, prefixes: tuple[str, ...]) -> list[str]:
    """All of them first, so that one bad id changes nothing."""
    return list(dict.fromkeys(session_id(store, prefix) for prefix in prefixes))


@click.command()
@click.argument("id")
@click.argument("title")
def rename(id: str, title: str) -> None:
    """Give a session a title, even while it is being written.

    \b
    Example:
      turnkeep rename 3f2a "Flaky login test"
    """
    store = open_existing()
    info = store.control(session_id(store, id)).update(title=title)
    click.echo(one_line(f"Renamed {info.id}: {title}"))


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--off", is_flag=True, help="Unpin instead.")
def pin(ids: tuple[str, ...], off: bool) -> None:
    """Keep sessions from ever being pruned.

    \b
    Examples:
      turnkeep pin 3f2a
      turnkeep pin 3f2a --off
    """
    store = open_existing()
    for id in _whole_ids(store, ids):
        store.control(id).update(pinned=not off)
        click.echo(one_line(f"{'Unpinned' if off else 'Pinned'} {id}."))


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
def archive(ids: tuple[str, ...]) -> None:
    """Hide sessions from the list. They can be searched and read, but not resumed until restored.

    \b
    Example:
      turnkeep archive 3f2a 91bc
    """
    store = open_existing()
    for id in _whole_ids(store, ids):
        store.control(id).update(archived=True)
        click.echo(one_line(f"Archived {id}. `turnkeep restore` brings it back."))


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--permanently", is_flag=True, help="Prune them at once, with no way back.")
@yes_option
def delete(ids: tuple[str, ...], permanently: bool, yes: bool) -> None:
    """Move sessions, with their subagents, to the trash. They stay there until a prune.

    \b
    Examples:
      turnkeep delete 3f2a
      turnkeep delete 3f2a --permanently --yes
    """
    store = open_existing()
    whole = _whole_ids(store, ids)
    if permanently:
        confirm(one_line(f"Destroy {', '.join(whole)} and any subagents for good?"), yes)
    for id in whole:
        if permanently and id not in StoreFacts.of(store).ids_starting_with(id, 1):
            continue  # it went with its parent
        store.delete(id, permanently=permanently)
        done = (
            f"Destroyed {id}." if permanently else f"Moved {id} to the trash. `turnkeep restore` undoes that."
        )
        click.echo(one_line(done))


@click.command()
@click.argument("ids", metavar="[ID...]", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="With no ID, print a JSON array.")
def restore(ids: tuple[str, ...], as_json: bool) -> None:
    """Bring sessions back from the trash or the archive. With no ID, list what is there.

    \b
    Examples:
      turnkeep restore
      turnkeep restore 3f2a
    """
    if ids:
        store = open_existing()
        for id in _whole_ids(store, ids):
            store.restore(id)
            click.echo(one_line(f"Restored {id}."))
        return
    store = open_for_reading()
    places = {
        "In the trash": store.sessions(limit=0, subagents=True, deleted=True, archived=None),
        "Archived": store.sessions(limit=0, subagents=True, archived=True),
    }
    if as_json:
        print_json([info for sessions in places.values() for info in sessions])
        return
    for place, sessions in places.items():
        click.echo(f"{place}: {counted(len(sessions), 'session')}")
        if sessions:
            print_table(sessions, directories=True)


@click.command()
@click.option("--older-than", type=AGE, help="Sessions with no message for that long, such as 90d.")
@click.option(
    "--trash", type=AGE, is_flag=False, flag_value="0", help="The trash, or what is in it that long."
)
@click.option("--empty", type=AGE, is_flag=False, flag_value="0", help="Sessions that never got content.")
@click.option("--usage", type=AGE, help="Usage facts older than that, such as 30d.")
@click.option("--max-size", "max_bytes", type=SIZE, help="The trash, then the oldest, until the rest fit.")
@dry_run_option
@yes_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def prune(dry_run: bool, yes: bool, as_json: bool, **rules: Any) -> None:
    """Destroy old data for good, after a preview.

    Pinned and live sessions are spared, and so is whatever a fork still needs. The space is given back.

    \b
    Examples:
      turnkeep prune --trash --empty
      turnkeep prune --older-than 180d --trash 30d --usage 30d --dry-run
      turnkeep prune --max-size 2GB --yes
    """
    if all(value is None for value in rules.values()):
        raise click.UsageError("say what to prune: --older-than, --trash, --empty, --usage or --max-size")
    store = open_for_reading() if dry_run else open_existing()
    plan = prune_plan(store, rules)
    pruning = plan.preview()
    for session in pruning.sessions:
        id, title = one_line(session.id), one_line(session.title or "", 60)
        click.echo(f"{id}  {local_time(session.updated_at)}  {session.reason:<5}  {title}", err=as_json)
    if not dry_run and (pruning.sessions or pruning.usage_facts):
        confirm(f"Destroy {_summary(pruning)} for good?", yes)
        pruning = plan.run()
    for id, why in pruning.spared.items():
        click.echo(one_line(f"Spared {id}: {why}."), err=as_json)
    if as_json:
        print_json(pruning)
    elif not pruning.sessions and not pruning.usage_facts:
        click.echo("Nothing to prune.")
    else:
        click.echo(f"{'Would destroy' if dry_run else 'Destroyed'} {_summary(pruning)}.")


def _summary(pruning: Pruning) -> str:
    sessions = f"{counted(len(pruning.sessions), 'session')} ({size_in_words(pruning.bytes)})"
    return sessions + (f" and {counted(pruning.usage_facts, 'usage fact')}" if pruning.usage_facts else "")
