"""After anything that a real program does, turnkeep would send what the program itself sends."""

import itertools

import pytest

import turnkeep
from tests.real.model import substance
from tests.support.checker import violations
from turnkeep.interchange.registry import AGENTS

ALL = (*AGENTS, "qwen-code", "copilot-cli")
NUMBERS = itertools.count()


def assert_in_step(machine, tool, id, native_id=None):
    """Import, then have the program make its next request."""
    machine.imported()
    assert machine.warnings == ""
    with turnkeep.open(machine.db) as store:
        request = store.read(id).history("anthropic").request
        total = store.usage.total()
    assert violations(request, "anthropic") == []
    assert len(str(request.get("system", ""))) == 0
    paid = machine.model.recorded(tool)
    assert (total.input_tokens, total.output_tokens, total.cache_read_tokens) == tuple(
        sum(getattr(reply, f"{name}_tokens") for reply in paid) for name in ("input", "output", "cached")
    )
    machine.ask(tool, probe := f"Q-probe{next(NUMBERS)}", native_id or id)
    ours, theirs = [*substance(request), probe], substance(machine.model.last_turn())
    if tool == "claude-code":  # it sends a mentioned file ahead of the prompt
        ours, theirs = (sorted(words, key="R-noted".__eq__) for words in (ours, theirs))
    assert ours == theirs


def compact(machine, tool, id):
    if tool == "pi":
        with machine.talking_to("pi", "--mode", "rpc", "--session", id) as send:
            assert send({"type": "compact"}, lambda answer: answer.get("command") == "compact")["success"]
    elif tool in ("claude-code", "copilot-cli", "qwen-code"):
        machine.ask(tool, "/compress" if tool == "qwen-code" else "/compact", id)
    else:
        machine.ask(tool, "Q-big", id)
        machine.set_up_gemini(".gemini", "gemini-api-key", name="gemini-2.5-pro", compressionThreshold=0.002)
        machine.ask(tool, "Q-after", id)
        machine.set_up_gemini(".gemini", "gemini-api-key", name="gemini-2.5-pro")
    assert "summary" in [kind for kind, _, _ in machine.model.log]


@pytest.mark.parametrize("tool", ALL)
def test_tools_a_kill_a_compaction_and_a_fork(machine, tool):
    (machine.project / "notes.txt").write_text("R-noted")
    machine.ask(tool, "Q-tool")
    [id] = machine.imported()
    machine.ask(tool, "see @notes.txt Q-fail", id)
    machine.ask(tool, "Q-long", id)
    assert_in_step(machine, tool, id)
    with turnkeep.open(machine.db) as store:
        assert store.read(id).info().source == tool
        # Copilot keeps long output in the system's temporary folder, where no import looks.
        assert store.search("R-long", session=id) or tool == "copilot-cli"
        assert store.search("10007", session=id) or tool != "qwen-code"  # no preview has the middle

    machine.kill_in_a_tool(tool, id)
    assert_in_step(machine, tool, id)

    compact(machine, tool, id)
    assert_in_step(machine, tool, id)
    with turnkeep.open(machine.db) as store:
        prompts = [message.text for message in store.read(id).transcript() if message.is_prompt]
        assert len(prompts) == len(set(prompts)) and prompts[0] == "Q-tool"

    if tool in ("claude-code", "codex", "opencode", "pi"):
        machine.ask(tool, "Q-fork", id, fork=True)
        [fork] = set(machine.imported()) - {id}
        assert_in_step(machine, tool, fork)
        with turnkeep.open(machine.db) as store:
            assert store.read(fork).info().forked_from == id


def test_codex_reverts_and_renames(machine):
    machine.ask("codex", "Q-one")
    [id] = machine.imported()
    machine.ask("codex", "Q-tool", id)
    machine.ask("codex", "Q-three", id)
    machine.imported()
    for back in (1, 2, 1):
        with machine.talking_to("codex", "app-server") as send:

            def call(method, **params):
                number = next(NUMBERS)
                answer = send(
                    {"id": number, "method": method, "params": params}, lambda one: one.get("id") == number
                )
                assert "result" in answer, answer
                return answer["result"]

            call(
                "initialize",
                clientInfo={"name": "test", "version": "1"},
                capabilities={"experimentalApi": True},
            )
            turns = call("thread/resume", threadId=id)["thread"]["turns"]
            call("thread/revert", threadId=id, beforeTurnId=turns[-back]["id"])
            call("thread/name/set", threadId=id, name="My name")
        assert_in_step(machine, "codex", id)
    machine.ask("codex", "Q-fork", id, fork=True)
    [fork] = set(machine.imported()) - {id}
    assert_in_step(machine, "codex", fork)
    with turnkeep.open(machine.db) as store:
        assert store.read(id).info().title == "My name"


def test_claude_code_rewinds(machine):
    machine.ask("claude-code", "Q-one")
    [id] = machine.imported()
    machine.ask("claude-code", "Q-tool", id)
    machine.imported()
    with turnkeep.open(machine.db) as store:
        uuid = store.read(id).transcript()[1].metadata["source"]["uuid"]
    machine.run("claude", "-p", "--resume", id, "--resume-session-at", uuid, "Q-instead")
    assert_in_step(machine, "claude-code", id)
    assert "Q-tool" not in substance(machine.model.last_turn())
