import asyncio
import concurrent.futures
import itertools
import threading
from collections.abc import Coroutine

import pytest

import turnkeep
from tests.support.turns import ask_for_tools, texts, turn
from turnkeep import Message, ToolCall, aio
from turnkeep.aio.bridge import Twin


def public_names(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def untwinned(twin, path):
    """The public names of the synchronous object, and of those hanging off it, that `twin` lacks."""
    missing = {f"{path}.{name}" for name in public_names(twin.sync) - public_names(twin)}
    for name, inner in vars(twin).items():
        if name in public_names(twin) and isinstance(inner, Twin):
            missing |= untwinned(inner, f"{path}.{name}")
    return missing


def test_every_public_name_has_its_twin():
    async def main():
        async with aio.open(":memory:") as store, store.create("s") as session:
            twins = {
                "store": store,
                "session": session,
                "reader": await store.read("s"),
                "reply": session.reply(),
            }
            return {name for path, twin in twins.items() for name in untwinned(twin, path)}

    assert asyncio.run(main()) == set()


def test_nothing_touches_the_database_on_the_loops_thread(target, monkeypatch):
    threads = set()

    async def main():
        async with aio.open(target, progress=lambda _: threads.add(threading.current_thread())) as store:
            db = store.sync._db
            for name in ("query", "write"):
                method = getattr(db, name)
                monkeypatch.setattr(
                    db,
                    name,
                    lambda *a, method=method, **k: threads.add(threading.current_thread()) or method(*a, **k),
                )
            async with store.resume("s", create=True) as session:
                prompt = await session.add_user("hi")
                history = await session.history("anthropic")
                async with session.reply(history) as reply:
                    await reply.write("hello")
                assert (reply.message.text, history.divergence, session.needs_reply) == ("hello", None, False)
                await session.rewind(prompt.id)
                await session.redo()
                await session.compact(lambda: asyncio.sleep(0, "summary"))
                assert (session.open_calls, session.recovery.unknown_calls) == ([], [])
                async with session.fork() as fork:
                    return [message.text for message in await fork.transcript()]

    assert asyncio.run(main()) == ["hi", "hello"]
    assert threads and threading.main_thread() not in threads


def test_cancelling_leaves_the_finished_tool_finished_and_the_other_unknown(store, session):
    session.add_user("go")
    ask_for_tools(session, "quick", "slow")
    session.close()

    async def main():
        async with aio.Store(store).resume("s") as twin:
            started = asyncio.Event()

            async def hang():
                started.set()
                await asyncio.Event().wait()

            quick, slow = twin.open_calls
            task = asyncio.create_task(twin.run_tool(slow, hang))
            assert (await twin.run_tool(quick, lambda: "done")).output == "done"
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return [(call.name, call.status) for call in twin.open_calls]

    assert asyncio.run(main()) == [("slow", "unknown")]


class CancelledAt(Coroutine):
    """Cancels its task as `inner` reaches its `nth` await."""

    def __init__(self, inner, nth):
        self.inner, self.left = inner, nth

    def send(self, value):
        awaited = self.inner.send(value)
        self.left -= 1
        if self.left == 0:
            asyncio.current_task().cancel()
        return awaited

    def throw(self, *error):
        return self.inner.throw(*error)

    def __await__(self):
        raise NotImplementedError


def test_a_task_cancelled_at_any_await_leaves_no_half_write_and_no_lease(store):
    async def tool():
        await asyncio.sleep(0)
        return "result"

    async def work(id, acknowledged):
        async with aio.Store(store).resume(id, create=True) as session:
            acknowledged.append((await session.add_user("prompt")).text)
            await session.append([Message("assistant", [ToolCall("call_1", "tool")])])
            acknowledged += ["", (await session.run_tool(await session.next_call(), tool)).text]
            async with session.reply(await session.history("anthropic")) as reply:
                await reply.write("answer")
                acknowledged.append(reply.text)

    async def cancelled_at(nth, acknowledged):
        coroutine = CancelledAt(work(str(nth), acknowledged), nth)
        await asyncio.wait([task := asyncio.create_task(coroutine)])
        assert task.cancelled() == (coroutine.left <= 0) and (task.cancelled() or not task.exception())
        return task.cancelled()

    reached = set()
    for nth in itertools.count(1):
        acknowledged = []
        was_cancelled = asyncio.run(cancelled_at(nth, acknowledged))
        assert store._db.query("SELECT count(*) FROM deltas") == [(0,)]
        assert store._db.query("SELECT count(*) FROM sessions WHERE token <> 0") == [(0,)]
        with store.resume(str(nth)) as session:
            assert texts(session)[: len(acknowledged)] == acknowledged
            assert texts(session) == ["prompt", "", "result", "answer"][: len(texts(session))]
            reached.add((len(texts(session)), session.status, *(call.status for call in session.open_calls)))
        if not was_cancelled:
            break
    cut_short = {(1, "running"), (2, "running", "pending"), (2, "running", "unknown"), (3, "running")}
    assert reached == {(0, "idle"), *cut_short, (4, "running"), (4, "idle")}


def test_waiting_for_a_busy_session_can_be_cancelled_or_can_succeed(store, session):
    turn(session, "hi")

    async def main():
        twin = aio.Store(store)
        with pytest.raises(turnkeep.SessionBusy):
            await twin.resume("s", wait=0.01)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(twin.resume("s", wait=3600), 0.01)
        waiting = asyncio.create_task(twin.resume_latest(wait=3600))
        session.close()
        return (await waiting).id

    assert asyncio.run(main()) == "s"


def test_waiting_for_a_call_that_another_task_runs_can_be_cancelled_or_can_succeed(store, session):
    session.add_user("go")
    [call] = ask_for_tools(session, "slow")
    session.close()

    async def main():
        async with aio.Store(store).resume("s") as twin:
            started, finish = asyncio.Event(), asyncio.Event()

            async def slow():
                started.set()
                await finish.wait()
                return "done"

            runner = asyncio.create_task(twin.run_tool(call, slow))
            await started.wait()
            impatient, patient = (asyncio.create_task(twin.run_tool(call, lambda: "again")) for _ in range(2))
            await asyncio.sleep(0)
            impatient.cancel()
            await asyncio.wait([impatient], timeout=30)
            was_cancelled = impatient.cancelled()
            finish.set()
            return was_cancelled, (await runner).output, (await patient).output

    assert asyncio.run(main()) == (True, "done", "done")


@pytest.mark.parametrize("error", [StopIteration, concurrent.futures.CancelledError])
def test_an_exception_that_asyncio_treats_specially_is_an_error_result_too(store, session, error):
    session.add_user("go")
    [call] = ask_for_tools(session, "find")
    session.close()

    def find():
        raise error

    async def main():
        async with aio.Store(store).resume("s") as twin:
            return await asyncio.wait_for(twin.run_tool(call, find), 30)

    result = asyncio.run(main())
    assert result.is_error and error.__name__ in result.text
