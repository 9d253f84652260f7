"""The bundled agent against a loopback model server: in this process, or in a real terminal."""

import re
import sys
from contextlib import asynccontextmanager, contextmanager

import pexpect

from tests.support.children import child_environment
from tests.support.model_server import ModelServer
from turnkeep import aio
from turnkeep.agent.loop import Agent
from turnkeep.agent.models import KEY_VARIABLES, PROVIDERS, Wish


def forget_providers(monkeypatch):
    for name in (*KEY_VARIABLES, *(provider.url_variable for provider in PROVIDERS.values())):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def serving_every_provider(monkeypatch):
    """A server with an empty script, at which the environment points every SDK."""
    forget_providers(monkeypatch)
    with ModelServer() as server:
        for format, provider in PROVIDERS.items():
            monkeypatch.setenv(provider.url_variable, server.base_url(format))
        yield server
        assert server.rejections == []


class Watcher:
    """A front end that answers from a list, and keeps what it is shown."""

    denial = "denied by the user"

    def __init__(self, answers):
        self.answers = list(answers)
        self.said, self.notices, self.asked, self.results = "", [], [], []

    async def text(self, text):
        self.said += text

    async def notice(self, text):
        self.notices.append(text)

    async def announce(self, call, change):
        pass

    async def approve(self, call, tool):
        return await self.confirm(tool.title())

    async def started(self, call):
        pass

    async def finished(self, call, result, change):
        self.results.append(result)

    async def confirm(self, question):
        self.asked.append(question)
        return self.answers.pop(0)


@asynccontextmanager
async def agent_in(store, directory, *answers, wish=None, id=None):
    """The agent and its `Watcher`, in a new session or in the one named `id`."""
    store, watcher = aio.Store(store), Watcher(answers)
    session = await (store.resume(id) if id else store.create("s", directory=directory))
    async with await Agent.on(store, session, wish or Wish(), watcher, str(directory)) as agent:
        yield agent, watcher


async def say(agent, prompt):
    await agent.session.add_user(prompt)
    return await agent.run()


ESCAPE = r"\x1b\[[0-9;?]*[A-Za-z]"
# It ends when its parent does, and leaves a line for each time that it ran.
ENDLESS = "echo ran >> runs; while kill -0 $PPID; do sleep 0.05; done"


class Terminal:
    def __init__(self, child):
        self.child = child

    def see(self, *texts):
        """Wait for these texts in turn. Styles and line breaks may come between their words."""
        for text in texts:
            pattern = rf"(?:\s|{ESCAPE})+".join(map(re.escape, text.split()))
            is_missing = self.child.expect([pattern, pexpect.TIMEOUT, pexpect.EOF])
            assert not is_missing, (
                f"no {text!r} in {' '.join(re.sub(ESCAPE, '', self.child.before).split())[-2000:]}"
            )
        return self

    def enter(self, line, *then):
        self.child.send(line + "\r")
        return self.see(*then)

    def press(self, keys, *then):
        self.child.send(keys)
        return self.see(*then)

    def end(self):
        self.child.expect(pexpect.EOF)
        return self.child.wait()

    def leave(self):
        assert self.enter("/quit").end() == 0


@contextmanager
def terminal_on(db, directory, *arguments):
    """`turnkeep chat` in a pseudo-terminal. It is killed, if still there, when the block ends."""
    command = ["-m", "turnkeep", "--db", str(db), "chat", *arguments]
    environment = child_environment(TERM="xterm", PYTHONUTF8="1")
    child = pexpect.spawn(
        sys.executable,
        command,
        cwd=directory,
        env=environment,
        encoding="utf-8",
        timeout=60,
        dimensions=(50, 200),
    )
    child.delaybeforesend = None
    try:
        yield Terminal(child)
    finally:
        if child.isalive():
            child.kill(9)
            child.wait()
        child.close()
