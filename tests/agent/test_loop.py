import asyncio
import json
import socket

import pytest

import turnkeep
from tests.support.acp_editor import asynchronous
from tests.support.chatting import agent_in, forget_providers, say
from tests.support.model_server import Call, Failure, Reply
from tests.support.turns import texts
from turnkeep.agent import loop
from turnkeep.agent.failures import ModelError
from turnkeep.agent.models import PROVIDERS, Model, Wish

SDK_FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini"]
READ = Call("read", {"path": "a.txt"})
TOO_LONG = Failure(400, "prompt is too long: 210000 tokens > 200000 maximum")
AT_ONCE = {"retry-after-ms": "1"}


def body(server, index=-1):
    return json.dumps(server.requests[index].body)


@asynchronous
async def test_one_conversation_runs_tools_on_every_provider_in_turn(store, server, project):
    async with agent_in(store, project) as (agent, watcher):
        for format in PROVIDERS:
            server.chat_format = format if PROVIDERS[format].url else "openai-chat"
            server.script += [Reply("Looking. ", [READ], thinking="Hm."), Reply(f"Seen by {format}.")]
            await agent.choose_model(Wish(format))
            assert await say(agent, "look") == "end_turn"
            assert watcher.said.endswith(f"Looking. Seen by {format}.")
            assert server.requests[-1].format == format
    assert [result.text for result in watcher.results] == ["one\ntwo\n"] * len(PROVIDERS)
    assert store.read("s").usage.total().output_tokens >= 40 * len(PROVIDERS)


@pytest.mark.parametrize("format", SDK_FORMATS)
@pytest.mark.parametrize(
    ("failure", "attempts", "code"),
    [
        (Failure(429, "slow down", AT_ONCE), 3, "rate_limited"),
        (Failure(500, "we broke", AT_ONCE), 3, "model_unavailable"),
        (Failure(401, "who are you"), 1, "key_refused"),
        (Failure(400, "API key not valid"), 1, "key_refused"),
        (Failure(400, "max_tokens: 32000 > 8192"), 1, "model_failed"),
        (Failure(404, "no such model"), 1, "model_failed"),
    ],
    ids=lambda value: str(getattr(value, "status", value)),
)
@asynchronous
async def test_a_failed_request_says_why_and_keeps_the_prompt(
    local_store, server, project, format, failure, attempts, code
):
    server.script += [*[failure] * attempts, Reply("At last.")]
    async with agent_in(local_store, project, wish=Wish(format)) as (agent, _):
        with pytest.raises(ModelError, match=f"answered {failure.status} .{failure.message}.") as error:
            await say(agent, "hello")
        assert (error.value.code, len(server.requests)) == (code, attempts)
        await agent.run()
    assert texts(local_store.read("s")) == ["hello", "At last."]


@pytest.mark.parametrize("format", SDK_FORMATS)
@asynchronous
async def test_a_stream_cut_short_keeps_what_came(local_store, server, project, format):
    server.script += [Reply("word " * 40, cut_after=8), Reply("The rest.")]
    async with agent_in(local_store, project, wish=Wish(format)) as (agent, watcher):
        with pytest.raises(ModelError, match="cut short"):
            await say(agent, "hello")
        partial = (await agent.session.transcript())[-1]
        assert (partial.interrupted, partial.text) == (True, watcher.said)
        assert partial.text.startswith("word")
        assert await agent.run() == "end_turn"


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "gemini"])
@asynchronous
async def test_an_unreachable_server_is_named(local_store, server, project, format):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        async with agent_in(local_store, project, wish=Wish(format, None, f"http://{address}")) as (agent, _):
            with pytest.raises(ModelError, match=f"cannot reach {address}"):
                await say(agent, "hello")


@pytest.mark.parametrize("format", SDK_FORMATS)
@asynchronous
async def test_a_key_goes_to_its_server_and_never_into_the_store(
    local_store, db, server, project, monkeypatch, format
):
    key, variable = "sk-0123456789-secret", PROVIDERS[format].key_variables[0]
    monkeypatch.setenv(variable, key)
    (project / ".env").write_text(f"KEY={key}\n")
    calls = [Call("shell", {"command": "env; cat .env"}), Call("read", {"path": ".env"})]
    calls += [Call("write", {"path": ".env", "content": f"KEY=[{variable}]\nMORE=1\n"})]
    server.script += [Reply(calls=calls), Failure(401, f"{key} is wrong")]
    async with agent_in(local_store, project, "once", wish=Wish(format)) as (agent, watcher):
        with pytest.raises(ModelError) as error:
            await say(agent, "hello")
    assert (watcher.results[2].is_error, (project / ".env").read_text()) == (True, f"KEY={key}\n")
    assert key in str(server.requests[0].headers)
    assert watcher.results[1].text == f"KEY=[{variable}]\n"
    assert key not in body(server) + str(error.value) + repr(local_store.read("s").transcript())
    assert not any(key.encode() in file.read_bytes() for file in db.parent.glob("store.db-wal"))


@asynchronous
async def test_a_session_keeps_its_model_and_server_unless_told_otherwise(store, server, project):
    url = server.base_url("openai-chat")
    async with agent_in(store, project, wish=Wish(None, "tiny", url)):
        pass
    for wish, expected in [
        (Wish(), Model("openai-chat", "tiny", url)),
        (Wish(name="big"), Model("openai-chat", "big", url)),
        (Wish("gemini"), Model("gemini", PROVIDERS["gemini"].default_model)),
        (Wish(), Model("gemini", PROVIDERS["gemini"].default_model)),
        (Wish(None, "pro", server.url), Model("gemini", "pro", server.url)),
        (Wish(None, "tiny", url), Model("openai-chat", "tiny", url)),
    ]:
        async with agent_in(store, project, wish=wish, id="s") as (agent, _):
            assert agent.model == expected


