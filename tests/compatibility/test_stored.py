import asyncio
import json
import shutil
from pathlib import Path

import pytest

import turnkeep
import turnkeep.aio
from tests.compatibility.contents import KEY, contents
from tests.compatibility.sample import answer
from tests.support.checker import violations
from tests.support.children import run_cli
from turnkeep import inspection
from turnkeep.providers import FORMATS
from turnkeep.storage.migrate import known_migrations

KEPT = sorted(Path(__file__).parent.glob("format-*.sqlite"))


@pytest.fixture(params=KEPT, ids=lambda path: path.stem)
def kept(request):
    return request.param


@pytest.fixture
def store(kept, target, tmp_path, open_store):
    if "://" in target:
        old = shutil.copy(kept, tmp_path / "old.db")
        turnkeep.open(old).close()
        assert run_cli("--db", old, "copy", target).returncode == 0
    else:
        shutil.copy(kept, target)
    return open_store()


def within(now, then):
    """`now`, without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


def test_there_is_a_store_of_each_format_version():
    assert len(known_migrations("sqlite")) == len(known_migrations("postgresql")) == len(KEPT)


def test_a_store_is_salvaged_without_being_migrated_first(kept, tmp_path):
    old = shutil.copy(kept, tmp_path / "old.db")
    path, checkup = inspection.salvage(str(old), None)
    assert checkup.problems == []
    with turnkeep.open(path) as salvaged, turnkeep.open(old) as whole:
        assert salvaged.usage.facts() == whole.usage.facts() != []
        assert salvaged.sessions() == whole.sessions()


def test_a_released_store_opens_whole(kept, store):
    then = json.loads(kept.with_suffix(".json").read_text())
    assert within(contents(store), then) == then
    assert [problem for problem in store.doctor().problems if problem.is_error] == []


@pytest.mark.parametrize("kept", KEPT[1:], ids=lambda path: path.stem)
def test_a_released_encrypted_store_opens_whole(kept, tmp_path):
    then = json.loads(kept.with_suffix(".json").read_text())
    with turnkeep.open(shutil.copy(kept.with_name(f"encrypted-{kept.name}"), tmp_path), key=KEY) as store:
        assert within(contents(store), then) == then
        assert [problem for problem in store.doctor().problems if problem.is_error] == []


@pytest.mark.parametrize("kept", KEPT[1:], ids=lambda path: path.stem)
def test_a_worker_answers_what_was_submitted_to_it(store):
    async def first_reply():
        served = turnkeep.aio.Store(store)
        async with turnkeep.aio.Worker(served, answer, name="support"):
            async for event in served.follow("submitted", timeout=60):
                if event.type == "message" and event.message.role == "assistant":
                    return event.message.text
        return None

    assert asyncio.run(first_reply()) == "answered by a worker"


def test_its_sessions_carry_on(store):
    assert store.resume("killed in a reply").recovery.interrupted_reply.text == "half a rep"
    statuses = [call.status for call in store.resume("killed in a tool").open_calls]
    assert statuses == ["unknown", "waiting", "pending"]
    with store.workflows.run("run", {"goal": 1}) as run:
        assert run.step("build", lambda: "built again") == "built"
    for info in store.sessions(limit=0, subagents=True):
        with store.resume(info.id, takeover=True) as session:
            session.add_user("And now?")
            for format in FORMATS:
                model = "gpt-5" if format == "openai-responses" else "model"  # the checker has OpenAI's rules
                assert violations(session.history(format, model=model).request, format) == []
