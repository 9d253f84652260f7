import multiprocessing
import os
import runpy
from contextlib import redirect_stdout

import anthropic
import pytest

import turnkeep
from tests.support.children import ROOT
from tests.support.model_server import Call, ModelServer, Reply
from turnkeep.testing import Fault, environment


def shopping_model(request):
    if "tool_result" in repr(request.body["messages"]):
        return Reply("Both are on the list.")
    return Reply(
        "Let me add those for you.", [Call("add_item", {"item": item}) for item in ("bread", "milk")]
    )


def exit_code_of(example, folder, variables):
    """Forked, since importing the provider's SDK takes far longer than the example does."""

    def run():
        os.chdir(folder)
        os.environ.update(variables)
        with open("stdout", "w") as file, redirect_stdout(file):
            runpy.run_path(ROOT / "examples" / example, run_name="__main__")

    assert anthropic.Anthropic(api_key="test").messages  # which it imports on first use
    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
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
