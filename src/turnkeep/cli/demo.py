"""`turnkeep demo`: a real agent process, killed twice, and what survives."""

import os
import subprocess
import sys
import tempfile

import click

import turnkeep
from turnkeep.cli.demo_agent import EFFECTS, SESSION, STORE, WAITING


@click.command()
def demo() -> None:
    """Kill a real child agent mid-stream and mid-tool, resume it, and show what survived.

    It runs offline, with a scripted model, in a temporary store.

    \b
    Example:
      turnkeep demo
    """
    with tempfile.TemporaryDirectory(prefix="turnkeep-demo-") as folder:
        _heading("1. An agent starts, and is killed while its reply streams in")
        _run_agent(folder)
        _report(folder)
        _heading("2. It runs again, calls two tools, and is killed when only one has finished")
        _run_agent(folder)
        _report(folder)
        _heading("3. It runs again, on another provider's format, to the end")
        _run_agent(folder)
        _heading("What is in the store")
        with turnkeep.open(os.path.join(folder, STORE)) as store:
            session = store.read(SESSION)
            for message in session.transcript():
                calls = [f"{call.name}() [{call.status}]" for call in message.tool_calls]
                shown = " ".join(filter(None, [message.text, *calls, "[interrupted]" * message.interrupted]))
                click.echo(f"   {message.role:<10} {shown}")
            click.echo()
            for format in ("anthropic", "openai-chat"):
                history = session.history(format)
                repairs = ", ".join(repair.rule for repair in history.repairs) or "none"
                click.echo(
                    f"   As a request for {format}: {len(history.messages)} messages; repairs: {repairs}"
                )
        with open(os.path.join(folder, EFFECTS)) as file:
            effects = file.read().split()
        for tool in dict.fromkeys(effects):
            click.echo(f"   Times that {tool} ran: {effects.count(tool)}")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _run_agent(folder: str) -> None:
    """Relay what the agent prints, and kill it when it stalls."""
    command = [sys.executable, "-u", "-m", "turnkeep.cli.demo_agent", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:
        assert agent.stdout is not None
        for line in agent.stdout:
            if line.strip() == WAITING:
                agent.kill()
                click.secho(f"   kill -9 {agent.pid}", fg="red")
                return
            click.echo(click.style("   agent | ", dim=True) + line.rstrip())
    if agent.returncode:
        raise click.ClickException(
            f"the demo's agent failed with status {agent.returncode}; see its error above"
        )


def _report(folder: str) -> None:
    with turnkeep.open(os.path.join(folder, STORE)) as store, store.resume(SESSION) as session:
        if reply := session.recovery.interrupted_reply:
            click.secho(f"   Resumed at once. The interrupted reply survived: {reply.text!r}", fg="green")
        if unknown := session.recovery.unknown_calls:
            calls = [call for message in session.transcript() for call in message.tool_calls]
            finished = ", ".join(call.name for call in calls if call.status == "finished")
            names = ", ".join(call.name for call in unknown)
            click.secho(
                f"   Resumed at once. Finished, result kept: {finished}. Outcome unknown: {names}.",
                fg="green",
            )
