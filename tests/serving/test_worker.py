import asyncio
import signal
import threading
import time
from contextlib import suppress

import pytest

import turnkeep
from tests.support.chat_service import FIRST_HALF, SECOND_HALF, scripted_turn
from tests.support.children import run_python, running_python
from tests.support.event_loop import eventually, on_a_loop
from tests.support.turns import texts
from turnkeep import aio
from turnkeep.aio.serving import attempt
from turnkeep.state.inputs import Inputs
from turnkeep.testing import Fault, inject

WHOLE = FIRST_HALF + SECOND_HALF


@pytest.fixture
def turn(tmp_path):
    return scripted_turn(tmp_path)


@pytest.fixture
def new_worker(open_store, turn):
    """Each has connections of its own, as in another process."""
    return lambda turn=turn, **options: aio.Worker(aio.Store(open_store()), turn, **options)


def reaches(store, status, id="s"):
    # In this order: with the lease taken and the input not yet promoted, the status is still "idle".
    return eventually(lambda: not store.read(id).inputs.pending() and store.read(id).status == status)


def shows(store, *expected, id="s"):
    return eventually(lambda: texts(store.read(id)) == list(expected))


async def echo(session):
    async with session.reply(await session.history("anthropic")) as reply:
        await reply.write("ok")


@on_a_loop
async def test_a_prompt_is_answered_once_however_often_it_is_submitted(store, new_worker):
    async with new_worker() as one, new_worker() as other:
        submit = lambda worker: worker.submit("s", "hello", namespace="acme", key="k")  # noqa: E731
        assert {input.id for input in await asyncio.gather(*map(submit, [one, other] * 4))} == {"k"}
        await reaches(store.namespace("acme"), "idle")
        assert (await submit(one)).status == "promoted"
        with pytest.raises(turnkeep.InvalidInput, match="other content"):
            await one.submit("s", "other", namespace="acme", key="k")
    assert texts(store.namespace("acme").read("s")) == ["hello", "You said: hello"]
    assert store.sessions() == []


@on_a_loop
async def test_a_submission_adds_the_metadata_that_the_session_lacks(store, new_worker):
    worker = new_worker()
    await worker.submit("s", "one", metadata={"user": "ann"})
    await worker.submit("s", "two", metadata={"user": "bob", "plan": "free"})
    await worker.submit("t", "one")
    assert store.read("s").info().metadata == {"plan": "free", "user": "ann"}
    assert store.erase(metadata={"user": "ann"}).sessions == ["s"]


@on_a_loop
async def test_a_key_that_the_conversation_already_has_adds_nothing(store, new_worker):
    with store.create("s") as session:
        session.add_user("hello", key="k")
    async with new_worker() as worker:
        await worker.submit("s", "hello", key="k")
        await reaches(store, "idle")
    assert texts(store.read("s")) == ["hello", "You said: hello"]


@on_a_loop
async def test_an_input_that_comes_as_the_turn_ends_is_not_stranded(store, new_worker):
    elsewhere, numbers = new_worker(), iter(range(1, 4))

    async def turn(session):
        await echo(session)
        if number := next(numbers, None):
            await elsewhere.submit("s", str(number))

    async with new_worker(turn) as worker:
        await worker.submit("s", "0")
        await shows(store, "0", "ok", "1", "ok", "2", "ok", "3", "ok")


@on_a_loop
async def test_it_takes_only_what_was_submitted_under_its_name(store, new_worker):
    with store.create("foreign") as session:
        session.add_user("hello")
    await new_worker(name="billing").submit("billing", "hello")
    async with new_worker() as worker:
        await worker.submit("s", "hello")
        await reaches(store, "idle")
        store.fork("s", input="again", key="fork").close()
        await worker.submit("s", "more")
        await reaches(store, "idle")
        assert len(store.sessions(status="unfinished")) == 3
        await worker.adopt("foreign")
        await shows(store, "hello", "You said: hello", id="foreign")


