"""`turnkeep search`, and `turnkeep mcp`, which lets agents search."""

import re
import sys
from functools import partial
from typing import Any

import click

import turnkeep
from turnkeep import SearchHit, StorageError, Store
from turnkeep.cli.output import harmless, local_time, one_line, print_json
from turnkeep.cli.quantities import MOMENT
from turnkeep.cli.stores import namespace, open_for_reading, open_store, session_id, target
from turnkeep.inspection import StoreFacts, key_from_environment

# Fewer entries than this are read in a blink, and the store is left untouched.
_WORTH_INDEXING = 2000


class _QueryCommand(click.Command):
    """A word such as -rf is text. One with two dashes is more likely a mistyped option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [f" {arg}" if re.match(r"-[^-]", arg) and arg != "-h" else arg for arg in args]
        is_value = [re.fullmatch(r"--(?!json$|count$)\w*", before) for before in ["", *args]]
        return super().parse_args(
            ctx, [arg if kept else word for arg, word, kept in zip(args, words, is_value, strict=False)]
        )


@click.command(cls=_QueryCommand)
@click.argument("query", nargs=-1, required=True)
@click.option("--directory", type=click.Path(), metavar="FOLDER", help="Only that folder's sessions.")
@click.option("--session", metavar="ID", help="Only that session.")
@click.option(
    "--role", type=click.Choice(["user", "assistant", "tool", "system", "title"]), help="Only that role."
)
@click.option("--tool", metavar="NAME", help="Only that tool's arguments and output.")
@click.option("--source", metavar="TOOL", help="Only sessions that came from that tool or framework.")
@click.option("--since", type=MOMENT, help="A date such as 2026-03-01, or an age such as 7d.")
@click.option("--until", type=MOMENT, help="Only what came before that date or age.")
@click.option("--limit", type=click.IntRange(min=0), default=20, metavar="N", help="Default 20; 0: all.")
@click.option("--after", metavar="CURSOR", help="The page after the hit with that `cursor` in --json.")
@click.option("--count", is_flag=True, help="Print only the number of hits.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def search(query: tuple[str, ...], session: str | None, count: bool, as_json: bool, **filters: Any) -> None:
    """Find messages and titles in all sessions, best first.

    Every word must occur. "Double quotes" make a phrase, and a final * a prefix. Other punctuation is text.

    \b
    Examples:
      turnkeep search flaky login test
      turnkeep search '"connection refused"' --tool bash --since 7d
      turnkeep search 'migrat*' --directory . --json
    """
    store = _with_index(open_for_reading(must_exist=bool(session)))
    filters["session"] = session and session_id(store, session)
    if count:
        del filters["limit"], filters["after"]
        click.echo(store.count_hits(" ".join(query), **filters))
        return
    hits = store.search(" ".join(query), **filters)
    if as_json:
        print_json(hits)
    elif hits:
        click.echo("\n".join(map(_described, hits)), nl=False)
    else:
        click.echo("Nothing found. Every word must occur; end one with * to match its start.", err=True)


@click.command()
def mcp() -> None:
    """Let any agent search and read past sessions: a read-only MCP server on stdio, for one namespace.

    \b
    Examples:
      claude mcp add turnkeep -- turnkeep mcp
      turnkeep --namespace acme mcp
    """
    try:
        from turnkeep.mcp_server import build_server
    except ImportError as error:
        raise click.ClickException(f"this needs `pip install 'turnkeep[mcp]'` ({error})") from error
    open_for_reading().close()  # what is wrong with the store is said now, and not to a model
    key = key_from_environment()
    build_server(partial(turnkeep.open, target(), namespace=namespace(), read_only=True, key=key)).run()


def _with_index(store: Store) -> Store:
    """Only a writable store can bring the index up to date."""
    waiting = StoreFacts.of(store).unindexed()
    if waiting < _WORTH_INDEXING:
        return store
    try:
        store = open_store()
    except StorageError as error:
        if error.code not in ("permission_denied", "schema_too_new"):
            raise
        return store
    if sys.stderr.isatty():
        click.echo(f"Indexing {waiting:,} new entries…", err=True)
    return store


def _described(hit: SearchHit) -> str:
    who = f"{hit.role} ({hit.tool})" if hit.tool else hit.role
    where = f"  {hit.message_id}  {local_time(hit.created_at)}  {who}" + (
        "" if hit.active else "  [off branch]"
    )
    where += f"  {one_line(hit.source)}" if hit.source else ""
    heading = click.style(one_line(hit.session_id), bold=True) + click.style(harmless(where), dim=True)
    pieces, at = [], 0
    for start, end in hit.highlights:
        marked = click.style(harmless(hit.snippet[start:end]), fg="yellow", bold=True)
        pieces += [harmless(hit.snippet[at:start]), marked]
        at = end
    return f"{heading}  {one_line(hit.title or '', 50)}\n  {''.join(pieces)}{harmless(hit.snippet[at:])}\n"
