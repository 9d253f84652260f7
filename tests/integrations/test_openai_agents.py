import asyncio
import json
import sys
import threading

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    Runner,
    RunState,
    function_tool,
    output_guardrail,
)
from agents.memory import Session
from agents.testing import ScriptedModel, assistant_message, function_call

import turnkeep
from tests.support.frameworks import (
    SECRET,
    UNKNOWN,
    assert_portable,
    effects,
    kill_when,
    note_effect,
    statuses,
)
from turnkeep import aio
from turnkeep.integrations.openai_agents import TurnkeepSession

BOTH_CALLS = [function_call("slow", {}, call_id="c1"), function_call("charge", {}, call_id="c2")]
DONE = [assistant_message("done")]
ITEMS = [
    {"role": "user", "content": "a lone \ud800 and a \0"},
    {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "be brief"}]},
    {"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": "abc"},
    {"arguments": "{cut", "call_id": "c", "name": "t", "type": "function_call", "id": "fc_1"},
    {
        "call_id": "c",
        "output": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}],
        "type": "function_call_output",
    },
    {"call_id": "none", "output": "stray", "type": "function_call_output"},
    {"role": "assistant", "content": "same"},
    {"role": "assistant", "content": "same"},
    {"type": "hologram", "depth": [1, 2**70, None]},
    {"type": "function_call"},
    {"role": "narrator", "content": 7},
    {},
]


def agent_with(folder, *turns, pause=0.05, approval=False, **options):
    @function_tool(needs_approval=approval)
    async def slow() -> str:
        note_effect(folder, "slow")
        await asyncio.sleep(pause)
        return "slept"

    @function_tool
    async def charge() -> str:
        note_effect(folder, "charge")
        return "charged 5"

    return Agent("a", model=ScriptedModel(list(turns)), tools=[slow, charge], **options)


async def run(session, agent, input, *, streamed=False, **options):
    async with session.run(**options) as durable:
        if not streamed:
            return await Runner.run(agent, input, **durable)
        result = Runner.run_streamed(agent, input, **durable)
        async for _ in result.stream_events():
            pass
        return result


def outputs(items):
    return {item["call_id"]: item["output"] for item in items if item.get("type") == "function_call_output"}


@pytest.mark.parametrize("wrap", [lambda store: store, aio.Store])
def test_items_of_any_kind_come_back_exactly_as_given(store, wrap):
    async def main():
        session = TurnkeepSession("s", wrap(store))
        assert isinstance(session, Session)
        assert (await session.get_items(), await session.pop_item()) == ([], None)
        await session.add_items(ITEMS[:8])
        await session.add_items(ITEMS[8:])
        session = TurnkeepSession("s", store, session_settings={"limit": 2})
        assert json.dumps(await session.get_items(-1)) == json.dumps(ITEMS)
        assert [await session.get_items(limit) for limit in (None, 0, 99)] == [ITEMS[-2:], [], ITEMS]
        assert [await session.pop_item() for _ in ITEMS[1:]] == ITEMS[:0:-1]
        await session.clear_session()
        assert await session.get_items() == []

    asyncio.run(main())
    assert len(store.read("s").transcript()) == 1


def test_the_sdks_own_items_come_back_as_private_copies(store):
    text = {"annotations": [{"type": "file_path"}], "text": "a lone \ud800", "type": "output_text"}
    items = [
        {"id": "msg_1", "content": [text], "role": "assistant", "status": "completed", "type": "message"},
        {"arguments": "{}", "call_id": "c", "name": "t", "type": "function_call", "more": {"n": [2**70]}},
        {"call_id": "c", "output": "done", "type": "function_call_output"},
    ]
    session = TurnkeepSession("s", store)
    asyncio.run(session.add_items(items))
    first = asyncio.run(session.get_items(sys.maxsize))
    first[0]["content"][0]["annotations"][0].clear()
    first[1]["more"]["n"].clear()
    first[2].clear()
    assert json.dumps(asyncio.run(session.get_items())) == json.dumps(items)


def test_a_summary_is_popped_like_any_item(store):
    with store.create("s") as plain:
        plain.add_user("hello")
        plain.compact("They said hello.")
    session = TurnkeepSession("s", store)
    assert "They said hello." in str(asyncio.run(session.pop_item()))
    assert asyncio.run(session.get_items()) == []


def test_a_batch_with_something_that_is_no_item_stores_nothing(store):
    session = TurnkeepSession("s", store)
    with pytest.raises(turnkeep.InvalidInput):
        asyncio.run(session.add_items([ITEMS[0], object()]))
    assert asyncio.run(session.get_items()) == []