@on_a_loop
async def test_a_worker_on_one_namespace_serves_no_other(store, new_worker, turn):
    await new_worker().submit("s", "hello", namespace="globex")
    async with aio.Worker(aio.Store(store).namespace("acme"), turn) as worker:
        with pytest.raises(turnkeep.InvalidInput, match="confined"):
            await worker.submit("s", "hello", namespace="globex")
        await worker.submit("s", "hello")
        await reaches(store.namespace("acme"), "idle")
    assert store.namespace("globex").read("s").status == "unfinished"


@pytest.mark.parametrize("concurrency", [1, 3])
@on_a_loop
async def test_a_flood_does_not_starve_another_tenant(store, new_worker, concurrency):
    served, running, most = [], set(), 0

    async def turn(session):
        nonlocal most
        served.append(session.namespace)
        running.add(session)
        most = max(most, len(running))
        await echo(session)
        running.remove(session)

    worker = new_worker(turn, concurrency=concurrency)
    for tenant, count in (("flood", 12), ("quiet", 2)):
        for number in range(count):
            await worker.submit(f"s{number}", "hello", namespace=tenant)
    async with worker:
        await eventually(lambda: len(served) == 14)
    assert served[:8].count("quiet") == 2 and most <= concurrency


@on_a_loop
async def test_a_held_call_takes_no_worker_and_keeps_the_queue_waiting(store, new_worker, tmp_path):
    async with new_worker(concurrency=1) as worker:
        await worker.submit("s", "refund")
        await reaches(store, "waiting")
        await worker.submit("s", "queued")
        await worker.submit("other", "hello")
        await reaches(store, "idle", "other")
        with store.resume("s") as session:
            [held] = session.open_calls
        store.control("s").approve(held.key)
        await reaches(store, "idle")
    assert texts(store.read("s"))[-3:] == ["That was all.", "queued", "You said: queued"]
    assert (tmp_path / "s.ran").read_text() == "look\nrefund\n"


@on_a_loop
async def test_an_approval_that_comes_as_the_turn_returns_costs_no_try(store, new_worker, turn):
    async def approving(session):
        await turn(session)
        for call in session.open_calls:
            store.control("s").approve(call.key)

    async with new_worker(approving, max_tries=1) as worker:
        await worker.submit("s", "refund")
        await reaches(store, "idle")


@pytest.mark.parametrize(("prompt", "status"), [("talk", "running"), ("refund", "waiting")])
@on_a_loop
async def test_an_interrupt_goes_before_the_queue(store, new_worker, tmp_path, prompt, status):
    async with new_worker() as worker:
        await worker.submit("s", prompt)
        await reaches(store, status)
        await worker.submit("s", "later")
        for _ in range(2):
            await new_worker().submit("s", "now", key="k", if_busy="interrupt")
        await reaches(store, "idle")
    assert texts(store.read("s"))[-4:] == ["now", "You said: now", "later", "You said: later"]
    assert prompt == "talk" or (tmp_path / "s.ran").read_text() == "look\n"


@on_a_loop
async def test_a_busy_session_rejects_and_a_full_queue_refuses(store, new_worker):
    worker = new_worker(max_queued=2)
    for _ in range(2):
        await worker.submit("s", "one", key="1", if_busy="reject")
    with pytest.raises(turnkeep.SessionBusy):
        await worker.submit("s", "two", if_busy="reject")
    await worker.submit("s", "two")
    with pytest.raises(turnkeep.LimitExceeded) as caught:
        await worker.submit("s", "three")
    assert caught.value.code == "queue_full"
    assert [input.text for input in store.read("s").inputs.pending()] == ["one", "two"]


@on_a_loop
async def test_a_stop_cancels_a_silent_turn_and_the_queue_goes_on(store, new_worker):
    async with new_worker() as worker:
        await worker.submit("s", "talk")
        await shows(store, "talk", FIRST_HALF)
        await worker.submit("s", "next")
        store.control("s").stop()
        await shows(store, "talk", FIRST_HALF, "next", "You said: next")
    assert store.read("s").transcript()[1].stopped


