"""An editor, made of the ACP SDK's own client, that starts `turnkeep acp` over stdio."""

import asyncio
import functools
import sys
from contextlib import asynccontextmanager

import acp
from acp import schema

from tests.support.children import child_environment


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 90))

    return run


class Editor:
    def __init__(self, choice):
        self.choice = choice  # the kind of permission option to pick; None: never answer
        self.updates, self.asked, self.session_ids = [], [], set()

    async def session_update(self, session_id, update, **_):
        self.session_ids.add(session_id)
        self.updates.append(update.model_dump(mode="json", by_alias=True, exclude_none=True))

    async def request_permission(self, session_id, tool_call, options, **_):
        self.session_ids.add(session_id)
        self.asked.append(tool_call)
        if self.choice is None:
            await asyncio.Event().wait()
        option = next(option for option in options if option.kind == self.choice)
        return {"outcome": {"outcome": "selected", "optionId": option.option_id}}

    async def terminal_output(self, session_id, terminal_id, **_):
        return schema.TerminalOutputResponse(output="3 passed", truncated=False)

    async def say(self, session_id, text):
        response = await self.agent.prompt(session_id=session_id, prompt=[{"type": "text", "text": text}])
        return response.stop_reason

    async def load(self, session_id, cwd, **more):
        """Load the session, and return what `shown` makes of its replay."""
        self.updates.clear()
        await self.agent.load_session(cwd=str(cwd), session_id=session_id, **{"mcp_servers": [], **more})
        await self.listed()  # the SDK's load does not wait for the handlers of the updates
        return self.shown()

    async def listed(self, **filters):
        return [info.session_id for info in (await self.agent.list_sessions(**filters)).sessions]

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.01)

    def shown(self):
        """One line for each chunk and each new tool call."""
        lines = []
        for update in self.updates:
            kind = update["sessionUpdate"]
            if kind.endswith("_chunk"):
                text = update["content"].get("text", update["content"]["type"])
                lines.append(f"{kind.removesuffix('_chunk').removesuffix('_message')}: {text}")
            elif kind == "tool_call":
                output = " ".join(
                    item.get("content", {}).get("text", "") for item in update.get("content", ())
                )
                lines.append(f"{update['title']} [{update.get('status')}] {output}".strip())
        return lines


@asynccontextmanager
async def editor_on(db, *arguments, choice="allow_once", env=None):
    editor = Editor(choice)
    command = ["-m", "turnkeep", "--db", str(db), "acp", *map(str, arguments)]
    async with acp.spawn_agent_process(
        editor,
        sys.executable,
        *command,
        env=child_environment(**env or {}),
        transport_kwargs={"stderr": None},
        use_unstable_protocol=True,
    ) as (editor.agent, editor.process):
        editor.capabilities = (await editor.agent.initialize(protocol_version=1)).agent_capabilities
        yield editor


def servers_with(secret):
    return [
        schema.McpServerStdio(name="a", command="a", args=[secret], env=[{"name": "KEY", "value": secret}]),
        schema.HttpMcpServer(
            type="http", name="b", url="http://127.0.0.1:1", headers=[{"name": "Key", "value": secret}]
        ),
    ]
