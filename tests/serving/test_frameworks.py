"""A turn that a framework runs, under a worker and behind the chat routes."""

import importlib

import httpx
import pytest

from tests.serving.test_routes import by_header, chat, deciding, events, said, user
from tests.support.event_loop import on_a_loop
from turnkeep import aio
from turnkeep.integrations.asgi import chat_app
from turnkeep.testing import Stage, Step


@pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)
@pytest.mark.parametrize("framework", ["openai_agents", "langgraph"])
@on_a_loop
async def test_an_answer_streams_through_a_retry_and_an_approval(store, tmp_path, framework):
    drive = importlib.import_module(f"tests.integrations.drivers.{framework}").drive
    script = [Step(fails=True), Step("Let me see.", {"c1": "look", "c2": "refund"}), Step("It is done.")]
    stage = Stage(tmp_path, "s", None, script, streams=True)
    worker = aio.Worker(
        aio.Store(store), lambda one: drive(store.namespace(one.namespace), stage), retry_delay=0
    )
    transport = httpx.ASGITransport(chat_app(worker, by_header))
    async with (
        worker,
        httpx.AsyncClient(transport=transport, base_url="http://test", headers={"tenant": "a"}) as client,
    ):
        first = await client.post("/chat", json=chat(user("Refund me.")))
        [key] = [event["approvalId"] for event in events(first) if "approvalId" in event]
        second = await client.post("/chat", json=chat(deciding(key)))
        prompt, answer = (await client.get("/chat/s")).json()
    assert (said(first), said(second), prompt) == ("Let me see.", "It is done.", user("Refund me."))
    assert [events(one)[-1].get("finishReason") for one in (first, second)] == ["tool-calls", "stop"]
    assert [part["state"] for part in answer["parts"] if "toolCallId" in part] == ["output-available"] * 2
    assert sorted((tmp_path / "effects").read_text().split()) == ["look", "refund"]
