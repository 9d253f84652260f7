"""`turnkeep stop`, `waiting`, `approve` and `deny`."""

import getpass
from contextlib import suppress

import click

from turnkeep import Control, InvalidInput, InvalidState, Store
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.stores import open_existing, open_for_reading, session_id
from turnkeep.cli.terminal.messages import part_as_json


def _user() -> str | None:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return None


_by = click.option("--by", metavar="NAME", default=_user, help="Who decides. Default: your user name.")


@click.command()
@click.argument("id")
@_by
def stop(id: str, by: str | None) -> None:
    """Stop a session's turn, whichever process runs it. What has come so far is kept.

    \b
    Example:
      turnkeep stop 3f2a
    """
    store = open_existing()
    control = store.control(session_id(store, id))
    if not control.stop(by):
        raise InvalidState(
            f"session {control.id!r} has no turn under way, so nothing changed", code="nothing_to_stop"
        )
    click.echo(f"Stopped {one_line(control.id)}.")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def waiting(as_json: bool) -> None:
    """List the calls that wait for a decision, in all sessions.

    \b
    Example:
      turnkeep waiting
    """
    found = open_for_reading().waiting_calls()
    if as_json:
        return print_json([{"session_id": one.session_id, "call": part_as_json(one.call)} for one in found])
    for one in found:
        click.echo(
            one_line(
                f"{one.session_id}  {one.call.key}  {one.call.name} {one_line(one.call.raw_arguments, 400)}"
            )
        )
    return None if found else click.echo("No call waits for a decision.", err=True)


@click.command()
@click.argument("id")
@click.argument("call", required=False)
@_by
def approve(id: str, call: str | None, by: str | None) -> None:
    """Let a held call run. CALL is a key from `turnkeep waiting`; it may be left out if only one waits.

    \b
    Example:
      turnkeep approve 3f2a
    """
    control, key = _held(open_existing(), id, call)
    click.echo(one_line(f"Approved {control.approve(key, by).name} ({key})."))


@click.command()
@click.argument("id")
@click.argument("call", required=False)
@click.option(
    "--reason", default="The user denied this call.", metavar="TEXT", help="What the model is told."
)
@_by
def deny(id: str, call: str | None, reason: str, by: str | None) -> None:
    """Refuse a held call. CALL is a key from `turnkeep waiting`; it may be left out if only one waits.

    \b
    Example:
      turnkeep deny 3f2a --reason "Refunds above $100 need a manager"
    """
    control, key = _held(open_existing(), id, call)
    click.echo(one_line(f"Denied {control.deny(key, reason, by).name} ({key})."))


def _held(store: Store, id: str, key: str | None) -> tuple[Control, str]:
    id = session_id(store, id)
    keys = [key] if key else [call.key for call in store.read(id).open_calls if call.status == "waiting"]
    if not keys:
        raise InvalidState(
            f"no call of session {id!r} waits for a decision; see `turnkeep waiting`", code="call_not_held"
        )
    if len(keys) > 1:
        raise InvalidInput(f"several calls wait ({', '.join(keys)}); name one", code="ambiguous_id")
    return store.control(id), keys[0]
