import importlib.util
import re

import pytest

from tests.support.children import run_python
from tests.torture.scale import SEED, figure, scaled


@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="atheris does not run on this platform")
@pytest.mark.parametrize("target_name", ["codec", "streams", "importers", "cursors", "web"])
def test_fuzzing_brings_out_only_turnkeep_errors(target_name, tmp_path):
    guided = ["-max_total_time=120", f"-seed={SEED}", "-len_control=0", "-max_len=300", "-rss_limit_mb=4096"]
    options = scaled(["--unguided"], guided)
    done = run_python(
        "from tests.torture.fuzz import main; main()", target_name, *options, cwd=tmp_path, timeout=600
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    figure(f"{target_name}: {re.search('Done .*', done.stderr)[0]}")


PAST_A_LIMIT = """
    import json, resource, sys, time, zstandard, turnkeep

    store = turnkeep.open("agent.db")
    session = store.create()
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with zstandard.open("bomb.jsonl.zst", "wb") as file:
        for _ in range(2048):
            file.write(b" " * 2**20)
    with open("huge.bin", "wb") as file:
        file.truncate(2**32)

    def refused_import():
        report = turnkeep.import_sessions(store, "bomb.jsonl.zst")
        assert "decompresses to over" in repr(report), report
        raise turnkeep.LimitExceeded("reported")

    attempts = {
        "message size": lambda: session.add_user("x" * (400 * 2**20)),
        "nesting": lambda: session.add_user([{"type": "x", "x": nested}]),
        "id length": lambda: store.create("x" * 10**8),
        "checkpoint size": lambda: session.files.delete("huge.bin"),
        "decompressed size": refused_import,
    }
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    for name, attempt in attempts.items():
        began = time.perf_counter()
        try:
            attempt()
        except turnkeep.LimitExceeded:
            print(f"{name}: refused in {time.perf_counter() - began:.3f} s")
    assert session.transcript() == []
"""


def test_input_past_each_limit_is_refused_within_a_gibibyte_of_memory(tmp_path):
    done = run_python(PAST_A_LIMIT, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("refused")) == (0, 5), done.stdout + done.stderr
    figure("; ".join(done.stdout.splitlines()))


PAST_A_LIMIT_OF_SERVING = """
    import asyncio, resource, time, turnkeep.aio
    from turnkeep.integrations.asgi import chat_app

    async def for_ever(session):
        await asyncio.Event().wait()

    async def anyone(request, id):
        return ""

    async def endless_body(worker):
        async def receive():
            return {"type": "http.request", "body": b" " * 2**16, "more_body": True}

        async def send(message):
            statuses.append(message.get("status"))

        statuses, headers = [], [(b"content-type", b"application/json")]
        request = {"type": "http", "method": "POST", "path": "/chat", "headers": headers, "query_string": b""}
        await chat_app(worker, anyone)(request, receive, send)
        if 413 in statuses:
            raise turnkeep.LimitExceeded("answered")

    async def flood(worker):
        for _ in range(100):
            await worker.submit("flooded", "again")

    async def long_reply(session, text):
        async with session.reply() as reply:
            await reply.write(text)

    async def main():
        huge = "x" * (300 * 2**20)
        async with turnkeep.aio.open("agent.db") as store, turnkeep.aio.Worker(store, for_ever) as worker:
            session, control = await store.create("s"), await store.control("s")
            attempts = {
                "request body": lambda: endless_body(worker),
                "queued inputs": lambda: flood(worker),
                "submitted prompt": lambda: worker.submit("new", huge),
                "streamed reply": lambda: long_reply(session, huge),
                "search query": lambda: store.search(huge),
                "who stopped": lambda: control.stop(by=huge),
                "key to erase by": lambda: store.erase(metadata={huge: 1}),
            }
            for name, attempt in attempts.items():
                began = time.perf_counter()
                try:
                    await attempt()
                except turnkeep.LimitExceeded:
                    print(f"{name}: refused in {time.perf_counter() - began:.3f} s")
            assert await session.transcript() == []

    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))  # threads reserve far more than they use
    asyncio.run(main())
"""


def test_input_past_each_limit_of_serving_is_refused_within_a_gibibyte_of_memory(tmp_path):
    done = run_python(PAST_A_LIMIT_OF_SERVING, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("refused")) == (0, 7), done.stdout + done.stderr
    figure("; ".join(done.stdout.splitlines()))
