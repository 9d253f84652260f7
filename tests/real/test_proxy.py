"""Real ACP agents behind the recording proxy."""

import sys

import pytest

import turnkeep
from tests.real.model import substance

AGENTS = {"claude-code": "claude-code-acp", "gemini-cli": "gemini --acp -y", "opencode": "opencode acp"}


@pytest.mark.parametrize("tool", AGENTS)
def test_commands_and_usage_are_recorded_and_an_import_does_not_double_them(machine, tool):
    proxy = [sys.executable, "-m", "turnkeep", "--db", machine.db, "acp", "--", *AGENTS[tool].split()]
    with machine.talking_to(*proxy) as send:

        def call(method, **params):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            while "method" in (answer := send(message, lambda one: "id" in one)):  # it asks for permission
                allow = next(one for one in answer["params"]["options"] if one["kind"] == "allow_once")
                outcome = {"outcome": "selected", "optionId": allow["optionId"]}
                message = {"jsonrpc": "2.0", "id": answer["id"], "result": {"outcome": outcome}}
            assert "result" in answer, answer
            return answer["result"]

        call("initialize", protocolVersion=1, clientCapabilities={})
        id = call("session/new", cwd=str(machine.project), mcpServers=[])["sessionId"]
        call("session/prompt", sessionId=id, prompt=[{"type": "text", "text": "Q-tool"}])
    for _ in range(2):
        with turnkeep.open(machine.db) as store:
            words = substance(store.read(id).history("anthropic").request)
            assert [word for word in words if word != "R-tool"] == ["Q-tool", "C-tool", "A-tool"]
            assert store.read(id).info().source == tool
        assert machine.imported() == [id]
    with turnkeep.open(machine.db) as store:
        paid = [reply.input_tokens for kind, _, reply in machine.model.log if kind == "turn"]
        assert store.usage.total().input_tokens == sum(paid)
