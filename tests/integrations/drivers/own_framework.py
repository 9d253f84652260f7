"""A small framework, and an adapter for it that uses only public names, as an outsider's would."""

import asyncio
import json
from functools import partial

import turnkeep
from turnkeep import Usage
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Items, Sessions
from turnkeep.testing import Outcome


async def run_agent(stage, memory, prompt, spent):
    """The framework. It keeps a list of Chat Completions messages in `memory`, and tells it of each step."""
    if prompt:
        await memory.add({"role": "user", "content": prompt})
    while True:
        reply = next((one for one in reversed(memory.messages) if one["role"] != "tool"), {})
        answered = {one.get("tool_call_id") for one in memory.messages}
        calls = [call for call in reply.get("tool_calls", ()) if call["id"] not in answered]
        if not all(await asyncio.gather(*(run_tool(stage, memory, call, spent) for call in calls))):
            return None
        if memory.messages[-1]["role"] == "assistant":
            return memory.messages[-1]["content"]
        await memory.tell("request_begins")
        step = stage.ask(memory.messages)
        async for piece in step.pieces():
            await memory.tell("stream", piece)
        spent.append(Usage(step.input_tokens, step.output_tokens))
        await memory.tell("request_ends", spent[-1])
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
            for id, name in step.calls.items()
        ]
        text = json.dumps(step.output) if step.output else step.text
        await memory.add({"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})})


async def run_tool(stage, memory, call, spent):
    id, name = call["id"], call["function"]["name"]
    if name == "refund" and not await memory.is_approved(id):
        return False
    await memory.tell("start", id)
    if name == "delegate":
        output = await run_agent(stage, await memory.child(id), "Look into it.", spent)
    else:
        output = await stage.tool(name)
    await memory.add({"role": "tool", "tool_call_id": id, "content": output})
    return True


class FileMemory:
    """The framework's own store."""

    def __init__(self, path, approves=False):
        self.path, self.approves = path, approves
        self.messages = json.loads(path.read_text()) if path.exists() else []

    async def add(self, message):
        self.messages.append(message)
        self.path.write_text(json.dumps(self.messages))

    async def tell(self, step, *arguments):
        pass

    async def is_approved(self, id):
        return self.approves

    async def child(self, id):
        return FileMemory(self.path.with_name(id))


class TurnkeepMemory:
    """The adapter."""

    def __init__(self, recorder, has_prompt=False):
        self.recorder, self.items, self.turn = recorder, Items(recorder), asyncio.Lock()
        unseen = self.items.unseen(moving_on=has_prompt and not recorder.is_retry)
        self.items.add([(as_chat(message), [message]) for message in unseen])
        self.messages = list(self.items.load().values())

    async def add(self, message):
        if message["role"] != "user" or not self.recorder.is_retry:
            async with self.turn:
                await off_loop(partial(self.items.add, [(message, turnkeep.parse([message], "openai-chat"))]))
                self.messages.append(message)

    async def tell(self, step, *arguments):
        await off_loop(partial(getattr(self.recorder, step), *arguments))

    async def is_approved(self, id):
        if await off_loop(partial(self.recorder.decision, id)):
            return True
        await self.tell("hold", [id])
        return False

    async def child(self, id):
        return await off_loop(lambda: TurnkeepMemory(self.recorder.child(id)))


def as_chat(message):
    answering = {"tool_call_id": message.parts[0].call_id} if message.role == "tool" else {}
    return {"role": message.role, **answering, "content": message.text}


async def drive(store, stage):
    spent = []
    if store is None:
        text = await run_agent(stage, FileMemory(stage.folder / "own", not stage.prompt), stage.prompt, spent)
    else:
        begin = partial(TurnkeepMemory, has_prompt=bool(stage.prompt))
        async with Sessions(store, "own-framework").run(stage.session_id, begin, **stage.options) as memory:
            text = await run_agent(stage, memory, stage.prompt, spent)
    tokens = sum(one.input_tokens for one in spent), sum(one.output_tokens for one in spent)
    return Outcome(json.loads(text) if stage.is_structured else text, *tokens)