@on_a_loop
async def test_a_turn_that_raises_is_retried_with_pauses_and_then_fails(store, new_worker, turn):
    times = []

    async def counted(session):
        times.append(time.monotonic())
        await turn(session)

    async with new_worker(counted, max_tries=3, retry_delay=0.15) as worker:
        await worker.submit("s", "crash")
        await reaches(store, "failed")
        assert len(times) == 3 and times[1] - times[0] > 0.11 and times[2] - times[1] > 0.22
        assert store.read("s").ending.reason == "RuntimeError: the password is hunter2"
        await worker.submit("s", "hello")
        await shows(store, "crash", "hello", "You said: hello")


async def does_nothing(session):
    pass


async def meets_anothers_stop(session):
    raise turnkeep.Stopped("a subagent was stopped")


async def cancels_itself(session):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (does_nothing, "returned with work left"),
        (cancels_itself, "cancelled"),
        (print, "TypeError"),
        (meets_anothers_stop, "subagent"),
    ],
)
@on_a_loop
async def test_a_turn_that_gets_nowhere_fails(store, new_worker, broken, reason):
    async with new_worker(broken, max_tries=2, retry_delay=0) as worker:
        await worker.submit("s", "hello")
        await reaches(store, "failed")
    assert reason in store.read("s").ending.reason


@on_a_loop
async def test_a_resume_hook_that_always_raises_fails_the_turn(store, new_worker):
    async with new_worker(max_tries=2, retry_delay=0) as worker:
        worker.store.on_resume(lambda session: 1 / 0)
        await worker.submit("s", "hello")
        await reaches(store, "failed")


@on_a_loop
async def test_trouble_with_the_database_costs_no_try(store, new_worker):
    async def turn(session):
        if troubles:
            raise turnkeep.StorageError("the server is gone", code=troubles.pop())
        await echo(session)

    troubles = ["connection_failed", "lock_timeout"]
    async with new_worker(turn, max_tries=1, retry_delay=0) as worker:
        await worker.submit("s", "hello")
        await shows(store, "hello", "ok")


@pytest.mark.parametrize("write", ["lease", "append", "dispatch", "release"])
@on_a_loop
async def test_a_failed_write_of_the_workers_own_strands_nothing(store, open_store, write):
    worker = aio.Worker(aio.Store(open_store(lease_seconds=0.5)), echo, retry_delay=0)
    await worker.submit("s", "one")
    await worker.submit("s", "two")
    with inject(Fault(f"db.{write}.begin")):
        async with worker:
            await shows(store, "one", "ok", "two", "ok")


@on_a_loop
async def test_leaving_hands_a_stream_over_and_costs_no_try(store, new_worker):
    async with new_worker(max_tries=1) as worker:
        await worker.submit("s", "talk")
        await shows(store, "talk", FIRST_HALF)
    assert store.read("s").status == "unfinished"
    async with new_worker(echo, max_tries=1):
        await shows(store, "talk", FIRST_HALF, "ok")


@pytest.mark.parametrize(("grace", "status"), [(30, "finished"), (0, "unknown")])
@on_a_loop
async def test_leaving_lets_a_running_tool_end_if_it_is_quick(store, new_worker, tmp_path, grace, status):
    ran = tmp_path / "s.ran"
    async with new_worker(tool_grace=grace) as worker:
        await worker.submit("s", "work")
        await eventually(lambda: ran.exists() and "work" in ran.read_text())
        if grace:
            asyncio.get_running_loop().call_later(0.1, (tmp_path / "s.go").touch)
    reader = store.read("s")
    assert (reader.status, reader.transcript()[1].tool_calls[1].status) == ("unfinished", status)


