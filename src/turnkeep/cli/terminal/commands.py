"""The commands that start with a slash."""

import asyncio
import os
import re
from typing import Protocol

from turnkeep import InvalidInput, InvalidState, Message, SessionInfo, SessionNotFound, aio
from turnkeep.agent.loop import Agent
from turnkeep.agent.models import PROVIDERS, Wish
from turnkeep.cli.output import local_time, one_line
from turnkeep.cli.stores import session_id
from turnkeep.cli.terminal.screen import Screen

HELP = {
    "/resume": "[ID]  Pick one of this directory's latest 50 sessions, or name one",
    "/continue": "Go to this directory's latest other session",
    "/new": "Start a new session",
    "/model": "[PROVIDER] [MODEL] [URL]  Show or change the model",
    "/rewind": "[N]  Go back to before a prompt, or N prompts, with or without the files",
    "/redo": "Undo the last rewind",
    "/fork": "Carry on in a copy of this session",
    "/compact": "[FOCUS]  Replace the model's context with a summary",
    "/clear": "Empty the model's context; the transcript stays",
    "/goal": "[TEXT | budget TOKENS | pause | resume | done | clear]  Show or set the goal",
    "/retry": "Finish a turn that failed or was stopped",
    "/help": "Show the commands and keys",
    "/quit": "Leave",
}
_KEYS = "Enter sends or queues · Alt-Enter breaks the line · ↑ recalls · Ctrl-C stops · Ctrl-D leaves"
_COMMAND = re.compile(r"/([a-z]*)(?:\s+(.*))?", re.DOTALL)
_PICKED_FROM = 50


def is_command(line: str) -> bool:
    """A prompt may well start with a path."""
    return _COMMAND.fullmatch(line.strip()) is not None


class Chat(Protocol):
    """What the commands need of the loop that runs them."""

    agent: Agent
    screen: Screen
    store: aio.Store
    rewinds_with_files: list[bool]

    async def take_turn(self) -> None: ...
    async def move_to(self, session: aio.Session, wish: Wish = ..., /) -> None: ...


