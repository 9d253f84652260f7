"""The agent of agent.py on asyncio, running its tools side by side.

It needs `pip install anthropic` and ANTHROPIC_API_KEY.
"""

import asyncio
import os

import anthropic

from turnkeep import aio

MODEL = os.environ.get("MODEL", "claude-sonnet-4-5")
SYSTEM = "You keep a shopping list. Add each item with its own tool call."
TOOLS = [
    {
        "name": "add_item",
        "description": "Add one item to the shopping list.",
        "input_schema": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
    }
]


def add_item(item: str) -> str:
    with open("shopping.txt", "a") as file:
        print(item, file=file)
    return f"Added {item}."


FUNCTIONS = {"add_item": add_item}


async def main() -> None:
    client = anthropic.AsyncAnthropic()
    async with aio.open("agent.db") as store, store.resume("shopping", create=True) as session:
        await session.add_user("We need bread and milk.", key="request-1")
        while session.status == "running":
            if pending := [call for call in session.open_calls if call.status == "pending"]:
                await asyncio.gather(*(session.run_tool(call, FUNCTIONS[call.name]) for call in pending))
                continue
            history = await session.history("anthropic", model=MODEL, system=SYSTEM, tools=TOOLS)
            async with session.reply(history) as reply:
                stream = await client.messages.create(**history.request, max_tokens=4096, stream=True)
                async for event in stream:
                    await reply.feed(event)
        print((await session.transcript())[-1].text)


asyncio.run(main())
