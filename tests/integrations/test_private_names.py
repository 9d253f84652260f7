"""Each name that an adapter uses, and its framework does not document. A failure here says which has gone."""

import importlib

import agents
import pytest
from pydantic import BaseModel
from pydantic_ai import messages as ai

from turnkeep.integrations.langgraph import _private as langgraph
from turnkeep.integrations.openai_agents import _private as openai_agents
from turnkeep.integrations.pydantic_ai._messages import PAUSE


@pytest.mark.parametrize("name", ["DURABILITY", "RESUME_MAP", "RESUMING", "SCRATCHPAD", "SEND"])
def test_langgraph_still_reads_this_key_of_a_config(name):
    constants = importlib.import_module("langgraph._internal._constants")
    assert getattr(constants, f"CONFIG_KEY_{name}") == getattr(langgraph, name)


def test_a_task_of_langgraph_still_has_this_scratchpad():
    fields = importlib.import_module("langgraph._internal._scratchpad").PregelScratchpad.__dataclass_fields__
    assert {"resume", "interrupt_counter", "get_null_resume"} <= fields.keys()


@pytest.mark.parametrize(
    "path",
    [
        "langgraph.checkpoint.serde.types:_DeltaSnapshot",
        "langgraph.checkpoint.serde.jsonplus:EXT_DELTA_SNAPSHOT",
        "langgraph.checkpoint.serde.jsonplus:EXT_PYDANTIC_V2",
        "strands.types._snapshot:Snapshot",
    ],
)
def test_the_framework_still_has(path):
    module, _, name = path.partition(":")
    assert hasattr(importlib.import_module(module), name)


def test_a_handoff_of_the_openai_sdk_still_knows_its_agent_as_agent_ref():
    agent = agents.Agent("second")
    assert openai_agents.target_of(agents.handoff(agent)) is agent


def test_a_tool_of_the_openai_sdk_still_has_an_output_type_adapter():
    class Stock(BaseModel):
        count: int

    @agents.function_tool(allowed_callers=["programmatic"])
    def stock() -> Stock:
        return Stock(count=1)

    assert openai_agents.output_adapter(stock) is not None


def test_pydantic_ai_still_marks_a_paused_round_by_this_metadata():
    assert ai._is_deferred_pause_record(ai.ModelRequest([], metadata=PAUSE))