@pytest.mark.parametrize("fate", ["takeover", "erase"])
@on_a_loop
async def test_a_silent_turn_whose_session_is_taken_away_is_cancelled(store, new_worker, fate):
    begun, ended = asyncio.Event(), asyncio.Event()

    async def turn(session):
        begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with new_worker(turn) as worker:
        await worker.submit("s", "hello")
        await begun.wait()
        store.resume("s", takeover=True) if fate == "takeover" else store.erase(everything=True)
        await asyncio.wait_for(ended.wait(), 20)


@on_a_loop
async def test_a_turn_that_outlasts_its_cancellation_can_write_no_more(
    store, new_worker, monkeypatch, caplog
):
    monkeypatch.setattr(attempt, "_SECONDS_TO_HEED_A_CANCEL", 0.01)
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def turn(session):
        begun.set()
        with suppress(asyncio.CancelledError):
            await go_on.wait()
        await go_on.wait()
        await echo(session)

    async with new_worker(turn) as worker:
        await worker.submit("s", "hello")
        await begun.wait()
    go_on.set()
    await eventually(lambda: "left behind has ended: InvalidState" in caplog.text)
    assert (texts(store.read("s")), store.read("s").status) == (["hello"], "unfinished")


@on_a_loop
async def test_only_the_turn_itself_can_resume_its_session(store, new_worker):
    seen = []

    def from_elsewhere():
        with pytest.raises(turnkeep.SessionBusy):
            worker.store.sync.resume("s")
        seen.append("busy")

    async def turn(session):
        thread = threading.Thread(target=from_elsewhere)
        thread.start()
        thread.join()
        async with worker.store.namespace("other").resume("s", create=True) as namesake:
            seen.append(namesake.lent)
        async with worker.store.resume("s") as again:
            seen.append(again.lent)
            await echo(again)
        await session.entries.put("still", "", "mine")
        seen.append("done")

    async with new_worker(turn) as worker:
        await worker.submit("s", "hello")
        await eventually(lambda: seen == ["busy", False, True, "done"])


SERVED_IN_THE_BLOCK = """
    import asyncio, sys, turnkeep

    async def turn(session):
        print("begun")
        await asyncio.Event().wait()

    async def main():
        async with turnkeep.aio.open(sys.argv[1]) as store, turnkeep.aio.Worker(store, turn) as worker:
            if sys.argv[2] == "nothing":
                await worker.submit("s", "hello")
                await asyncio.Event().wait()
            import uvicorn
            from turnkeep.integrations.asgi import chat_app

            server = uvicorn.Server(uvicorn.Config(chat_app(worker, print), port=0, log_level="error"))
            await asyncio.gather(server.serve(), worker.submit("s", "hello"))

    asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("new_target", "server"), [("sqlite", "uvicorn"), ("postgresql", "nothing")], indirect=["new_target"]
)
def test_an_unhandled_sigterm_hands_over_and_then_ends_the_process(store, target, server):
    with running_python(SERVED_IN_THE_BLOCK, target, server) as child:
        assert child.stdout.readline() == "begun\n"
        child.terminate()
        assert child.wait(20) == -signal.SIGTERM
    assert store._db.query("SELECT status, token, tries FROM sessions") == [("unfinished", 0, 0)]


KILLED_BY_ONE_TURN = """
    import asyncio, os, sys
    from turnkeep import aio

    async def turn(session):
        if session.id == "poison":
            await asyncio.sleep(0.05)
            os.kill(os.getpid(), 9)
        await asyncio.sleep(0.2)
        async with session.reply(await session.history("anthropic")) as reply:
            await reply.write("ok")

    async def main():
        async with aio.open(sys.argv[1]) as store, aio.Worker(store, turn, max_tries=3):
            readers = [store.sync.read(id) for id in ("a", "poison", "b")]
            while any(one.inputs.pending() or one.status not in ("idle", "failed") for one in readers):
                await asyncio.sleep(0.05)

    from turnkeep.storage import dispatch
    dispatch._CLAIM_MICROSECONDS = 50_000
    asyncio.run(main())
