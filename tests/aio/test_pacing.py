import asyncio

import turnkeep.aio
from turnkeep.aio import pacing


def test_a_burst_of_events_is_spread_over_rounds_and_a_cancelled_one_is_kept(target, monkeypatch):
    monkeypatch.setattr(pacing, "_TASKS_A_ROUND", 2)
    words = [f"{number} " for number in range(9)]

    async def main():
        async with turnkeep.aio.open(target, delta_window=60) as store, store.create("s") as session:
            await session.add_user("Count.")
            async with session.reply() as reply:
                tasks = [asyncio.create_task(reply.write(word)) for word in words]
                await asyncio.sleep(0)
                assert reply.text == "0 1 "
                tasks[-1].cancel()
                await asyncio.wait(tasks)
                assert tasks[-1].cancelled()
            assert sorted(reply.message.text.split()) == "".join(words).split()

    asyncio.run(main())