class Commands:
    """One method for each entry of `HELP`."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._screen, self._store = chat, chat.screen, chat.store
        self._agent, self._session = chat.agent, chat.agent.session

    async def run(self, line: str) -> None:
        name, *rest = line.split(maxsplit=1)
        name = "/quit" if name == "/exit" else name
        if name not in HELP:
            raise InvalidInput(f"there is no command {name}; see /help")
        if rest and not HELP[name].startswith("["):
            raise InvalidInput(f"{name} takes no argument")
        await getattr(self, f"_{name[1:]}")(*(text.strip() for text in rest))

    async def _help(self) -> None:
        lines = ([("key", f"{name:10}"), ("", text)] for name, text in HELP.items())
        self._screen.show_styled(*lines, [], [("dim", _KEYS)])

    async def _quit(self) -> None:
        self._screen.leave()

    async def _retry(self) -> None:
        if self._session.status == "idle":
            raise InvalidState("the last turn is finished; /rewind takes it back")
        await self._chat.take_turn()

    async def _new(self) -> None:
        session = await self._store.create()
        await self._chat.move_to(session, Wish(*self._agent.model))

    async def _resume(self, prefix: str = "") -> None:
        if prefix:
            id: str | None = await asyncio.to_thread(session_id, self._store.sync, prefix)
        else:
            rows = {
                info.id: f"{local_time(info.updated_at)} {info.id[:8]} {'[fork] ' * bool(info.forked_from)}"
                + (info.title or "")
                for info in await self._others(_PICKED_FROM)
            }
            id = await self._screen.pick("Resume which session?", rows)
        if id == self._session.id:
            self._screen.show("That is this session.")
        elif id is not None:
            await self._chat.move_to(await self._store.resume(id))

    async def _continue(self) -> None:
        [latest] = await self._others(1)
        await self._chat.move_to(await self._store.resume(latest.id))

    async def _others(self, count: int) -> list[SessionInfo]:
        found = [
            info for info in await self._store.sessions(os.curdir, count + 1) if info.id != self._session.id
        ]
        if not found:
            raise SessionNotFound(f"there is no other session in {os.getcwd()}; see `turnkeep list --all`")
        return found[:count]

    async def _fork(self) -> None:
        if not await self._session.transcript(limit=1):
            raise InvalidState("there is nothing to fork yet")
        fork = await self._session.fork()
        self._screen.show(f"Forked. The original stays as {self._session.id[:8]}.\n")
        await self._chat.move_to(fork, Wish(*self._agent.model))

    async def _model(self, words: str = "") -> None:
        if words:
            await self._agent.choose_model(_wish_of(words))
        model = self._agent.model
        self._screen.show(f"Model: {model}")
        if model.lacks_key:
            self._screen.show(
                f"It needs {' or '.join(model.provider.key_variables)}, which is not set.", "notice"
            )
        if not words:
            self._screen.show(f"Providers: {', '.join(PROVIDERS)}", "dim")

    async def _rewind(self, count: str = "") -> None:
        if (prompt := await self._prompt_to_rewind(count)) is None:
            return
        files = force = False
        if changes := await self._session.files.preview(prompt.id):
            for change in changes:
                conflict = f"  (conflict: {change.conflict})" if change.conflict else ""
                self._screen.show_styled([("", f"  {change.action} {change.path}"), ("notice", conflict)])
            force = any(change.conflict for change in changes)
            yes = "yes, overwrite the conflicts" if force else "yes"
            answer = await self._screen.ask(
                "Put these files back too?", y=yes, n="no, only the conversation", c="cancel"
            )
            if answer not in ("y", "n"):
                return
            files = answer == "y"
        await self._session.rewind(prompt.id, files=files, force=force)
        self._chat.rewinds_with_files.append(files)
        await self._agent.keep_model()  # the choice went back with the branch
        what = "the conversation and the files" if files else "the conversation"
        self._screen.show(f"Rewound {what} to before: {one_line(prompt.text, 60)}")
        self._screen.show("↑ brings that prompt back; /redo undoes the rewind.", "dim")
        self._screen.remember(prompt.text)

    async def _prompt_to_rewind(self, count: str) -> Message | None:
        prompts = [message for message in reversed(await self._session.transcript()) if message.is_prompt]
        if not prompts:
            raise InvalidState("there is no prompt to rewind")
        if count:
            if count not in map(str, range(1, len(prompts) + 1)):
                raise InvalidInput(f"/rewind takes a number of prompts from 1 to {len(prompts)}")
            return prompts[int(count) - 1]
        rows = {prompt.id: one_line(prompt.text, 300) for prompt in prompts}
        id = await self._screen.pick("Go back to before which prompt?", rows)
        return next((prompt for prompt in prompts if prompt.id == id), None)

    async def _redo(self) -> None:
        rewinds = self._chat.rewinds_with_files
        files = bool(rewinds) and rewinds[-1]
        await self._session.redo(files=files)
        del rewinds[-1:]
        await self._agent.keep_model()
        self._screen.show(f"Brought back the conversation{' and the files' * files}.")

    async def _compact(self, focus: str = "") -> None:
        self._screen.activity = "Compacting"
        await self._agent.compact(focus)
        self._screen.show("Compacted. The model now starts from a summary; the transcript is whole.")

    async def _clear(self) -> None:
        await self._session.clear_context()
        await self._session.remind()
        self._screen.show("Cleared the model's context. The transcript is whole.")

    async def _goal(self, text: str = "") -> None:
        goals = self._session.goal
        verbs = {"pause": goals.pause, "resume": goals.resume, "done": goals.complete, "clear": goals.clear}
        if text in verbs:
            await verbs[text]()
        elif budget := re.fullmatch(r"budget\s+(\d[\d,_]{0,18})", text):
            await goals.set_budget(token_budget=int(re.sub("[,_]", "", budget[1])))
        elif text:
            await goals.set(text)
        if text:
            await self._session.remind()
        if (goal := await goals.get()) is None:
            self._screen.show("There is no goal. /goal TEXT sets one.")
            return
        limit = "" if goal.token_budget is None else f" of {goal.token_budget:,}"
        self._screen.show(f"Goal ({goal.status.replace('_', ' ')}): {goal.objective}")
        self._screen.show(f"{goal.tokens_used:,}{limit} tokens and {goal.time_used:.0f} s used", "dim")


def _wish_of(text: str) -> Wish:
    words = text.split()
    format = words.pop(0) if words[0] in PROVIDERS else None
    url = words.pop() if words and "://" in words[-1] else None
    if len(words) > 1:
        raise InvalidInput(f"use /model [PROVIDER] [MODEL] [URL]; the providers are {', '.join(PROVIDERS)}")
    return Wish(format, words[0] if words else None, url)
