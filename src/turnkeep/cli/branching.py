"""`turnkeep fork` and `turnkeep rewind`."""

import click

from turnkeep import FileChange, InvalidState, SessionReader
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.stores import message_id, open_existing, open_for_reading, session_id
from turnkeep.inspection import SessionFacts


@click.command()
@click.argument("id")
@click.option("--before", metavar="MESSAGE", help="Share only what came before this prompt.")
@click.option("--key", help="The same key gives the same fork.")
@click.option("--input", metavar="TEXT", help="The fork's first prompt.")
@click.option("--json", "as_json", is_flag=True, help="Print the fork as a JSON object.")
def fork(id: str, before: str | None, key: str | None, input: str | None, as_json: bool) -> None:
    """Make a new session that shares this one's history, and print its id.

    \b
    Examples:
      turnkeep fork 3f2a
      turnkeep fork 3f2a --before 17 --input "Try it with a queue instead"
    """
    store = open_existing()
    id = session_id(store, id)
    with store.fork(id, before=before and message_id(store.read(id), before), key=key, input=input) as made:
        if as_json:
            print_json(made.info())
        else:
            click.echo(made.id)


@click.command()
@click.argument("id")
@click.argument("message", required=False)
@click.option("--files", is_flag=True, help="Put the edited files back too.")
@click.option("--files-only", is_flag=True, help="Put the files back, and leave the conversation.")
@click.option("--force", is_flag=True, help="Overwrite others' changes; they are checkpointed first.")
@click.option("--redo", is_flag=True, help="Undo the last rewind instead.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
def rewind(
    id: str, message: str | None, files: bool, files_only: bool, force: bool, redo: bool, dry_run: bool
) -> None:
    """Take a prompt (default: the last) and all after it off the active branch. Nothing is deleted.

    MESSAGE is an id that `turnkeep show` prints, or the number before its dash.

    \b
    Examples:
      turnkeep rewind 3f2a 17 --files --dry-run
      turnkeep rewind 3f2a --redo
    """
    if redo and (message or files_only or dry_run):
        raise click.UsageError("--redo goes only with --files and --force")
    store = open_for_reading(must_exist=True) if dry_run else open_existing()
    reader = store.read(session_id(store, id))
    if redo:
        with store.resume(reader.id) as session:
            session.redo(files=files, force=force)
        click.echo("Undid the last rewind.")
        return
    prompt = SessionFacts(reader).active_prompt(
        message_id(reader, message) if message else _last_prompt(reader)
    )
    changes = reader.files.preview(prompt.id) if files or files_only else []
    if not dry_run:
        with store.resume(reader.id) as session:
            if files_only:
                session.files.rewind(prompt.id, force=force)
            else:
                session.rewind(prompt.id, files=files, force=force)
    what = "the files" if files_only else "the conversation and the files" if files else "the conversation"
    click.echo(f"{'Would rewind' if dry_run else 'Rewound'} {what} to before: {one_line(prompt.text, 70)}")
    for change in changes:
        click.echo(f"  {_described(change)}")
    if dry_run and not force and any(change.conflict for change in changes):
        raise InvalidState("the rewind would be refused; see the conflicts above", code="file_conflict")


def _last_prompt(reader: SessionReader) -> str:
    page = reader.transcript(limit=100)
    while page:
        for message in reversed(page):
            if message.is_prompt:
                return message.id
        page = reader.transcript(limit=1000, before=page[0].id)
    raise InvalidState(f"session {reader.id!r} has no prompt to rewind; see `turnkeep show --branches`")


def _described(change: FileChange) -> str:
    return one_line(
        f"{change.action} {change.path}" + (f" (conflict: {change.conflict})" if change.conflict else "")
    )
