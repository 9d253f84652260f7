import asyncio
import json
import sys

import acp
import pytest

import turnkeep
from tests.support.acp_editor import asynchronous, editor_on, servers_with
from tests.support.chatting import agent_in, say
from tests.support.children import ROOT, run_cli
from tests.support.model_server import Reply

WORK = [
    "user: work",
    "agent_thought: Hm.",
    "Run the tests [completed] 3 passed",
    "agent: You said work",
]


@pytest.fixture
def wrapped(tmp_path):
    return lambda *abilities: [
        "--",
        sys.executable,
        ROOT / "tests/support/acp_agent.py",
        tmp_path,
        *abilities,
    ]


@pytest.fixture
def received(tmp_path):
    def of_method(method):
        messages = map(json.loads, (tmp_path / "received").read_text().splitlines())
        return [message["params"] for message in messages if message.get("method") == method]

    return of_method


async def new_session(editor, cwd, *prompts):
    id = (await editor.agent.new_session(cwd=str(cwd), mcp_servers=[])).session_id
    for prompt in prompts:
        assert await editor.say(id, prompt) == "end_turn"
    return id


@asynchronous
async def test_a_forgetful_agent_is_loaded_after_a_kill_and_briefed_once(
    target, wrapped, received, tmp_path, server
):
    async with editor_on(target, *wrapped()) as editor:
        assert editor.capabilities.load_session
        id = await new_session(editor, tmp_path, "work")
        turn = asyncio.ensure_future(editor.say(id, "hang"))
        await editor.until(lambda: "agent: Half a" in editor.shown())
        with turnkeep.open(target) as store:  # PostgreSQL saves deltas a moment late
            await editor.until(lambda: store.read(id).transcript()[-1].text == "Half a")
        editor.process.kill()
        with pytest.raises(ConnectionError):
            await turn

    async with editor_on(target, *wrapped()) as editor:
        [info] = (await editor.agent.list_sessions(cwd=str(tmp_path))).sessions
        assert (info.session_id, info.title) == (id, "Testing")
        other = await new_session(editor, tmp_path, "other")  # the agent gives it the first one's id
        assert other != id
        assert await editor.load(id, tmp_path) == [
            *WORK,
            "user: hang",
            "Deploy [failed] Interrupted. It may have taken effect.",
            "agent: Half a",
        ]
        assert editor.updates[-1]["entries"][0]["content"] == "Ship"
        editor.session_ids.clear()
        for prompt in ("/status", "work", "again"):
            await editor.say(id, prompt)
        assert editor.session_ids == {id}
        assert sum("given a transcript" in line for line in editor.shown()) == 1

    command, briefed, plain = received("session/prompt")[-3:]
    assert (len(command["prompt"]), len(plain["prompt"]), plain["sessionId"]) == (1, 1, "s2")
    assert "User: hang" in briefed["prompt"][0]["text"]
    with turnkeep.open(target) as store:
        prompts = [message.text for message in store.read(id).transcript() if message.is_prompt]
        assert prompts == ["work", "hang", "/status", "work", "again"]
        server.script += [Reply("Taken over.")]
        async with agent_in(store, tmp_path, id=id) as (agent, watcher):
            await say(agent, "now the bundled agent")
        assert (watcher.said, watcher.results) == ("Taken over.", [])
        assert "3 passed" in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("ability", ["resume", "load"])
@asynchronous
async def test_an_agent_with_memory_restores_it_itself(db, wrapped, received, tmp_path, ability):
    async with editor_on(db, *wrapped(ability)) as editor:
        id = await new_session(editor, tmp_path, "work")
    async with editor_on(db, *wrapped(ability)) as editor:
        assert await editor.load(id, tmp_path) == WORK
        await editor.say(id, "more")
        await editor.agent.close_session(session_id=id)
        editor.updates.clear()
        await editor.agent.resume_session(session_id=id, cwd=str(tmp_path))
        assert editor.shown() == []
        await editor.agent.close_session(session_id=id)
        (tmp_path / id).unlink()  # the agent loses it
        assert await editor.load(id, tmp_path) == [*WORK, "user: more", "agent: You said more"]
        await editor.say(id, "last")
    assert [len(params["prompt"]) for params in received("session/prompt")] == [1, 1, 2]
    assert len(received(f"session/{ability}")) == 3


@asynchronous
async def test_a_session_from_before_the_proxy_is_recorded_once(db, wrapped, tmp_path):
    (tmp_path / "old").write_text("one\ntwo\n")
    expected = ["user: one", "agent: You said one", "user: two", "agent: You said two"]
    for _ in range(2):
        async with editor_on(db, *wrapped("load")) as editor:
            assert await editor.load("old", tmp_path) == expected
            assert await editor.listed() == ["old"]
            with pytest.raises(acp.RequestError) as refusal:
                await editor.load("unknown", tmp_path)
            assert refusal.value.code == -32002


