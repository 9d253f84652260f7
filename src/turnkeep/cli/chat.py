"""`turnkeep chat` and `turnkeep acp`."""

import os
import sys
from collections.abc import Callable
from importlib.util import find_spec

import click

from turnkeep import MissingExtra
from turnkeep.agent.models import PROVIDERS, Wish
from turnkeep.cli.stores import open_store, session_id

Command = Callable[..., None]


def _model_options(command: Command) -> Command:
    options = [
        click.option(
            "--provider",
            type=click.Choice(list(PROVIDERS)),
            metavar="FORMAT",
            help=", ".join(PROVIDERS) + ".",
        ),
        click.option("--model", metavar="M", help="The model's name."),
        click.option("--base-url", metavar="URL", help="Another server. It may need no key."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue this directory's latest session.")
@click.option("--resume", metavar="ID", help="Continue that session.")
@click.option("-p", "--prompt", metavar="PROMPT", help="Print the answer to this prompt and exit. -: stdin.")
@_model_options
@click.option(
    "--allow", type=click.Choice(["edit", "shell"]), multiple=True, help="Grant this for the session."
)
def chat(
    latest: bool,
    resume: str | None,
    prompt: str | None,
    provider: str | None,
    model: str | None,
    base_url: str | None,
    allow: tuple[str, ...],
) -> None:
    """Talk to a coding agent whose every step is stored. Keys come from the environment.

    \b
    Examples:
      turnkeep chat
      turnkeep chat -c --provider gemini
      turnkeep chat --resume 3f2a -p "Now add a test" --allow edit
      turnkeep chat --base-url http://localhost:8080/v1
    """
    if latest and resume is not None:
        raise click.UsageError("--resume and --continue cannot be used together")
    if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
        prompt = sys.stdin.buffer.read().decode(errors="replace").strip()
    if prompt is not None and not prompt.strip() and not latest and resume is None:
        raise click.UsageError("the prompt is empty; give one with -p, or run in a terminal")
    if prompt is None and not sys.stdout.isatty():
        raise click.UsageError("the output is not a terminal; give a prompt with -p")
    if prompt is None and not find_spec("prompt_toolkit"):
        raise MissingExtra.needed_by("turnkeep chat", "chat")
    wish = Wish(provider, model, base_url)
    wish.applied_to(None)  # refuses a bad URL before anything is stored

    import asyncio

    from turnkeep import aio

    store = open_store()
    if resume is not None:
        session = store.resume(session_id(store, resume))
    else:
        session = store.resume_latest(os.curdir) if latest else store.create()
    if prompt is None:
        from turnkeep.cli.terminal.chat import run_terminal

        asyncio.run(run_terminal(aio.Store(store), aio.Session(session), wish, allow))
    else:
        from turnkeep.cli.headless import run_headless

        asyncio.run(run_headless(aio.Store(store), aio.Session(session), wish, allow, prompt))


@click.command(context_settings={"allow_interspersed_args": False})
@_model_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def acp(provider: str | None, model: str | None, base_url: str | None, command: tuple[str, ...]) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout.

    With a COMMAND, run that agent instead, and record its sessions.

    \b
    Examples:
      turnkeep acp --provider anthropic
      turnkeep acp -- my-agent --stdio
    """
    wish = Wish(provider, model, base_url)
    if command:
        if any(wish):
            raise click.UsageError("--provider, --model and --base-url do not apply to another agent")
        from turnkeep.agent.acp.proxy import run_proxy

        run_proxy(open_store(), command)
        return
    if not find_spec("acp"):
        raise MissingExtra.needed_by("turnkeep acp", "acp")
    wish.applied_to(None)

    import asyncio

    from turnkeep import aio
    from turnkeep.agent.acp.server import serve

    asyncio.run(serve(aio.Store(open_store()), wish))
