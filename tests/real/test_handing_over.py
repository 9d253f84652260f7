"""A session of any agent goes on in any other, with its whole history, and stays one session."""

import base64
import json
import shlex

import pytest

import turnkeep
from tests.real.model import substance
from tests.support.transcripts import PNG
from turnkeep.interchange.registry import AGENTS


def hand_over(machine, id, tool):
    """Returns the id that the tool knows it by."""
    return shlex.split(machine.turnkeep("resume", id, "--in", tool, "--no-start").splitlines()[-1])[-1]


@pytest.mark.parametrize("target", AGENTS)
@pytest.mark.parametrize("source", AGENTS)
def test_from_one_to_another(machine, source, target):
    machine.ask(source, "Q-tool1")
    [id] = machine.imported()
    machine.kill_in_a_tool(source, id)
    machine.imported()
    history = ["Q-tool1", "C-tool1", "R-tool1", "A-tool1", "Q-hang", "C-hang"]

    paid = machine.model.recorded(source)
    machine.model.log.clear()

    machine.ask(target, "Q-tool2", hand_over(machine, id, target))
    history += ["Q-tool2", "C-tool2", "R-tool2"]
    assert substance(machine.model.last_turn()) == history
    assert (machine.imported(), machine.warnings) == ([id], "")
    with turnkeep.open(machine.db) as store:
        reader = store.read(id)
        assert substance(reader.history("anthropic").request) == [*history, "A-tool2"]
        assert (len(reader.branches()), reader.info().source) == (1, source)
        paid += machine.model.recorded(target)
        assert store.usage.total().input_tokens == sum(reply.input_tokens for reply in paid)


@pytest.mark.parametrize("target", AGENTS)
def test_from_turnkeep_with_a_summary_images_and_a_failure(machine, target):
    image = turnkeep.File("image/png", base64.b64decode(PNG))
    calls = [turnkeep.ToolCall(f"odd:{n}", "look", json.dumps({"at": f"C-look{n}"})) for n in (1, 2)]
    with turnkeep.open(machine.db) as store, store.create("own", directory=machine.project) as session:
        session.add_user("Q-old")
        session.append([turnkeep.Message("assistant", [turnkeep.Text("A-old")])])
        session.add_user(["/srv/app fails. Q-kept", image])
        session.append([turnkeep.Message("assistant", [turnkeep.Reasoning("Hm.", "c2ln"), *calls])])
        first, second = session.open_calls
        session.finish_tool(first, [turnkeep.Text("R-look1"), image])
        session.finish_tool(second, "R-look2", is_error=True)
        session.append([turnkeep.Message("assistant", [turnkeep.Text("A-kept")])])
        session.compact("S-own", keep_turns=1)
    machine.ask(target, "Q-next", hand_over(machine, "own", target))
    words = substance(request := machine.model.last_turn())
    assert words == ["S-own", "Q-kept", "C-look1", "C-look2", "R-look1", "R-look2", "A-kept", "Q-next"]
    assert json.dumps(request).count("iVBORw0KGgo") == 2
    assert machine.imported() == ["own"]
    with turnkeep.open(machine.db) as store:
        assert substance(store.read("own").history("anthropic").request) == [*words, "A-next"]
