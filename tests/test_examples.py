import pytest

import turnkeep
from tests.support.children import ROOT, run_python
from tests.support.model_server import Call, ModelServer, Reply
from turnkeep.testing import Fault, environment


def shopping_model(request):
    if "tool_result" in repr(request.body["messages"]):
        return Reply("Both are on the list.")
    return Reply(
        "Let me add those for you.", [Call("add_item", {"item": item}) for item in ("bread", "milk")]
    )


@pytest.mark.parametrize("example", ["agent.py", "agent_asyncio.py"])
def test_an_example_agent_is_killed_and_rerun_to_the_end(example, tmp_path):
    kills = [
        Fault("db.delta.commit", skip=3, action="kill"),  # in mid-stream
        Fault("db.tool.commit", skip=3, action="kill"),  # the second tool has run, and its result is lost
        Fault("db.reply.commit", action="kill"),  # the last stream has ended, and is not yet folded
    ]
    with ModelServer(shopping_model) as server:
        client = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "test", "MODEL": "scripted"}
        code = (ROOT / "examples" / example).read_text()
        runs = [run_python(code, env={**client, **environment(kill)}, cwd=tmp_path) for kill in kills]
        last = run_python(code, env=client, cwd=tmp_path)
    assert [run.returncode for run in runs] == [-9] * 3
    assert (last.stdout, server.rejections, len(server.requests)) == ("Both are on the list.\n", [], 3)
    assert sorted((tmp_path / "shopping.txt").read_text().split()) == ["bread", "milk"]
    with turnkeep.open(tmp_path / "agent.db") as store:
        prompt, cut, calling, *_ = store.read("shopping").transcript()
    assert (prompt.text, cut.text, cut.interrupted) == ("We need bread and milk.", "Let me a", True)
    assert sorted(call.status for call in calling.tool_calls) == ["finished", "unknown"]
