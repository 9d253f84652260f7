"""`turnkeep rekey`."""

import click

from turnkeep import inspection
from turnkeep.cli import stores
from turnkeep.cli.quantities import counted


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
