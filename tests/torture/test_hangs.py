"""Threads that must not multiply, a fork in mid-write, and a redaction beside writers."""

import asyncio
import os
import threading
from contextlib import AsyncExitStack, ExitStack

import turnkeep
import turnkeep.aio
from tests.support.children import run_python, running_python
from tests.support.turns import texts
from tests.torture.scale import scaled
from turnkeep.aio.workers import MAX_THREADS


def test_threads_do_not_grow_with_the_sessions_that_stream_and_draft(target, store):
    count, before = scaled(100, 2000), threading.active_count()

    async def main():
        async with turnkeep.aio.open(target, delta_window=0.05) as crowded, AsyncExitStack() as stack:
            sessions = await asyncio.gather(*(crowded.create(str(number)) for number in range(count)))
            replies = [await stack.enter_async_context(session.reply()) for session in sessions]
            most = 0
            for word in ("one ", "two ", "three"):
                await asyncio.gather(*(reply.write(word) for reply in replies))
                for session in sessions:
                    session.sync.preferences.set_draft(word)
                most = max(most, threading.active_count())
            return most

    assert asyncio.run(main()) <= before + MAX_THREADS + 3  # for deltas, drafts and the heartbeat
    for id in map(str, range(count)):
        assert (
            texts(store.read(id)) == ["one two three"] and store.read(id).preferences.get().draft == "three"
        )


def test_the_loop_never_waits_for_a_session_that_another_thread_is_in(target):
    async def main():
        async with turnkeep.aio.open(target, delta_window=0.05) as store, store.create() as session:
            has_it, done = threading.Event(), threading.Event()

            def hold():
                with session.sync._writer.lock:
                    has_it.set()
                    assert done.wait(20)

            async with session.reply() as reply:
                holding = asyncio.create_task(asyncio.to_thread(hold))
                await asyncio.to_thread(has_it.wait)
                writing = asyncio.create_task(reply.write("late"))
                await asyncio.sleep(0)
                assert not writing.done()
                done.set()
                await asyncio.gather(holding, writing)
            return reply.message.text

    assert asyncio.run(main()) == "late"


def test_a_child_forked_while_a_thread_is_in_a_session_can_read_refuse_and_close(target):
    done = run_python(
        """
        import os, signal, sys, threading, turnkeep
        store = turnkeep.open(sys.argv[1])
        session = store.create("s")
        session.add_user("hello")
        reader, inside, forked = store.read("s"), threading.Event(), threading.Event()

        def stay_inside():
            with session._writer.lock, reader._view.lock:
                inside.set()
                forked.wait()

        threading.Thread(target=stay_inside).start()
        inside.wait()
        if not (pid := os.fork()):
            signal.alarm(30)
            print(reader.context()[0].text, flush=True)
            try:
                session.add_user("from the child")
            except turnkeep.InvalidState as error:
                print(error.code, flush=True)
            store.close()
            os._exit(0)
        forked.set()
        print(os.waitpid(pid, 0)[1], session.add_user("parent").text)
        """,
        target,
    )
    assert (done.stdout.split(), done.stderr) == (["hello", "forked_process", "0", "parent"], "")


WRITER = """
    import select, sys, turnkeep
    session = turnkeep.open(sys.argv[1], timeout=60).create()
    print(flush=True)
    while not select.select([0], [], [], 0.005)[0]:
        session.add_user("hello " * 50)
"""


def test_redact_succeeds_beside_live_writers(tmp_path):
    path = tmp_path / "store.db"
    with turnkeep.open(path, timeout=60) as store, ExitStack() as stack:
        with store.create() as session:  # so that a rewrite fills the WAL, and the writers checkpoint it
            session.add_user([turnkeep.File("application/pdf", os.urandom(2**20)) for _ in range(3)])
        writers = [stack.enter_context(running_python(WRITER, path)) for _ in range(2)]
        for writer in writers:
            writer.stdout.readline()
        for _ in range(scaled(4, 53)):
            with store.create() as session:
                session.add_user("The key is hunter2xyz.")
            store.redact("hunter2xyz")
            # Another process looks: closing the file in this one would drop its locks.
            look = "import sys; print(any(b'hunter2xyz' in open(p, 'rb').read() for p in sys.argv[1:]))"
            assert run_python(look, path, f"{path}-wal").stdout == "False\n"
        assert [writer.poll() for writer in writers] == [None, None]
