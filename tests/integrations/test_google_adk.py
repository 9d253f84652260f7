import asyncio
import itertools
from contextlib import nullcontext

import pytest
from google.adk.agents import LlmAgent, ParallelAgent
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.runners import Runner
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import LongRunningFunctionTool
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkeep
from tests.integrations.drivers import google_adk as driver
from tests.support.frameworks import SECRET, assert_portable, play, requests_in, statuses
from turnkeep.integrations.google_adk import TurnkeepSessionService
from turnkeep.testing import Stage, Step

WHERE = {"app_name": "shop", "user_id": "ann", "session_id": "s"}
TEXT = "some text that is long enough"
PARTS = [
    [types.Part(text=TEXT), types.Part.from_bytes(data=b"\xff\xfe" * 20, mime_type="image/png")],
    [types.Part(text="hm", thought=True, thought_signature=b"\x00\xff"), types.Part(text=TEXT)],
    [types.Part(function_call=types.FunctionCall(id="c", name="t", args={"$part": TEXT}))],
    [types.Part(function_response=types.FunctionResponse(id="c", name="t", response={"b": 1, "a": TEXT}))],
    [types.Part(executable_code=types.ExecutableCode(code="print(1)", language="PYTHON"))],
    [],
]
DELTAS = [{}, {"n": 1}, {"n": None, "temp:t": 2}, {"app:a": [1], "user:u": {"x": 1}}, {"user:u": None}]

few = st.sampled_from("ab")
steps = st.tuples(
    st.sampled_from(["create", "append", "append", "append", "partial", "delete"]),
    *(few, few, few, st.sampled_from(range(len(PARTS))), st.sampled_from(DELTAS)),
)


async def observed(service, step, time):
    action, app, user, id, kind, delta = step
    where, found = {"app_name": app, "user_id": user, "session_id": id}, []
    session = await service.get_session(**where)
    if action == "delete":
        await service.delete_session(**where)
    elif action == "create" or session is None:
        try:
            found.append((await service.create_session(**where, state=dict(delta))).state)
        except AlreadyExistsError:
            found.append("exists")
    else:
        content = types.Content(role="model" if kind in (1, 2, 4) else "user", parts=PARTS[kind])
        actions = EventActions(state_delta=dict(delta))
        event = Event(id=str(time), author="x", content=content, actions=actions, timestamp=time)
        await service.append_event(session, event.model_copy(update={"partial": action == "partial" or None}))
        found += [session.state, len(session.events)]
    for config in (
        None,
        GetSessionConfig(num_recent_events=kind),
        GetSessionConfig(after_timestamp=time - 1),
    ):
        session = await service.get_session(**where, config=config)
        found.append(session and (session.state, session.events))
    listed = (await service.list_sessions(app_name=app, user_id=user if kind % 2 else None)).sessions
    found.append({(one.user_id, one.id): (one.state, one.events) for one in listed})
    return [*found, await service.get_user_state(app_name=app, user_id=user)]


def test_the_service_agrees_with_adks_own(open_store, tmp_path):
    store, made = open_store(durability="process"), itertools.count()

    async def compare(sequence):
        name = str(next(made))
        ours, theirs = (
            TurnkeepSessionService(store.namespace(name)),
            SqliteSessionService(str(tmp_path / name)),
        )
        for time, step in enumerate(sequence, 4_000_000_000):
            assert await observed(ours, step, time) == await observed(theirs, step, time)

    @settings(max_examples=4)
    @given(st.lists(steps, min_size=12, max_size=16))
    def check(sequence):
        asyncio.run(compare(sequence))

    check()


def test_a_stale_or_deleted_session_takes_no_event(store):
    async def main():
        service = TurnkeepSessionService(store)
        first, second = await service.create_session(**WHERE), await service.get_session(**WHERE)
        await service.append_event(first, Event(author="user"))
        with pytest.raises(StaleSessionError):
            await service.append_event(
                second, Event(author="user", actions=EventActions(state_delta={"app:a": 1}))
            )
        assert (await service.get_session(**WHERE)).state == {}
        await service.delete_session(**WHERE)
        with pytest.raises(SessionNotFoundError):
            await service.append_event(first, Event(author="user"))

    asyncio.run(main())


def test_a_session_is_an_ordinary_one_and_takes_in_what_the_plain_api_adds(store, tmp_path):
    play(
        driver, store, tmp_path, f"Pay the invoice with {SECRET}", Step("Look.", {"c": "look"}), Step("Paid.")
    )
    assert "The look tool has run." not in str(store.read("s").entries.items("google-adk"))
    assert store.sessions(metadata={"user_id": "ann"}, source="google-adk")
    store.redact(SECRET)
    assert_portable(store, "s", "invoice", "The look tool has run.")
    play(driver, store, tmp_path, "More?", Step("No."))
    assert "That is all." in requests_in(tmp_path)[-1] and SECRET not in requests_in(tmp_path)[-1]


