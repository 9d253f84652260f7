import multiprocessing
import os
import runpy
from contextlib import contextmanager, redirect_stdout, suppress

import anthropic
import httpx
import pytest

import turnkeep
from tests.support.children import ROOT
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.postgres import free_port
from tests.support.waiting import wait_until
from turnkeep.testing import Fault, environment


def shopping_model(request):
    if "tool_result" in repr(request.body["messages"]):
        return Reply("Both are on the list.")
    return Reply(
        "Let me add those for you.", [Call("add_item", {"item": item}) for item in ("bread", "milk")]
    )


@contextmanager
def running(example, folder, variables):
    """Forked, since importing the provider's SDK takes far longer than the example does."""

    def run():
        os.chdir(folder)
        os.environ.update(variables)
        with open("stdout", "w") as file, redirect_stdout(file):
            runpy.run_path(ROOT / "examples" / example, run_name="__main__")

    assert anthropic.Anthropic(api_key="test").messages  # which it imports on first use
    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def exit_code_of(example, folder, variables):
    with running(example, folder, variables) as child:
        child.join(120)
        return child.exitcode


@pytest.mark.parametrize("example", ["agent.py", "agent_asyncio.py"])
def test_an_example_agent_is_killed_and_rerun_to_the_end(example, tmp_path):
    kills = [
        Fault("db.delta.commit", skip=3, action="kill"),  # in mid-stream
        Fault("db.tool.commit", skip=3, action="kill"),  # the second tool has run, and its result is lost
        Fault("db.reply.commit", action="kill"),  # the last stream has ended, and is not yet folded
    ]
    with ModelServer(shopping_model) as server:
        client = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "test", "MODEL": "scripted"}
        runs = [*({**client, **environment(kill)} for kill in kills), client]
        assert [exit_code_of(example, tmp_path, variables) for variables in runs] == [-9, -9, -9, 0]
    assert (tmp_path / "stdout").read_text() == "Both are on the list.\n"
    assert (server.rejections, len(server.requests)) == ([], 3)
    assert sorted((tmp_path / "shopping.txt").read_text().split()) == ["bread", "milk"]
    with turnkeep.open(tmp_path / "agent.db") as store:
        prompt, cut, calling, *_ = store.read("shopping").transcript()
    assert (prompt.text, cut.text, cut.interrupted) == ("We need bread and milk.", "Let me a", True)
    assert sorted(call.status for call in calling.tool_calls) == ["finished", "unknown"]


def test_a_key_gives_the_chat_service_a_real_model(tmp_path):
    port, prompt = free_port(), {"id": "1", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}

    def post(**headers):
        with suppress(httpx.ConnectError):
            return browser.post("/api/chat", json={"id": "c", "messages": [prompt]}, headers=headers)

    with (
        ModelServer([Reply("Good day.", piece=100)]) as model,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as browser,
    ):
        variables = {"PORT": str(port), "ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "test"}
        with running("chat_service/app.py", tmp_path, variables):
            assert wait_until(post, 60).status_code == 403
            assert "Good day." in post(authorization="Bearer demo-acme").text
    assert model.rejections == []
