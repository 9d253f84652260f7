"""`turnkeep completion`, and the completion of session ids."""

import os
import re
from contextlib import suppress

import click
from click.shell_completion import CompletionItem, get_completion_class

import turnkeep
from turnkeep.cli.output import one_line
from turnkeep.inspection import StoreFacts, key_from_environment

_OFFERED = 100
_VARIABLE = "_TURNKEEP_COMPLETE"


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script. It completes commands, options and session ids.

    \b
    Examples:
      echo 'eval "$(turnkeep completion bash)"' >> ~/.bashrc
      echo 'eval "$(turnkeep completion zsh)"' >> ~/.zshrc
      turnkeep completion fish > ~/.config/fish/completions/turnkeep.fish
    """
    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(click.get_current_context().find_root().command, {}, "turnkeep", _VARIABLE).source()
    click.echo(script.replace('string split ","', 'string split -m 1 ","'))  # fish: an id may hold a comma


def complete_ids_of(command: click.Command) -> None:
    for parameter in command.params:
        if parameter.name in ("id", "ids", "session", "resume"):
            parameter.shell_complete = _session_ids  # type: ignore[method-assign]


def _session_ids(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    """A store that cannot be opened just offers nothing: an error here would land in the prompt."""
    options = ctx.find_root().params
    with (
        suppress(turnkeep.TurnkeepError),
        turnkeep.open(
            options["db"],
            namespace=options["namespace"] or "",
            read_only=True,
            timeout=1,
            key=key_from_environment(),
        ) as store,
    ):
        if incomplete:
            ids = StoreFacts.of(store).ids_starting_with(incomplete, _OFFERED)
            sessions = [store.read(id).info() for id in ids]
        else:
            sessions = store.sessions(limit=_OFFERED)
        return [
            _item(info.id, one_line(info.title or "", 60))
            for info in sessions
            if one_line(info.id) == info.id and not info.id.startswith("-")  # which would be an option
        ]
    return []


def _item(id: str, title: str) -> CompletionItem:
    """zsh and fish quote what they insert. bash inserts it as it is."""
    shell = os.environ.get(_VARIABLE, "").partition("_")[0]
    if shell == "bash":  # backslashes are doubled for the `read` in click's script
        quoted = re.sub(r"[^\w./:@%+\x80-\U0010ffff-]", r"\\\g<0>", id)
        id = quoted.replace("\\", "\\\\")
    elif shell == "zsh" and re.search(r"[\\:]", id):  # beside a description, these two would be syntax
        title = ""
    return CompletionItem(id, help=title)
