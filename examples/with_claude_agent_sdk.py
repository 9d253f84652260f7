"""The Claude Agent SDK mirrors its transcript into turnkeep.

A scripted transport stands in for the Claude Code CLI, so it runs offline. Leave out `transport=` to use
the real one.
"""

import asyncio
import json
import os
import uuid
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, Transport, project_key_for_directory, query

import turnkeep.aio
from turnkeep.integrations.claude_agent_sdk import TurnkeepSessionStore


class ScriptedCli(Transport):
    def __init__(self) -> None:
        self.frames: asyncio.Queue = asyncio.Queue()

    async def write(self, data: str) -> None:
        frame = json.loads(data)
        if frame["type"] == "control_request":
            response = {"subtype": "success", "request_id": frame["request_id"], "response": {}}
            self.frames.put_nowait({"type": "control_response", "response": response})
            return
        id, answer = str(uuid.uuid4()), "It is sunny in Oslo."
        home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
        path = home / "projects" / project_key_for_directory(os.getcwd()) / f"{id}.jsonl"
        messages = [frame["message"], {"role": "assistant", "content": [{"type": "text", "text": answer}]}]
        lines = [{"type": one["role"], "uuid": str(uuid.uuid4()), "message": one} for one in messages]
        self.frames.put_nowait({"type": "transcript_mirror", "filePath": str(path), "entries": lines})
        result = {"subtype": "success", "is_error": False, "result": answer, "session_id": id}
        self.frames.put_nowait(
            {"type": "result", "num_turns": 1, "duration_ms": 0, "duration_api_ms": 0, **result}
        )
        self.frames.put_nowait(None)

    async def read_messages(self):
        while frame := await self.frames.get():
            yield frame

    def is_ready(self) -> bool:
        return True

    async def connect(self) -> None: ...
    async def end_input(self) -> None: ...
    async def close(self) -> None: ...


async def main() -> None:
    async with turnkeep.aio.open("agent.db") as store:
        options = ClaudeAgentOptions(session_store=TurnkeepSessionStore(store), session_store_flush="eager")
        async for message in query(
            prompt="What is the weather in Oslo?", options=options, transport=ScriptedCli()
        ):
            if isinstance(message, ResultMessage):
                print(message.result)


asyncio.run(main())
