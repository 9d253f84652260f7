"""A chat service whose model does as the prompt says, and stands still until a test lets it go on.

Run as a module with the store, a folder, a port and `lease_seconds`. It serves one app for each `if_busy`,
under that name. In the folder, `<chat>.go` opens a chat's gate and `<chat>.ran` lists its tool runs.
"""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import turnkeep
from tests.support import model_events
from tests.support.children import child_environment
from tests.support.model_server import Call, Reply
from tests.support.postgres import free_port
from tests.support.waiting import wait_until
from turnkeep import aio

FIRST_HALF, SECOND_HALF = "First half, ", "second half."
MODES = ("queue", "steer", "interrupt", "reject")


def scripted_turn(folder):
    """A prompt's first word is "talk" (gated in mid-text), "work" (in mid-tool), "refund", "crash" or any."""

    async def turn(session):
        async def gate():
            while not (folder / f"{session.id}.go").exists():
                await asyncio.sleep(0.01)

        async def tool(name):
            with open(folder / f"{session.id}.ran", "a") as file:
                print(name, file=file)
            if name == "work":
                await gate()
            return {"done": name}

        while session.status == "running":
            if call := await session.next_call():
                if call.name == "refund" and not call.approved:
                    await session.hold_tool(call)
                else:
                    await session.run_tool(call, tool)
                continue
            history = await session.history("anthropic")
            answer = _answer(await session.context())
            async with session.reply(history) as reply:
                for event in model_events.script("anthropic", answer)[1]:
                    if event.get("delta", {}).get("text") == SECOND_HALF:
                        await gate()
                    await reply.feed(event)

    return turn


def _answer(context):
    last = context[-1]
    if last.role == "tool" or last.tool_calls:
        return Reply("That was all.")
    if not last.is_prompt:
        return Reply(SECOND_HALF, piece=100)
    word = last.text.partition(" ")[0]
    if word == "talk":
        return Reply(FIRST_HALF + SECOND_HALF, thinking="Let me think.", piece=len(FIRST_HALF))
    if word == "crash":
        raise RuntimeError("the password is hunter2")
    if word in ("work", "refund"):
        return Reply("On it.", [Call(name, {"name": name}) for name in ("look", word)])
    return Reply(f"You said: {last.text}")


class Service:
    """The service as a child process. It keeps its port across restarts."""

    def __init__(self, target, folder, lease_seconds=15):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._arguments = [target, folder, self.port, lease_seconds]
        self.start()

    def start(self):
        command = [sys.executable, "-m", __name__, *map(str, self._arguments)]
        self.process = subprocess.Popen(command, env=child_environment())

    def wait_until_ready(self):
        def answers():
            assert self.process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(answers, 60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def main(target, folder, port, lease_seconds):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from turnkeep.integrations.asgi import chat_app

    store = aio.Store(turnkeep.open(target, lease_seconds=float(lease_seconds)))
    worker = aio.Worker(store, scripted_turn(Path(folder)), retry_delay=0.01)

    async def authorize(request, id):
        return "acme"

    @asynccontextmanager
    async def lifespan(app):
        async with store, worker:
            yield

    apps = [
        Mount(f"/{mode}", chat_app(worker, authorize, if_busy=mode, send_reasoning=True)) for mode in MODES
    ]
    app = Starlette(routes=apps, lifespan=lifespan)
    uvicorn.run(app, port=int(port), log_level="warning", timeout_graceful_shutdown=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
