"""A user's program, which a test gives to mypy so that no `Any` leaks into it. It is never run."""

from dataclasses import dataclass
from typing import assert_type

import turnkeep
from turnkeep import aio


@dataclass
class Cart:
    total: int


def count() -> int:
    return 1


async def name() -> str:
    return "name"


async def state(store: aio.Store, session: aio.Session) -> None:
    assert_type(await session.entries.get("cart", type=Cart), Cart | None)
    assert_type(await session.entries.items("cart", type=Cart), list[tuple[str, Cart]])
    assert_type(await store.settings.get("cart", type=Cart), Cart | None)
    assert_type(await store.settings.get("theme", "dark"), str)
    assert_type(store.sync.settings.get("size", 3, type=int), int)
    async with store.workflows.run("run") as run:
        assert_type(await run.step("count", count), int)
        assert_type(await run.step("name", name), str)
        assert_type(run.sync.step("count", count), int)


async def turn(session: aio.Session) -> None:
    while session.status == "running":
        if call := await session.next_call():
            assert_type(call.approved, bool)
            await session.hold_tool(call)
        else:
            async with session.reply(await session.history("anthropic")) as reply:
                await reply.write("text")
    assert_type(session.ending, turnkeep.Ending | None)


async def serve() -> None:
    async with aio.open(":memory:") as store, aio.Worker(store, turn) as worker:
        assert_type(await worker.submit("id", "Hello."), turnkeep.Input)
        async for event in store.follow("id", timeout=1):
            assert_type(event.message if event.type == "message" else event.text, turnkeep.Message | str)
        control = await store.control("id")
        for held in await store.waiting_calls():
            assert_type((await control.approve(held.call.key)).decision, turnkeep.Decision | None)
        assert_type(await control.stop(), bool)
        async with store.read("id") as reader:
            assert_type(await reader.status, turnkeep.TurnStatus)
            assert_type(await reader.siblings("1-a"), list[str])
        assert_type(await store.sessions(status="waiting"), list[turnkeep.SessionInfo])
