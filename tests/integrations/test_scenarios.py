"""The one suite of scenarios, on every adapter. docs/frameworks.md shows its result."""

import asyncio
import importlib
import os
import re
import subprocess

import pytest

from tests.conftest import skip_or_fail
from tests.integrations.drivers import own_framework
from tests.support.children import ROOT
from turnkeep.integrations.kit import Recorder
from turnkeep.testing import SCENARIOS, Stage, Step, check_adapter

ADAPTERS = {
    "openai_agents": "OpenAI Agents SDK",
    "pydantic_ai": "Pydantic AI",
    "langgraph": "LangGraph",
    "google_adk": "Google ADK",
    "strands": "Strands",
    "claude_agent_sdk": "Claude Agent SDK",
}
# On PostgreSQL, those in which the databases differ: leases after a kill, buffered deltas, and decisions.
ON_POSTGRESQL = ("denial", "stop", "kill mid-stream")


@pytest.fixture(scope="module", params=ADAPTERS)
def driver(request, tmp_path_factory):
    """A turn is run here first, so that no child has to import what a framework loads on first use."""
    drive = importlib.import_module(f"tests.integrations.drivers.{request.param}").drive
    if request.param != "claude_agent_sdk":
        script = [Step("One.", {"call": "look"}), Step("Two.")]
        asyncio.run(drive(None, Stage(tmp_path_factory.mktemp("warm"), "warm", "Hello", script)))
        return drive
    if subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode:
        skip_or_fail("the CLI runs only in a network namespace, and this system allows none")
    return drive


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_sqlite(driver, scenario):
    check_adapter(driver, scenario)


@pytest.mark.parametrize(
    "scenario", SCENARIOS if os.environ.get("TURNKEEP_TORTURE") == "full" else ON_POSTGRESQL
)
@pytest.mark.parametrize("driver", [*ADAPTERS][:-1], indirect=True)  # the CLI's network reaches no server
def test_on_postgresql(driver, scenario, new_postgres_target):
    check_adapter(driver, scenario, new_postgres_target())


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_outsiders_adapter_passes_with_public_names_alone(scenario):
    check_adapter(own_framework.drive, scenario)


@pytest.mark.parametrize(
    ("step", "scenario", "complaint"),
    [
        ("hold", "denial", "the status and the next call"),
        ("request_ends", "plain", "usage, beside the framework's count"),
    ],
)
def test_an_adapter_that_leaves_a_step_out_fails(step, scenario, complaint, monkeypatch):
    monkeypatch.setattr(Recorder, step, lambda *_, **__: None)
    with pytest.raises(AssertionError, match=complaint):
        check_adapter(own_framework.drive, scenario)


def test_the_docs_table_is_this_suites_result():
    """No scenario is skipped or expected to fail for any adapter, so each cell must say yes."""
    table = re.search(r"^\| Scenario .*?\n\n", (ROOT / "docs/frameworks.md").read_text(), re.M | re.S)[0]
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    assert head[2:] == list(ADAPTERS.values())
    assert [(row[0], row[2:]) for row in rows] == [(name, ["Yes"] * len(ADAPTERS)) for name in SCENARIOS]