@asynchronous
async def test_a_deleted_session_stays_deleted_and_a_fork_is_recorded(db, wrapped, received, tmp_path):
    async with editor_on(db, *wrapped("load", "delete", "fork")) as editor:
        id = await new_session(editor, tmp_path, "work")
        fork = (await editor.agent.fork_session(session_id=id, cwd=str(tmp_path))).session_id
        await editor.say(fork, "aside")
        for doomed in (id, id, "unknown"):
            await editor.agent.delete_session(session_id=doomed)
        assert await editor.listed() == [fork]
        with pytest.raises(acp.RequestError, match="trash"):
            await editor.load(id, tmp_path)
        assert await editor.load(fork, tmp_path) == [*WORK, "user: aside", "agent: You said aside"]
    assert received("session/delete")[0] == {"sessionId": id}
    async with editor_on(db, *wrapped("other")) as editor:
        assert await editor.listed() == []


@asynchronous
async def test_an_authentication_error_passes_through_and_frees_the_session(db, wrapped, received, tmp_path):
    async with editor_on(db, *wrapped("resume")) as editor:
        id = await new_session(editor, tmp_path, "one")
    async with editor_on(db, *wrapped("resume", "locked")) as editor:
        with pytest.raises(acp.RequestError) as refusal:
            await editor.load(id, tmp_path)
        assert (refusal.value.code, len(received("session/new"))) == (-32000, 1)
        with turnkeep.open(db) as store:
            store.resume(id)


@asynchronous
async def test_mcp_credentials_reach_the_agent_and_not_the_store(db, wrapped, received, tmp_path):
    servers = servers_with("mcp-secret")
    async with editor_on(db, *wrapped()) as editor:
        id = (await editor.agent.new_session(cwd=str(tmp_path), mcp_servers=servers)).session_id
        await editor.say(id, "one")
        await editor.agent.close_session(session_id=id)
        await editor.load(id, tmp_path, mcp_servers=servers)
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*") if file.is_file())
    assert all("mcp-secret" in json.dumps(params) for params in received("session/new"))
    assert b"You said" in stored
    assert b"mcp-secret" not in stored


@asynchronous
async def test_a_cancelled_reply_is_kept_as_interrupted(db, wrapped, tmp_path):
    async with editor_on(db, *wrapped()) as editor:
        id = await new_session(editor, tmp_path)
        turn = asyncio.ensure_future(editor.say(id, "hang"))
        await editor.until(lambda: "agent: Half a" in editor.shown())
        await editor.agent.cancel(session_id=id)
        assert await turn == "cancelled"
    with turnkeep.open(db) as store:
        last = store.read(id).transcript()[-1]
        assert (last.text, last.interrupted) == ("Half a", True)


def test_what_it_does_not_know_passes_untouched_and_bad_lines_get_errors(db, wrapped, tmp_path):
    unknown = '{ "id": "é",  "jsonrpc":"2.0", "method":"_x/y", "params":{"n":1.50,"big":"%s"}}' % (
        "x" * 200_000
    )
    lines = [
        "{not json",
        "[1]",
        '{"jsonrpc":"2.0","id":1,"method":"session/load","params":7}',
        '{"jsonrpc":"2.0","id":2,"method":"session/list","params":{"cursor":"bad"}}',
        '{"jsonrpc":"2.0","id":3,"method":"session/list","params":{"cursor":5,"cwd":[]}}',
        '{"jsonrpc":"2.0","id":4,"method":"session/prompt","params":{"sessionId":"none","prompt":[]}}',
        unknown,
    ]
    done = run_cli("--db", db, "acp", *wrapped(), input="\n".join(lines) + "\n")
    *errors, echo = map(json.loads, done.stdout.splitlines())
    assert [error["error"]["code"] for error in errors] == [-32700, -32600, -32602, -32602, -32602, -32002]
    assert (echo["id"], done.returncode) == ("é", 0)
    assert (tmp_path / "received").read_text() == unknown + "\n"


@asynchronous
async def test_another_protocol_version_is_relayed_and_not_recorded(db, wrapped, tmp_path):
    async with editor_on(db, *wrapped("v2")) as editor:
        assert not editor.capabilities.load_session
        await new_session(editor, tmp_path, "one")
    with turnkeep.open(db) as store:
        assert store.sessions() == []


@asynchronous
async def test_an_agent_that_fails_is_reported_and_its_prompt_kept(db, wrapped, tmp_path):
    assert "cannot start 'no-such-agent'" in run_cli("--db", db, "acp", "--", "no-such-agent").stderr
    async with editor_on(db, *wrapped()) as editor:
        id = await new_session(editor, tmp_path)
        with pytest.raises(ConnectionError):
            await editor.say(id, "crash")
        assert await editor.process.wait() == 1
    with turnkeep.open(db) as store:
        assert [message.text for message in store.resume(id).transcript()] == ["crash"]
