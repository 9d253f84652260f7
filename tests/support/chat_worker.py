"""A worker process that writes down each tool run. Arguments: the store, the file to write to, and a seed."""

import asyncio
import json
import logging
import os
import random
import signal
import sys
from pathlib import Path

from tests.support import model_events
from tests.support.model_server import Call, Reply
from turnkeep import StorageError, aio

LEASE_SECONDS = 2


async def main(target, path, seed):
    rng, journal = random.Random(seed), os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    async def turn(session):
        async def tool(key):
            os.write(journal, json.dumps([session.namespace, session.id, key]).encode() + b"\n")
            await asyncio.sleep(rng.uniform(0, 0.2))
            return "done"

        while session.status == "running":
            if call := await session.next_call():
                if call.name == "guarded" and not call.approved:
                    await session.hold_tool(call)
                else:
                    await session.run_tool(call, lambda call=call: tool(call.key))
                continue
            history = await session.history("anthropic")
            answer = _answer(await session.context())
            async with session.reply(history) as reply:
                for event in model_events.script("anthropic", answer)[1]:
                    await asyncio.sleep(rng.uniform(0, 0.03))
                    await reply.feed(event)

    leave = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, leave.set)
    while True:
        try:
            store = await aio.open(target, lease_seconds=LEASE_SECONDS, timeout=2)
            break
        except StorageError as error:
            assert error.code in ("connection_failed", "lock_timeout"), error
            await asyncio.sleep(0.1)
    # Many tries, since here the same worker dies far more often than any deploy would make it.
    async with store, aio.Worker(store, turn, concurrency=50, max_tries=20):
        Path(path).with_suffix(".up").touch()
        await leave.wait()


def _answer(context):
    """Each turn asks for the tools that its prompt names, and then answers that prompt."""
    start = max(index for index, message in enumerate(context) if message.is_prompt)
    prompt = context[start].text
    if any(call.complete for message in context[start:] for call in message.tool_calls):
        return Reply(f"answer to {prompt}")
    return Reply("Let me see.", [Call(name) for name in prompt.split()[1:]])


if __name__ == "__main__":
    logging.basicConfig(format="%(levelname)s %(message)s")
    asyncio.run(main(*sys.argv[1:]))
