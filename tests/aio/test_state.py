import asyncio

import pytest

import turnkeep
from turnkeep import aio


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")} - {"sync"}


def test_every_state_object_has_a_whole_twin(store):
    async def main():
        twin = aio.Store(store)
        session = await twin.create("s")
        names = {
            session: ["entries", "inputs", "grants", "preferences", "todos", "goal", "usage", "project"],
            twin: ["usage", "settings", "prompts", "changes", "workflows"],
        }
        objects = [getattr(owner, name) for owner in names for name in names[owner]]
        async with twin.workflows.run("r") as run:
            for each in [*objects, await twin.control("s"), run]:
                assert public(each) == public(each.sync), each

    asyncio.run(main())


def test_waiting_for_a_run_can_be_cancelled_and_ends_when_it_is_free(store):
    async def main():
        workflows = aio.Store(store).workflows
        async with workflows.run("r"):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(workflows.run("r", wait=float("inf")), 0.1)
            waiting = asyncio.create_task(workflows.run("r", wait=30))
            await asyncio.sleep(0.1)
        await (await waiting).close()

    asyncio.run(main())


def test_promotion_updates_needs_reply_and_hooks_are_awaited(store):
    async def main():
        twin = aio.Store(store)

        @twin.on_resume
        async def take_up_the_queue(session):
            for waiting in session.recovery.pending_inputs:
                await session.inputs.promote(waiting.id)

        version = await twin.changes.version()
        async with twin.resume("s", create=True) as session:
            waiting = asyncio.create_task(twin.changes.wait(version, 30))
            await (await twin.control("s")).inputs.admit("hi")
            assert await waiting != version
            await session.preferences.set_draft("typing")
            assert not session.needs_reply
        async with twin.resume("s") as session:
            assert session.needs_reply
            assert (await session.preferences.get()).draft == "typing"

    asyncio.run(main())


def test_coroutine_steps_replay_in_order_and_cancelling_leaves_one_unknown(store):
    workflows, ran = aio.Store(store).workflows, []

    async def script(hanging):
        second_may_end = asyncio.Event()

        async def work(number):
            ran.append(number)
            if number == 0:
                await second_may_end.wait()
            return number * 10

        async def hang():
            hanging.set()
            await asyncio.Event().wait()

        async with workflows.run("r") as run:
            results = []
            async for _, result in run.each("work", work, [0, 1]):
                results.append(result)
                second_may_end.set()
            assert results == [10, 0]
            assert await asyncio.gather(*(run.step("len", len, "x" * n) for n in range(4))) == [0, 1, 2, 3]
            await (await run.actor("helper")).add_user("hi", key="once")
            await run.step("hang", hang)

    async def main():
        task = asyncio.create_task(script(hanging := asyncio.Event()))
        await asyncio.wait_for(hanging.wait(), 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await workflows.get("r")).status == "interrupted"
        with pytest.raises(turnkeep.OutcomeUnknown):
            await script(hanging)

    asyncio.run(main())
    assert sorted(ran) == [0, 1]
