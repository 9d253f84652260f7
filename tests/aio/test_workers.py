import asyncio
import gc
import subprocess
import sys
import threading
import weakref

import pytest

from turnkeep.aio import off_loop
from turnkeep.aio.workers import MAX_THREADS


def output_of(program):
    """A process of its own starts with no worker, and can exit."""
    prelude = "import asyncio, os, threading, time\nfrom turnkeep.aio import off_loop\n"
    command = [sys.executable, "-c", prelude + program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()


def test_calls_in_turn_share_one_thread():
    program = """
async def main():
    print(len({await off_loop(threading.get_ident) for _ in range(500)}))
asyncio.run(main())
"""
    assert output_of(program) == ["1"]


def test_blocked_calls_hold_up_no_other_until_the_limit_and_those_past_it_wait_their_turn():
    program = f"""
all_there = threading.Barrier({MAX_THREADS})
def meet():
    all_there.wait()
    return threading.get_ident()
async def main():
    threads = await asyncio.gather(*(off_loop(meet) for _ in range(2 * all_there.parties)))
    print(len(threads), len(set(threads)))
asyncio.run(main())
"""
    assert output_of(program) == [str(2 * MAX_THREADS), str(MAX_THREADS)]


def test_a_process_that_exits_finishes_the_call_that_it_is_in():
    program = """
def slow():
    time.sleep(0.3)
    print("finished")
loop = asyncio.new_event_loop()
task = loop.create_task(off_loop(slow))
loop.run_until_complete(asyncio.sleep(0))
loop.close()
"""
    assert output_of(program) == ["finished"]


def test_a_forked_child_has_its_own_threads_and_does_not_wait_for_its_parents_calls():
    program = """
release = threading.Event()
loop = asyncio.new_event_loop()
task = loop.create_task(off_loop(release.wait))
loop.run_until_complete(off_loop(int))
if not os.fork():
    print(asyncio.run(off_loop(lambda: "child")))
    raise SystemExit
print(os.wait()[1])
release.set()
print(loop.run_until_complete(task))
"""
    assert output_of(program) == ["child", "0", "True"]


def test_a_call_that_gets_no_thread_fails_without_running():
    program = """
def refuse(thread):
    raise RuntimeError("can't start new thread")
async def main():
    start, threading.Thread.start = threading.Thread.start, refuse
    try:
        await off_loop(lambda: print("first"))
    except RuntimeError:
        print("refused")
    threading.Thread.start = start
    await off_loop(lambda: print("second"))
asyncio.run(main())
"""
    assert output_of(program) == ["refused", "second"]


@pytest.mark.parametrize("error", [ValueError("bad"), SystemExit(3)])
def test_an_error_reaches_the_caller_and_the_next_call_works(error):
    def fail():
        raise error

    async def main():
        with pytest.raises(type(error)) as raised:
            await off_loop(fail)
        return raised.value, await off_loop(lambda: "next")

    assert asyncio.run(main()) == (error, "next")


def test_an_idle_thread_lets_go_of_its_last_result():
    freed = threading.Event()
    weakref.finalize(asyncio.run(off_loop(threading.Event)), freed.set)
    gc.collect()
    assert freed.wait(30)
