"""The interactive loop: one job at a time, while the prompt goes on taking lines."""

import asyncio
import os
import shlex
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from turnkeep import Input, SessionNotFound, TurnkeepError, aio
from turnkeep.agent import failures, tools
from turnkeep.agent.loop import STOP_NOTICES, Agent
from turnkeep.agent.models import Wish
from turnkeep.cli.terminal import describing
from turnkeep.cli.terminal.commands import HELP, Commands, is_command
from turnkeep.cli.terminal.screen import Screen
from turnkeep.cli.terminal.view import THINKING, View

_LAST_NEW = "chat.last_new_session"
_RECAP_TURNS, _RECAP_MESSAGES = 3, 40


async def run_terminal(store: aio.Store, session: aio.Session, wish: Wish, allowed: Sequence[str]) -> None:
    typed_before = [prompt.text for prompt in reversed(await store.prompts.recent())]
    await Chat(store, typed_before).run(session, wish, allowed)


class Chat:
    agent: Agent

    def __init__(self, store: aio.Store, typed_before: Sequence[str]) -> None:
        self.store = store
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self.screen = Screen(
            HELP,
            typed_before,
            on_line=self._lines.put_nowait,
            on_edit=self._save_draft,
            on_interrupt=self._stop,
        )
        self.view = View(self.screen)
        self.rewinds_with_files: list[bool] = []  # so that a redo undoes the same
        self._job: asyncio.Task[None] | None = None
        self._in_turn = False
        self._keeps_draft = False  # not before the stored one is back, which an answer would overwrite
        self._held: set[str] = set()  # pending inputs that the user has not agreed to send
        self._deferred: list[tuple[set[str], str]] = []  # lines, each with the inputs that were ahead of it

    @property
    def session(self) -> aio.Session:
        return self.agent.session

    async def run(self, session: aio.Session, wish: Wish, allowed: Sequence[str]) -> None:
        self.agent = await Agent.on(self.store, session, wish, self.view, os.getcwd())
        try:
            await self.agent.workspace.allow(allowed)
            ready = asyncio.Event()
            serving = asyncio.create_task(self._serve(ready))
            serving.add_done_callback(lambda _: self.screen.leave())
            try:
                await self.screen.run(ready.set)
            finally:
                serving.cancel()
                with suppress(asyncio.CancelledError):
                    await serving
            if await self.session.transcript(limit=1):
                self.screen.show(
                    f"\nTo carry on: turnkeep chat --resume {shlex.quote(self.session.id)}", "dim"
                )
        finally:
            await self.agent.close()

    async def _serve(self, ready: asyncio.Event) -> None:
        await ready.wait()
        went_well = await self._work(self.welcome())
        while True:
            queued = await self._queued()
            if queued and not went_well:
                job = self._ask_about(queued)
            elif self._deferred and self._deferred[0][0].isdisjoint(input.id for input in queued):
                job = self._handle(self._deferred.pop(0)[1])
            elif queued:
                job = self._send_queued(queued[0])
            else:
                await self._show_status()
                line = await self._lines.get()
                await self._remember(line)
                job = self._handle(line)
            went_well = await self._work(job)

    async def _work(self, work: Coroutine[Any, Any, None]) -> bool:
        """Whether the job ran to its end."""
        job = self._job = asyncio.create_task(work)
        try:
            while not job.done():
                await self._show_status()
                line = asyncio.create_task(self._lines.get())
                try:
                    await asyncio.wait([job, line], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    line.cancel()
                if line.done():
                    await self._set_aside(line.result())
        finally:
            if not job.done():
                job.cancel()
                await asyncio.wait([job])
            self._job, self._in_turn, self.screen.activity = None, False, ""
            self.screen.end_stream()
        if job.cancelled():
            self.screen.show("Stopped." + " /retry carries on." * self.session.needs_reply, "notice")
            return False
        try:
            job.result()
        except failures.ModelError as error:
            self._show_error(
                f"{error}." + " The prompt is kept: /retry sends it again." * self.session.needs_reply
            )
        except (TurnkeepError, OSError) as error:
            self._show_error(f"{error}.")
        return job.exception() is None

    def _stop(self) -> bool:
        return self._job is not None and self._job.cancel()

    def _show_error(self, text: str) -> None:
        self.screen.show(f"Error: {text}", "error")

    async def _set_aside(self, line: str) -> None:
        await self._remember(line)
        if not self._in_turn or is_command(line):
            self._deferred.append(({input.id for input in await self._queued()}, line))
            return
        try:
            await self.session.inputs.admit(line)
        except TurnkeepError as error:
            self._show_error(f"your input was not queued: {error}.")
            self.screen.set_typed(line)

    async def _remember(self, line: str) -> None:
        try:
            await self.store.prompts.add(line, kind="command" if is_command(line) else "prompt")
        except TurnkeepError as error:
            self._show_error(f"the prompt history was not saved: {error}.")

    def _save_draft(self, text: str) -> None:
        if not self._keeps_draft:
            return
        try:
            self.session.sync.preferences.set_draft(None if is_command(text) else text or None)
        except TurnkeepError as error:
            self.screen.footer = f"The draft is not saved: {error}"

    async def _queued(self) -> list[Input]:
        return [input for input in await self.session.inputs.pending() if input.id not in self._held]

    async def _show_status(self) -> None:
        self.screen.waiting = [input.text for input in await self._queued()]
        self.screen.waiting += [line for _, line in self._deferred]
        self.screen.footer = f"{self.session.id[:8]} · {self.agent.model} · /help"
        self.screen.refresh()

    async def _handle(self, line: str) -> None:
        self.view.prompt(line)
        if is_command(line):
            await Commands(self).run(line)
            return
        self._in_turn = True
        try:
            await self.session.add_user(line)
        except TurnkeepError:
            self.screen.set_typed(line)
            raise
        await self.take_turn()

    async def _send_queued(self, input: Input) -> None:
        self._held.add(input.id)  # so that one which cannot be promoted is not tried for ever
        self.view.prompt((await self.session.inputs.promote(input.id)).text)
        await self.take_turn()

    async def take_turn(self) -> None:
        self._in_turn, self.screen.activity = True, THINKING
        if (stop := await self.agent.run()) != "end_turn":
            self.screen.show(f"Stopped: {STOP_NOTICES[stop]}.", "notice")

    async def move_to(self, session: aio.Session, wish: Wish | None = None) -> None:
        """Carry on in another session. If that cannot start, this one stays open."""
        agent = await Agent.on(self.store, session, wish or Wish(), self.view, os.getcwd())
        old, self.agent, self.rewinds_with_files, self._keeps_draft = self.agent, agent, [], False
        await old.close()
        await self.welcome()

    async def welcome(self) -> None:
        session, screen = self.session, self.screen
        self._held = {input.id for input in session.recovery.pending_inputs}
        await self._show_status()
        messages, info = await session.transcript(limit=_RECAP_MESSAGES), await session.info()
        heading = f"Resumed {session.id[:8]}: {info.title or 'untitled'}" if messages else "New session"
        screen.show_styled(
            [("key", heading)], [("dim", f"{self.agent.model} · in {self.agent.workspace.folders[0]}")]
        )
        self.view.recap(describing.last_turns(messages, _RECAP_TURNS))
        findings = list(describing.findings(session.recovery))
        if self.agent.model.lacks_key:
            findings.append(f"Note: {failures.missing_key(self.agent.model)}.")
        if findings:
            screen.show("\n".join(["", *findings]), "notice")
        draft = (await session.preferences.get()).draft or (not messages and await self._orphaned_draft())
        try:
            carries_on = await self._settle_recovery()
        finally:
            self._restore_draft(draft if isinstance(draft, str) else "")
        if carries_on:
            screen.show()
            await self.take_turn()

    def _restore_draft(self, draft: str) -> None:
        """If the user is typing something else already, the up arrow brings it."""
        self._keeps_draft = True
        if draft and self.screen.typed:
            self.screen.remember(draft)
        elif draft:
            self.screen.set_typed(draft)
        self._save_draft(self.screen.typed)

    async def _settle_recovery(self) -> bool:
        """Ask about what a crash left. Returns whether to finish the turn."""
        session, reran = self.session, False
        for call in session.recovery.unknown_calls:
            if call.name not in tools.TOOLS:  # another agent's
                continue
            self.screen.show_styled([], describing.call_line(call))
            question = "This call started and may have taken effect. Run it again?"
            if await self.screen.ask(question, y="yes", n="no, tell the model so") == "y":
                await self.agent.run_call(call, rerun=True)
                reran = True
        if session.recovery.pending_inputs:
            await self._ask_about(session.recovery.pending_inputs)
        return reran or (
            session.needs_reply and await self.view.confirm("The last turn is unfinished. Carry on?")
        )

    async def _ask_about(self, inputs: Sequence[Input]) -> None:
        self._held.update(input.id for input in inputs)
        await self._show_status()
        for input in inputs:
            question = f"Queued and not sent: {input.text}"
            answer = await self.screen.ask(question, s="send", d="discard", k="keep for later")
            if answer == "s":
                self._held.remove(input.id)
            elif answer == "d":
                await self.session.inputs.cancel(input.id)

    async def _orphaned_draft(self) -> object:
        """A session with no message is never listed, so its draft passes to the next new one."""
        settings = self.store.settings
        last = await settings.get(_LAST_NEW, directory=os.curdir)
        await settings.set(_LAST_NEW, self.session.id, directory=os.curdir)
        if last is None:
            return None
        with suppress(SessionNotFound):
            async with self.store.read(last) as reader:
                return None if await reader.transcript(limit=1) else (await reader.preferences.get()).draft
        return None
