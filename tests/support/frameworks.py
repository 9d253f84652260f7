"""What the tests of all adapters share."""

import asyncio
import json
import multiprocessing
import time
from pathlib import Path

import turnkeep
from turnkeep.testing import Stage

UNKNOWN = turnkeep.missing_result(turnkeep.ToolCall("", "", status="unknown"))
SECRET = "sk-very-secret-0123456789"


def note_effect(folder, name):
    with open(Path(folder) / "effects", "a") as file:
        file.write(name + "\n")


def effects(folder):
    path = Path(folder) / "effects"
    return sorted(path.read_text().split()) if path.exists() else []


def statuses(store, id):
    try:
        messages = store.read(id).transcript()
    except turnkeep.SessionNotFound:
        return {}
    return {call.name: call.status for message in messages for call in message.tool_calls}


def kill_when(ready, work, *arguments, while_alive=lambda: None):
    """Call `work` in a forked process, which need import no framework, and kill it as soon as `ready()`."""
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    try:
        deadline = time.monotonic() + 100
        while not ready():
            assert child.is_alive() and time.monotonic() < deadline
            time.sleep(0.02)
        while_alive()
    finally:
        child.kill()
        child.join()


def assert_portable(store, id, *texts):
    """The session is listed and searchable, and goes on through the plain API on other providers."""
    assert id in [info.id for info in store.sessions()]
    assert id in [hit.session_id for hit in store.search(texts[0])]
    with store.resume(id) as session:
        session.add_user("And then?")
        for format in ("anthropic", "openai-chat", "gemini"):
            messages = session.history(format).messages
            assert turnkeep.check(messages, format) == []
            assert [text for text in texts if text not in json.dumps(messages)] == []
        with session.reply(session.history("anthropic")) as reply:
            reply.write("That is all.")


def play(driver, store, folder, prompt, *script, **options):
    """One turn of session "s" by a scenario's driver, in this process. Returns its output."""
    return asyncio.run(driver.drive(store, Stage(folder, "s", prompt, script), **options)).output


def requests_in(folder):
    return (folder / "requests").read_text().splitlines()