"""


def test_a_turn_that_kills_its_worker_fails_and_its_neighbours_do_not(store, target, new_worker):
    for id in ("a", "poison", "b"):
        asyncio.run(new_worker().submit(id, "hello"))
    assert [run_python(KILLED_BY_ONE_TURN, target).returncode for _ in range(4)] == [-9, -9, -9, 0]
    assert {info.id: info.status for info in store.sessions()} == {
        "a": "idle",
        "poison": "failed",
        "b": "idle",
    }
    assert "begun 3 times" in store.read("poison").ending.reason


@pytest.mark.parametrize(
    "options", [{"concurrency": 0}, {"max_tries": 1.5}, {"retry_delay": float("nan")}, {"name": ""}]
)
def test_bad_options_are_named(tmp_path, options):
    with turnkeep.open(":memory:") as store, pytest.raises(turnkeep.InvalidInput, match=next(iter(options))):
        aio.Worker(aio.Store(store), echo, **options)


@on_a_loop
async def test_a_bad_submission_stores_nothing(store, new_worker):
    worker = new_worker()
    for id, content, options in [
        ("s", 5, {}),
        ("s", "x", {"if_busy": "wait"}),
        ("s", "x", {"key": ""}),
        ("", "x", {}),
        ("s", "x", {"metadata": "ann"}),
        ("s", "x", {"metadata": {"user": object()}}),
    ]:
        with pytest.raises(turnkeep.InvalidInput):
            await worker.submit(id, content, **options)
    with pytest.raises(turnkeep.SessionNotFound):
        await worker.adopt("s")
    store.create("s").close()
    store.control("s").update(archived=True)
    with pytest.raises(turnkeep.InvalidState, match="archived"):
        await worker.submit("s", "hello")
    store.delete("s")
    with pytest.raises(turnkeep.SessionNotFound):
        await worker.submit("s", "hello")


@on_a_loop
async def test_a_tenant_whose_key_is_missing_is_left_to_another_worker(target, caplog):
    keys = {"acme": b"a" * 32, "globex": b"g" * 32}
    async with (
        aio.open(target, key=keys.get) as whole,
        aio.open(target, key=lambda tenant: keys["acme"]) as partial,
    ):
        for tenant in keys:
            await aio.Worker(whole, echo).submit("s", "hello", namespace=tenant)
        async with aio.Worker(partial, echo, max_tries=1):
            await shows(whole.sync.namespace("acme"), "hello", "ok")
            await eventually(lambda: "globex" in caplog.text)
        async with aio.Worker(whole, echo, max_tries=1):
            await shows(whole.sync.namespace("globex"), "hello", "ok")
    assert len(caplog.records) == 1


@on_a_loop
async def test_a_damaged_input_does_not_keep_the_worker_spinning(store, new_worker):
    worker, resumed = new_worker(), []
    worker.store.on_resume(resumed.append)
    await worker.submit("s", "hello")
    store._db.write("test", lambda tx: tx.run("UPDATE records SET data = ? WHERE kind = 'input'", b"broken"))
    async with worker:
        await eventually(lambda: resumed)
        await asyncio.sleep(0.3)
    assert len(resumed) <= 2


@on_a_loop
async def test_a_session_that_vanishes_under_a_submission_is_made_again(store, new_worker, monkeypatch):
    """As when the server crashes before the new session's row is on its disk."""
    admit = Inputs._admit

    def after_a_loss(*arguments):
        monkeypatch.setattr(Inputs, "_admit", admit)
        store.delete("s", permanently=True)
        return admit(*arguments)

    monkeypatch.setattr(Inputs, "_admit", after_a_loss)
    await new_worker().submit("s", "hello")
    assert [input.text for input in store.read("s").inputs.pending()] == ["hello"]
