"""`turnkeep chat -p`: the answer on stdout, all else on stderr, and nobody to ask."""

import os
import shlex
from collections.abc import Sequence

import click

from turnkeep import InvalidState, ToolCall, ToolResult, TurnkeepError, aio
from turnkeep.agent.failures import ModelError
from turnkeep.agent.frontend import Approval
from turnkeep.agent.loop import STOP_NOTICES, Agent
from turnkeep.agent.models import Wish
from turnkeep.agent.tools import Change, Tool
from turnkeep.cli.output import harmless, one_line
from turnkeep.cli.terminal.describing import findings, title_of


async def run_headless(
    store: aio.Store, session: aio.Session, wish: Wish, allowed: Sequence[str], prompt: str
) -> None:
    """An empty prompt finishes the turn that the session was in."""
    pipe = Pipe()
    async with await Agent.on(store, session, wish, pipe, os.getcwd()) as agent:
        await agent.workspace.allow(allowed)
        for finding in findings(session.recovery):
            await pipe.notice(finding)
        if prompt.strip():
            await session.add_user(prompt)
        elif session.status == "idle":
            raise InvalidState("the prompt is empty, and the session has no turn to finish; give a prompt")
        try:
            stop = await agent.run()
        except ModelError as error:
            kept = f"The prompt is kept: `turnkeep chat --resume {shlex.quote(session.id)}` carries on"
            raise TurnkeepError(f"{error}. {kept}", code=error.code) from error
        finally:
            pipe.end_line()
        if stop != "end_turn":
            raise TurnkeepError(STOP_NOTICES[stop], code=stop)


class Pipe:
    denial = "This call was denied: it needs an approval, and nobody is there to give one."

    def __init__(self) -> None:
        self._line_is_open = False

    def end_line(self) -> None:
        if self._line_is_open:
            click.echo()
        self._line_is_open = False

    async def text(self, text: str) -> None:
        click.echo(harmless(text), nl=False)
        self._line_is_open = not text.endswith("\n")

    async def notice(self, text: str) -> None:
        self.end_line()
        click.echo(one_line(text), err=True)

    async def announce(self, call: ToolCall, change: Change | None) -> None:
        await self.notice(f"* {title_of(call)}")

    async def approve(self, call: ToolCall, tool: Tool) -> Approval:
        await self.notice(
            f"Not granted; --allow {'edit' if tool.kind == 'edit' else 'shell'} would grant it."
        )
        return "deny"

    async def started(self, call: ToolCall) -> None:
        pass

    async def finished(self, call: ToolCall, result: ToolResult, change: Change | None) -> None:
        if result.is_error and result.text != self.denial:
            await self.notice(one_line(result.text, 200))

    async def confirm(self, question: str) -> bool:
        return False
