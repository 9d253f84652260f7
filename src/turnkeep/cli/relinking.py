"""`turnkeep relink`."""

import os

import click

from turnkeep import NotFound
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.quantities import counted
from turnkeep.cli.stores import open_existing


@click.command()
@click.argument("old")
@click.argument("new", type=click.Path(exists=True, file_okay=False), default=os.curdir)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def relink(old: str, new: str, as_json: bool) -> None:
    """File the sessions of a moved folder under its new path (default: here).

    Sessions of its subfolders, its settings and its prompt history go along. Write grants do not.

    \b
    Examples:
      turnkeep relink ~/old/shop
      turnkeep relink ~/old/shop ~/work/shop
    """
    count, directory = open_existing().relink(old, new), os.path.realpath(new)
    if not count:
        raise NotFound(f"no session is filed under {old}; `turnkeep list --all` shows the directories")
    if as_json:
        print_json({"sessions": count, "directory": directory})
    else:
        click.echo(f"Relinked {counted(count, 'session')} to {one_line(directory)}.")
