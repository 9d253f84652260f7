"""Writes a store that uses every feature, with what it reads as: `python -m tests.compatibility.sample`.

It makes an encrypted copy too. Run it once for each new format version.
The stores of released versions never change.
"""

import asyncio
import json
import os
import runpy
import shutil
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

import apsw

import turnkeep
import turnkeep.aio
from tests.compatibility.contents import CLAUDE_KEY, KEY, contents
from tests.support.children import ROOT, run_cli
from tests.support.conversations import native_conversation
from tests.support.encryption import in_base64
from tests.support.repositories import make_repository
from tests.support.spending import opening_event, spend
from tests.support.turns import ask_for_tools, say, turn
from turnkeep import File, Message, Text
from turnkeep.integrations.claude_agent_sdk import TurnkeepSessionStore
from turnkeep.providers import FORMATS
from turnkeep.storage.migrate import known_migrations


def messages(store):
    for format in FORMATS:
        with store.create(format) as session:
            session.append(native_conversation(format), format=format)
    with store.create("awkward \0\ud800") as session:
        session.add_user(
            ["nul \0 half \ud800 line \u2028", File("application/zip", bytes(3000), "a.zip")], key="k"
        )
        [call] = ask_for_tools(session, "numbers")
        session.finish_tool(call, {"big": 2**80, "\ud800": None})
        shown = Message("assistant", [Text("long " * 14_000)], audience="display", metadata={"\ud800": 2**80})
        session.append([shown])
    with store.create("segments") as session:
        session.append([Message("user", [Text(str(number))]) for number in range(260)])
        session.clear_context()
    with store.namespace("tenant").create("anthropic") as session:
        session.add_user("another tenant's")


def branches(store):
    with store.create("branches") as session:
        first = turn(session, "first", "one")
        abandoned = session.add_user("abandoned")
        [late] = ask_for_tools(session, "slow")
        session.start_tool(late)
        session.rewind(abandoned.id)
        session.finish_tool(late, "a late result")
        session.redo()
        session.rewind(abandoned.id)
        turn(session, "second, the key is hunter2", "two")
        session.evict(first.id)
        session.add_user("popped")
        session.pop()
        session.compact("A summary.", keep_turns=1)
        session.fork(key="k", input="forked").close()
    with store.create("subagent", parent="branches") as session:
        session.add_user("a task", attach=[session.shared_context.add("branches", id="shared").id])
    for id in ("trashed", "archived", "destroyed"):
        with store.create(id) as session:
            turn(session, id)
    store.fork("destroyed", key="heir").close()
    store.delete("destroyed", permanently=True)
    store.delete("trashed")
    store.control("archived").update(archived=True)
    store.redact("hunter2")


def state(store):
    labels = {"kind": "support", "channel": "web", "workspace": "w", "trace": "t", "summary": "So far"}
    with store.create(
        "state", title="Mine", folders=["src"], pinned=True, metadata={"n": 7}, **labels
    ) as session:
        session.project.capture(buffers={"new.py": "unsaved"}, environment={"host": "any"})
        session.preferences.set(provider="anthropic", model="m", thinking=True, effort="high", mode="plan")
        session.preferences.set_draft("half a thou")
        session.preferences.set_scroll([3, 0.5])
        session.grants.allow_write("src")
        session.grants.allow_host("*.example.com")
        session.grants.allow_all(key="once")
        session.todos.set(["write", turnkeep.Todo("plan", "completed")])
        session.goal.set("ship", token_budget=100)
        session.entries.put("shell", "choice", {"name": "zsh", "raw": b"\xff"})
        for id in ("promoted", "cancelled", "waiting"):
            session.inputs.admit(id, id)
        session.inputs.cancel("cancelled")
        session.inputs.promote("promoted")
        session.run_tool(ask_for_tools(session, "write")[0], lambda: session.files.write("notes.txt", "new"))
        spend(session, 40)
        session.remind()
    store.settings.set("theme", "dark")
    store.settings.set("rules", {"allow": ["ls"]}, directory=".")
    store.prompts.add("look", [File("image/png", b"png")])
    with store.workflows.run("run", {"goal": 1}) as run:
        run.step("build", lambda: "built")
        run.emit("built")
    Path("chat.json").write_text(json.dumps([{"role": "user", "content": "imported"}]))
    turnkeep.import_sessions(store, "chat.json")
    store.search("first")