def test_the_database_is_never_touched_on_the_event_loop(store, tmp_path, monkeypatch):
    threads = set()
    for name in ("query", "write"):
        real = getattr(store._db, name)
        spy = lambda *a, real=real, **k: threads.add(threading.current_thread()) or real(*a, **k)  # noqa: E731
        monkeypatch.setattr(store._db, name, spy)
    asyncio.run(run(TurnkeepSession("s", store), agent_with(tmp_path, BOTH_CALLS, DONE), "go"))
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("streamed", [False, True])
def test_a_journaled_run_stores_what_a_plain_one_does(store, tmp_path, streamed):
    turns = [[assistant_message("Paying."), *BOTH_CALLS], [function_call("charge", {}, call_id="c3")], DONE]
    plain, journaled = TurnkeepSession("plain", store), TurnkeepSession("s", store)
    asyncio.run(Runner.run(agent_with(tmp_path, *turns), "pay the invoice", session=plain))
    asyncio.run(run(journaled, agent_with(tmp_path, *turns), "pay the invoice", streamed=streamed))
    assert asyncio.run(journaled.get_items()) == asyncio.run(plain.get_items())
    assert len(store.read("s").branches()) == 1
    assert_portable(store, "s", "invoice", "charged 5", "slept")
    after = agent_with(tmp_path, DONE)
    asyncio.run(run(journaled, after, "more"))
    assert "That is all." in json.dumps(after.model.calls[0].input)


def child(target, folder, streamed):
    session = TurnkeepSession("s", turnkeep.open(target))
    asyncio.run(run(session, agent_with(folder, BOTH_CALLS, pause=600), "pay", streamed=streamed))


@pytest.mark.parametrize(("streamed", "input"), [(False, []), (True, "go on")])
def test_a_finished_tool_survives_a_kill_and_the_other_is_unknown(store, target, tmp_path, streamed, input):
    session = TurnkeepSession("s", store)

    def second_runs_fail():
        with pytest.raises(turnkeep.SessionBusy):
            asyncio.run(run(session, agent_with(tmp_path, BOTH_CALLS), "again"))
        with pytest.raises(turnkeep.SessionBusy):
            asyncio.run(Runner.run(agent_with(tmp_path, BOTH_CALLS), "again", session=session))

    kill_when(
        lambda: (
            statuses(store, "s") == {"slow": "running", "charge": "finished"} and len(effects(tmp_path)) == 2
        ),
        child,
        *(target, tmp_path, streamed),
        while_alive=second_runs_fail,
    )
    agent = agent_with(tmp_path, DONE, DONE)
    asyncio.run(run(session, agent, input, wait=10))
    asyncio.run(run(session, agent, "thanks"))
    first, second = (call.input for call in agent.model.calls)
    assert outputs(first) == {"c1": UNKNOWN, "c2": "charged 5"}
    assert second[: len(first)] == first
    assert effects(tmp_path) == ["charge", "slow"]
    assert outputs(asyncio.run(session.get_items())) == {"c2": "charged 5"}


def test_a_run_that_pauses_for_approval_goes_on_and_its_state_works_only_once(store, tmp_path):
    async def main():
        session, agent = TurnkeepSession("s", store), agent_with(tmp_path, BOTH_CALLS, DONE, approval=True)
        saved = (await run(session, agent, "pay")).to_state().to_json()
        assert statuses(store, "s") == {"slow": "waiting", "charge": "finished"}

        async def approve():
            state = await RunState.from_json(agent, saved)
            state.approve(state.get_interruptions()[0])
            await run(session, agent, state)

        await approve()
        with pytest.raises(Exception, match="finished already"):
            await approve()
        return await session.get_items()

    items = asyncio.run(main())
    assert (len(items), outputs(items)) == (6, {"c1": "slept", "c2": "charged 5"})
    assert effects(tmp_path) == ["charge", "slow"]


def test_a_reply_that_a_guardrail_blocks_is_not_stored_and_the_lease_is_given_up(store, tmp_path):
    @output_guardrail
    def block(context, agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    agent = agent_with(tmp_path, [assistant_message("forbidden")], output_guardrails=[block])
    with pytest.raises(OutputGuardrailTripwireTriggered):
        asyncio.run(run(TurnkeepSession("s", store), agent, "go"))
    assert [message.text for message in store.resume("s").transcript()] == ["go"]


def test_the_callers_own_hooks_are_called_too(store, tmp_path):
    seen = set()

    class Hooks(RunHooks):
        def __getattribute__(self, name):
            seen.add(name)
            return super().__getattribute__(name)

    other = agent_with(tmp_path, DONE)
    other.name = "other"
    handing_over = [function_call("transfer_to_other", {}, call_id="h")]
    agent = agent_with(tmp_path, BOTH_CALLS, handing_over, handoffs=[other])
    asyncio.run(run(TurnkeepSession("s", store), agent, "go", hooks=Hooks()))
    assert seen >= {name for name in dir(RunHooks()) if name.startswith("on_")}
    assert set(statuses(store, "s").values()) == {"finished"}


def test_a_stray_output_never_reaches_the_model(store, tmp_path):
    session, agent = TurnkeepSession("s", store), agent_with(tmp_path, DONE)
    asyncio.run(session.add_items([ITEMS[5]]))
    asyncio.run(run(session, agent, "go"))
    assert outputs(agent.model.calls[0].input) == {}


def test_a_live_adapter_stops_giving_out_redacted_text(store):
    session = TurnkeepSession("s", store)
    asyncio.run(session.add_items([{"role": "user", "content": f"use {SECRET}"}]))
    assert SECRET in str(asyncio.run(session.get_items()))
    store.redact(SECRET)
    [item] = asyncio.run(session.get_items())
    assert item["content"].startswith("use ") and SECRET not in item["content"]