@pytest.mark.parametrize("in_a_run", [False, True])
def test_what_is_kept_from_load_to_load_is_private_and_up_to_date(store, in_a_run):
    service, other = TurnkeepSessionService(store), TurnkeepSessionService(store)
    runner = Runner(app_name="shop", agent=LlmAgent(name="main"), session_service=service)

    async def add(text):
        event = Event(author="user", content=types.UserContent(text), custom_metadata={"notes": [SECRET]})
        await other.append_event(await other.get_session(**WHERE), event)

    async def loaded():
        run = (
            service.run(runner, user_id="ann", session_id="s", new_message="Go")
            if in_a_run
            else nullcontext()
        )
        async with run:
            events = (await service.get_session(**WHERE)).events
        return [(one.content.parts[0].text, one.custom_metadata["notes"].pop() == SECRET) for one in events]

    async def main():
        await other.create_session(**WHERE)
        await add("one")
        assert await loaded() == [("one", True)]
        await add("two")
        assert await loaded() == await loaded() == [("one", True), ("two", True)]
        store.redact(SECRET)  # which is in no message of the session
        assert await loaded() == [("one", False), ("two", False)]
        with store.resume("s") as session:
            session.rewind(session.transcript()[1].id)
        assert await loaded() == [("one", False)]

    asyncio.run(main())


def test_after_a_transfer_and_a_failure_the_second_agent_goes_on(store, tmp_path):
    with pytest.raises(ConnectionError):
        play(
            driver,
            store,
            tmp_path,
            "Hi",
            Step("Over.", {"c": "transfer_to_agent"}),
            Step(fails=True),
            sub_agents=["second"],
        )
    assert play(driver, store, tmp_path, None, Step("Here."), sub_agents=["second"]) == "Here."
    assert "You are second." in requests_in(tmp_path)[-1]


def test_one_approval_of_two_runs_its_call_and_leaves_the_other_waiting(store, tmp_path):
    play(driver, store, tmp_path, "Hi", Step("Both.", {"a": "refund", "b": "refund"}))
    first, second = store.read("s").open_calls
    store.control("s").approve(first.key)
    play(driver, store, tmp_path, None)
    assert (store.read("s").status, store.read("s").call(first.key).status) == ("waiting", "finished")
    store.control("s").finish_tool(second.key, "Paid by hand.")
    assert play(driver, store, tmp_path, None, Step("Done.")) == "Done."
    assert "Paid by hand." in requests_in(tmp_path)[-1]
    assert (tmp_path / "effects").read_text().split() == ["refund"]


def run_with(store, agent, message):
    async def main():
        service = TurnkeepSessionService(store)
        runner = Runner(app_name="shop", agent=agent, session_service=service)
        async with service.run(runner, user_id="ann", session_id="s", new_message=message) as durable:
            return [event async for event in runner.run_async(**durable)]

    return asyncio.run(main())


def model_with(tmp_path, *script):
    return driver.Scripted(model="scripted", stage=Stage(tmp_path, "s", None, script), counted=[])


def test_a_long_running_tool_waits_for_a_result_from_outside(store, tmp_path):
    def ship() -> None:
        """Ships."""

    model = model_with(tmp_path, Step("Shipping.", {"c": "ship"}), Step("Shipped."))
    agent = LlmAgent(name="main", model=model, tools=[LongRunningFunctionTool(ship)])
    run_with(store, agent, "Ship it.")
    assert store.read("s").status == "waiting"
    store.control("s").finish_tool(store.read("s").open_calls[0].key, {"parcel": 7})
    run_with(store, agent, None)
    assert '"parcel": 7' in requests_in(tmp_path)[-1]
    assert [message.role for message in store.read("s").transcript()] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


def test_agents_that_run_side_by_side_each_have_their_calls_journaled(store, tmp_path):
    async def look() -> str:
        """Looks."""
        await asyncio.sleep(0.02)
        return "seen"

    models = [model_with(tmp_path, Step("Looking.", {name: "look"}), Step("Done.")) for name in "ab"]
    agents = [LlmAgent(name=f"n{index}", model=model, tools=[look]) for index, model in enumerate(models)]
    run_with(store, ParallelAgent(name="both", sub_agents=agents), "Go.")
    total = store.usage.total()
    assert (total.requests, total.tool_calls, store.read("s").status) == (4, 2, "idle")


def test_with_no_run_usage_is_counted_and_a_call_that_needs_confirmation_waits(store, tmp_path):
    async def main():
        stage = Stage(tmp_path, "s", None, [Step("Both.", {"a": "look", "b": "refund"})])
        runner = driver.runner_for(stage, TurnkeepSessionService(store), [])
        async for _ in runner.run_async(user_id="ann", session_id="s", new_message=types.UserContent("Hi")):
            pass

    asyncio.run(main())
    assert statuses(store, "s") == {"look": "finished", "refund": "waiting"}
    assert store.usage.total().input_tokens == 100


def test_a_runner_with_another_service_is_refused(store, tmp_path):
    runner = driver.runner_for(Stage(tmp_path, "s", None, []), TurnkeepSessionService(store), [])
    with pytest.raises(turnkeep.InvalidInput, match="session_service"):
        TurnkeepSessionService(store).run(runner, user_id="ann", session_id="s")