def turns(store):
    with store.create("decided") as session:
        session.add_user("go")
        approved, denied, answered, _ = calls = ask_for_tools(
            session, "approved", "denied", "answered", "held"
        )
        for call in calls:
            session.hold_tool(call)
    control = store.control("decided")
    control.approve(approved.key, by="one")
    control.deny(denied.key, "too much", by="another")
    control.finish_tool(answered.key, "from outside", by="a webhook")
    with store.create("stopped") as session:
        session.add_user("go")
        with suppress(turnkeep.Stopped), session.reply(session.history("anthropic")) as reply:
            reply.write("cut of")
            store.control("stopped").stop(by="the reader")
    with store.create("failed") as session:
        session.add_user("go")
        session.fail("once")
        session.retry()
        session.fail("no credit")
    with store.create("regenerated") as session:
        session.add_user("go")
        session.regenerate(say(session, "one way").id)
        say(session, "another way")
    worker = turnkeep.aio.Worker(turnkeep.aio.Store(store), answer, name="support")
    asyncio.run(worker.submit("submitted", "go", key="request"))


async def answer(session):
    while session.status == "running":
        async with session.reply(await session.history("anthropic")) as reply:
            await reply.write("answered by a worker")


def money(store):
    with store.create("priced") as session:
        session.goal.set("stay cheap", cost_budget="0.25")
        session.add_user("go")
        hour = {"cache_creation_input_tokens": 20, "cache_creation": {"ephemeral_1h_input_tokens": 20}}
        spend(session, 30, service_tier="priority", **hour)
    usage = {"input": 5, "output": 2, "cost": {"total": 0.125}}
    reply = {"role": "assistant", "content": [{"type": "text", "text": "hi"}], "model": "m", "usage": usage}
    lines = [{"type": "session", "version": 3, "id": "from-pi", "cwd": "/project"}]
    for number, message in enumerate([{"role": "user", "content": "hello"}, reply]):
        link = {"id": f"m{number}", "parentId": f"m{number - 1}" if number else None}
        lines.append({"type": "message", **link, "message": message})
    Path("pi.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    turnkeep.import_sessions(store, "pi.jsonl")
    with store.create("erased", metadata={"user": "gone"}, directory="elsewhere") as session:
        session.add_user("go")
        spend(session, 11)
    store.erase(metadata={"user": "gone"})


def write(path):
    for framework in ("google_adk", "langgraph", "openai_agents", "pydantic_ai", "strands"):
        runpy.run_path(str(ROOT / "examples" / f"with_{framework}.py"))
    with turnkeep.open("agent.db") as store:
        line = {"type": "user", "uuid": "1", "message": {"role": "user", "content": "mirrored"}}
        asyncio.run(TurnkeepSessionStore(store).append(CLAUDE_KEY, [line, {"type": "unknown"}]))
        for fill in (messages, branches, turns, money, state):
            fill(store)
        calling, streaming = store.create("killed in a tool"), store.create("killed in a reply")
        calling.add_user("go")
        running, waiting, _ = ask_for_tools(calling, "running", "waiting", "pending")
        calling.start_tool(running)
        calling.hold_tool(waiting)
        streaming.add_user("go")
        with streaming.reply(streaming.history("anthropic", model="m")) as reply:
            reply.feed(opening_event(70))
            reply.write("half a rep")
            store.relink(os.getcwd(), "/project")
            store.backup(path)
    forget_the_machine(path)


def encrypt(path, copy):
    run_cli("--db", path, "copy", "encrypted.db", env={"TURNKEEP_KEY": in_base64(KEY)}, check=True)
    with turnkeep.open("encrypted.db", key=KEY) as store:
        store.search("first")
        store.backup(copy)
    forget_the_machine(copy)


def forget_the_machine(path):
    with closing(apsw.Connection(str(path))) as db:
        db.execute("UPDATE sessions SET holder = ''; VACUUM")


def main():
    kept = Path(__file__).resolve().with_name(f"format-{len(known_migrations('sqlite'))}.sqlite")
    with tempfile.TemporaryDirectory() as folder, chdir(make_repository(Path(folder, "project"))):
        write(kept)
        encrypt(shutil.copy(kept, "plain.db"), kept.with_name(f"encrypted-{kept.name}"))
        with turnkeep.open(shutil.copy(kept, "copy.db")) as store:
            rows = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in contents(store).items()]
    kept.with_suffix(".json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
