import asyncio
import json

import acp
import pytest

import turnkeep
from tests.support.acp_editor import asynchronous, editor_on, servers_with
from tests.support.chatting import ENDLESS, forget_providers
from tests.support.children import run_cli
from tests.support.model_server import Call, Reply
from turnkeep import Message, Text

EDIT = Call("edit", {"path": "a.txt", "old_string": "one", "new_string": "1"})


async def refusal_of(request):
    with pytest.raises(acp.RequestError) as refusal:
        await request
    return refusal.value


@pytest.mark.usefixtures("openai_first")
@asynchronous
async def test_an_editor_reloads_a_session_that_was_killed_mid_tool(db, server, project):
    todo = Call("todo", {"todos": [{"content": "Edit"}]})
    server.script += [
        Reply("Reading.", [todo, Call("read", {"path": "a.txt"})], thinking="Hm."),
        Reply(calls=[EDIT, Call("shell", {"command": ENDLESS})]),
        Reply("Checked."),
        Reply("In the fork."),
        Reply("Partial reply, " * 9, hang_after=6),
        Reply(calls=[Call("shell", {"command": "echo allowed before"})]),
        Reply("Done."),
    ]
    async with editor_on(db, choice="allow_always") as editor:
        servers = servers_with("mcp-secret")
        id = (await editor.agent.new_session(cwd=str(project), mcp_servers=servers)).session_id
        turn = asyncio.ensure_future(editor.say(id, "fix it"))
        await editor.until((project / "runs").exists)
        assert "under way" in str(await refusal_of(editor.say(id, "too")))
        editor.process.kill()
        with pytest.raises(ConnectionError):
            await turn
        assert [call.title for call in editor.asked] == ["Edit a.txt", f"Run {ENDLESS}"]
        assert any(
            item.get("newText") == "1\ntwo\n"
            for update in editor.updates
            if "toolCallId" in update
            for item in update.get("content", ())
        )
    assert not any(
        b"mcp-secret" in file.read_bytes() for file in db.parent.glob("store.db*") if file.is_file()
    )

    async with editor_on(db, "--provider", "openai-chat", choice="reject_once") as editor:
        assert await editor.listed(cwd=str(project)) == [id]
        assert await editor.load(id, project) == [
            "user: fix it",
            "agent_thought: Hm.",
            "agent: Reading.",
            "Update the todo list [completed] [ ] Edit",
            "Read a.txt [completed] one\ntwo",
            "Edit a.txt [completed] Changed a.txt.",
            f"Run {ENDLESS} [failed] Interrupted. It may have taken effect.",
        ]
        assert editor.updates[-1]["entries"][0]["content"] == "Edit"
        assert await editor.say(id, "go on") == "end_turn"
        assert "may have taken effect" in json.dumps(server.requests[-1].body)

        fork = (await editor.agent.fork_session(session_id=id, cwd=str(project))).session_id
        attached = {"type": "resource", "resource": {"uri": "file:///b.py", "text": "print(42)"}}
        await editor.agent.prompt(session_id=fork, prompt=[{"type": "text", "text": "aside"}, attached])
        assert "print(42)" in json.dumps(server.requests[-1].body)
        assert (await editor.load(fork, project))[-3:] == [
            "user: aside",
            "user: resource",
            "agent: In the fork.",
        ]

        turn = asyncio.ensure_future(editor.say(id, "talk"))
        await editor.until(lambda: "agent: Partial " in editor.shown())
        await editor.agent.cancel(session_id=id)
        assert await turn == "cancelled"

        await editor.agent.close_session(session_id=id)
        assert (await refusal_of(editor.say(id, "closed"))).code == -32002
        editor.updates.clear()
        await editor.agent.resume_session(session_id=id, cwd=str(project))
        assert await editor.listed() == [id, fork]
        assert editor.shown() == []
        await editor.say(id, "run")
        assert editor.asked == []
        for doomed in (fork, fork, "unknown"):
            await editor.agent.delete_session(session_id=doomed)
        assert await editor.listed() == [id]
    assert (project / "runs").read_text() == "ran\n"


@asynchronous
async def test_the_history_panel_pages_through_any_stored_session(db, local_store, project, monkeypatch):
    forget_providers(monkeypatch)
    for number in range(60):
        with local_store.create(f"s{number}", directory=project) as session:
            session.append([Message("user", [Text("lone \ud83d")])])
    held = local_store.resume("s1")
    async with editor_on(db) as editor:
        first = await editor.agent.list_sessions(cwd=str(project))
        rest = await editor.agent.list_sessions(cwd=str(project), cursor=first.next_cursor)
        assert [info.session_id for info in first.sessions + rest.sessions] == [f"s{n}" for n in range(60)][
            ::-1
        ]
        assert (len(first.sessions), rest.next_cursor) == (50, None)
        assert await editor.load("s0", project) == ["user: lone ?"]

        agent = editor.agent
        for code, request in [
            (-32602, agent.list_sessions(cursor="bad")),
            (-32602, agent.new_session(cwd="relative", mcp_servers=[])),
            (-32602, agent.fork_session(session_id="s0", cwd=str(project), cursor_id="none")),
            (-32002, editor.load("unknown", project)),
            (-32603, editor.load(held.id, project)),
            (-32000, editor.say("s0", "there is no key")),
        ]:
            assert (await refusal_of(request)).code == code
    assert local_store.read("s0").transcript()[-1].text == "there is no key"


def test_a_malformed_line_gets_an_error_and_the_connection_lives_on(db):
    lines = {
        "{not json": -32700,
        "[" * 100_000: -32700,
        "[1]": -32600,
        '{"id":7}': -32600,
        '{"id":7,"method":[]}': -32600,
        '{"jsonrpc":"2.0","id":1,"method":"session/new","params":{"cwd":5}}': -32602,
        '{"jsonrpc":"2.0","id":2,"method":"session/nothing","params":{}}': -32601,
        '{"jsonrpc":"2.0","id":3,"method":"session/list","params":{}}': None,
    }
    done = run_cli("--db", db, "acp", input="\n".join(lines) + "\n")
    answers = sorted(map(json.loads, done.stdout.splitlines()), key=lambda answer: answer["id"] or 0)
    assert [answer.get("error", {}).get("code") for answer in answers] == list(lines.values())
    assert (done.returncode, done.stderr) == (0, "")
    with turnkeep.open(db) as store:
        assert store.sessions() == []