@asynchronous
async def test_an_imported_session_cannot_choose_the_server(local_store, server, project, tmp_path):
    server.script += [Reply("Hi.")]
    async with agent_in(local_store, project, wish=Wish(base_url=server.base_url("openai-chat"))) as (
        agent,
        _,
    ):
        await say(agent, "hello")
    (tmp_path / "s.json").write_text(turnkeep.export_session(local_store, "s", "json"))
    with turnkeep.open(":memory:") as elsewhere:
        turnkeep.import_sessions(elsewhere, tmp_path / "s.json")
        with pytest.raises(turnkeep.InvalidState, match="give --base-url"):
            async with agent_in(elsewhere, project, id="s"):
                pass


@pytest.mark.parametrize(
    ("variables", "format"),
    [
        ([], "anthropic"),
        (["OPENAI_API_KEY"], "openai-responses"),
        (["OPENAI_BASE_URL"], "openai-chat"),
        (["GEMINI_API_KEY"], "gemini"),
    ],
)
def test_the_default_provider_is_the_first_that_is_set_up(monkeypatch, variables, format):
    forget_providers(monkeypatch)
    for name in variables:
        monkeypatch.setenv(name, "set")
    assert Wish().applied_to(None).format == format


@pytest.mark.parametrize(
    "url", ["localhost:80", "http://me:pw@localhost", "http://localhost?key=1", "http://[", "http://a:b"]
)
def test_a_base_url_that_is_none_or_may_hold_a_secret_is_refused(url):
    with pytest.raises(turnkeep.InvalidInput, match="base URL"):
        Wish(base_url=url).applied_to(None)


@asynchronous
async def test_an_overflow_is_compacted_and_retried_once(store, server, project):
    async with agent_in(store, project) as (agent, watcher):
        server.script += [Reply("old answer " * 500)]
        await say(agent, "old prompt")
        await agent.session.goal.set("Ship it")
        server.script += [TOO_LONG, TOO_LONG, Reply("The gist."), Reply("Fits.")]
        await say(agent, "new prompt")
        assert len(body(server, -2)) < len(body(server, -3)) * 0.7  # the summary overflowed too
        assert all(text in body(server) for text in ("The gist.", "new prompt", "Ship it"))
        assert "old answer" not in body(server)
        assert "gist" not in watcher.said

        server.script += [Reply(calls=[READ]), TOO_LONG, Reply("Another gist."), TOO_LONG]
        with pytest.raises(ModelError, match="too long"):
            await say(agent, "third prompt")
        assert all(text in body(server, -2) for text in ("The gist.", "new prompt", "Fits."))
        assert "third prompt" in body(server)
        assert (server.script, agent.session.needs_reply) == ([], True)


@asynchronous
async def test_a_first_prompt_that_is_too_long_is_not_compacted(local_store, server, project):
    server.script += [TOO_LONG]
    async with agent_in(local_store, project) as (agent, _):
        with pytest.raises(ModelError, match="shorter prompt"):
            await say(agent, "long")


@asynchronous
async def test_a_rejected_history_is_retried_plainer_and_then_the_context_may_be_cleared(
    store, server, project
):
    rejected = Failure(400, "invalid signature in thinking block")
    async with agent_in(store, project, False, True) as (agent, watcher):
        server.script += [Reply(calls=[READ], thinking="Secretly."), Reply("Seen.")]
        await say(agent, "first")
        server.script = lambda request: rejected
        with pytest.raises(ModelError, match="/clear"):
            await say(agent, "second")
        assert "tool_use" not in body(server)

        server.script = [rejected, Reply("Better.")]
        await agent.run()
        assert "Secretly." in body(server, -2)  # plainer histories that failed too left no mark
        assert ("Secretly." in body(server), "tool_use" in body(server)) == (False, True)

        server.script = lambda request: rejected if "Seen." in body(server) else Reply("Fresh.")
        await say(agent, "third")
        assert len(server.requests[-1].body["messages"]) == 1
        assert "third" in body(server)
    assert len(watcher.asked) == 2
    assert texts(store.read("s"))[0] == "first"


@asynchronous
async def test_cancelling_keeps_the_partial_reply(local_store, server, project):
    server.script += [Reply("Partial reply, " * 9, hang_after=6)]
    async with agent_in(local_store, project) as (agent, watcher):
        turn = asyncio.create_task(say(agent, "hello"))
        while "Partial" not in watcher.said:
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])
    partial = local_store.read("s").transcript()[-1]
    assert (partial.interrupted, partial.text[:7]) == (True, "Partial")


@asynchronous
async def test_a_turn_stops_at_its_budget_or_its_limit_of_requests(local_store, server, project, monkeypatch):
    monkeypatch.setattr(loop, "MAX_REQUESTS", 3)
    server.script = lambda request: Reply(calls=[READ])
    async with agent_in(local_store, project) as (agent, _):
        assert await say(agent, "for ever") == "max_turn_requests"
        await agent.session.goal.set("Stop", token_budget=200)
        with pytest.raises(turnkeep.InvalidState, match="budget"):
            await agent.run()
    assert len(server.requests) == 5


@asynchronous
async def test_another_worker_can_steer_a_turn(local_store, server, project):
    def script(request):
        if len(server.requests) > 1:
            return Reply("As you say.")
        local_store.control("s").inputs.admit("Be brief", delivery="steer")
        return Reply(calls=[READ])

    server.script = script
    async with agent_in(local_store, project) as (agent, _):
        await say(agent, "hello")
    assert texts(local_store.read("s"))[-2:] == ["Be brief", "As you say."]
