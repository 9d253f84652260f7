"""The command line. Each command's module loads only when it runs."""

import importlib
import os
import sys

import click

from turnkeep.cli.output import one_line
from turnkeep.model.errors import TurnkeepError

# Command name to "module:function" inside this package.
COMMANDS = {
    "demo": "demo:demo",
    "list": "listing:list_sessions",
    "show": "showing:show",
    "history": "showing:history",
    "search": "searching:search",
    "chat": "chat:chat",
    "acp": "chat:acp",
    "waiting": "deciding:waiting",
    "approve": "deciding:approve",
    "deny": "deciding:deny",
    "stop": "deciding:stop",
    "mcp": "searching:mcp",
    "import": "importing:import_",
    "export": "exporting:export",
    "resume": "exporting:resume",
    "fork": "branching:fork",
    "rewind": "branching:rewind",
    "rename": "tidying:rename",
    "pin": "tidying:pin",
    "archive": "tidying:archive",
    "delete": "tidying:delete",
    "restore": "tidying:restore",
    "redact": "redacting:redact",
    "erase": "erasing:erase",
    "prune": "tidying:prune",
    "backup": "health:backup",
    "doctor": "health:doctor",
    "copy": "copying:copy",
    "rekey": "health:rekey",
    "web": "web:web",
    "usage": "usage:usage",
    "relink": "relinking:relink",
    "prepare-storage": "preparing:prepare_storage",
    "completion": "completion:completion",
}


class _LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, function = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        if ctx.resilient_parsing:  # the shell is asking for completions
            from turnkeep.cli.completion import complete_ids_of

            complete_ids_of(command)
        return command


@click.group(
    cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.option(
    "--db", metavar="TARGET", help="A file or a postgresql:// URL. Default: TURNKEEP_DB, then config.toml."
)
@click.option("--namespace", metavar="NAME", default="", help="The tenant to work on.")
@click.version_option(package_name="turnkeep")
def turnkeep(db: str | None, namespace: str) -> None:
    """The durable session store for AI agents. An ID may be any unique prefix.

    \b
    Examples:
      turnkeep demo
      turnkeep import ~/.claude/projects
      turnkeep list --all
      turnkeep history 3f2a --for openai-chat
    """


def main() -> None:
    """Exit with 0 on success, 1 on failure and 2 on wrong usage. An error is one line, never a traceback."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller, so the next file opened would take its place
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        status = turnkeep.main(prog_name="turnkeep", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        status = 2
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "turnkeep"
        status = _fail(f"{error.format_message().rstrip('.')}; see `{path} --help`", 2)
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except click.Abort:
        status = _fail("stopped", 1)
    except TurnkeepError as error:
        status = _fail(f"{error} [{error.code}]", 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        status = 1
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    sys.exit(status if isinstance(status, int) else 0)


def _fail(message: str, status: int) -> int:
    click.echo(f"turnkeep: {one_line(message)}", err=True)
    return status
