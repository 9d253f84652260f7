"""Writes a store that uses every feature, with what it reads as: `python -m tests.compatibility.sample`.

Run it once for each new format version. The stores of released versions never change.
"""

import asyncio
import json
import os
import runpy
import shutil
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import apsw

import turnkeep
from tests.compatibility.contents import CLAUDE_KEY, contents
from tests.support.children import ROOT
from tests.support.conversations import native_conversation
from tests.support.repositories import make_repository
from tests.support.spending import opening_event, spend
from tests.support.turns import ask_for_tools, turn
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


def write(path):
    for framework in ("langgraph", "openai_agents", "pydantic_ai"):
        runpy.run_path(str(ROOT / "examples" / f"with_{framework}.py"))
    with turnkeep.open("agent.db") as store:
        line = {"type": "user", "uuid": "1", "message": {"role": "user", "content": "mirrored"}}
        asyncio.run(TurnkeepSessionStore(store).append(CLAUDE_KEY, [line, {"type": "unknown"}]))
        for fill in (messages, branches, state):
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
    with closing(apsw.Connection(str(path))) as db:  # a holder's name says which machine wrote it
        db.execute("UPDATE sessions SET holder = ''; VACUUM")


def main():
    kept = Path(__file__).resolve().with_name(f"format-{len(known_migrations('sqlite'))}.sqlite")
    with tempfile.TemporaryDirectory() as folder, chdir(make_repository(Path(folder, "project"))):
        write(kept)
        with turnkeep.open(shutil.copy(kept, "copy.db")) as store:
            rows = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in contents(store).items()]
    kept.with_suffix(".json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
