"""`turnkeep web`."""

import threading
import webbrowser
from contextlib import closing, suppress

import click

from turnkeep.cli.stores import namespace, target
from turnkeep.model.errors import MissingExtra


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8765, or any port if that is taken."
)
@click.option("--open", "open_browser", is_flag=True, help="Open the address in your browser.")
def web(port: int | None, open_browser: bool) -> None:
    """Browse the store in a local, read-only viewer. It prints its address, and runs until Ctrl-C.

    \b
    Examples:
      turnkeep web --open
      turnkeep --db agent.db web --port 9000
    """
    try:
        from turnkeep.web.server import Server
    except ModuleNotFoundError as error:
        raise MissingExtra.needed_by("the viewer", "web") from error

    with closing(Server(target(), namespace(), port)) as server, suppress(KeyboardInterrupt):
        click.echo(server.address)
        click.echo("Whoever has this address can read the store from this machine. Ctrl-C stops.", err=True)
        if open_browser:  # a terminal browser would block until it is closed
            threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
        server.run()
