"""The one suite of scenarios, on every adapter. docs/frameworks.md shows its result."""

import asyncio
import importlib
import os
import subprocess

import pytest

from tests.conftest import skip_or_fail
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
def test_on_postgresql(driver, scenario, new_postgres_target):
    if not hasattr(driver, "prepare"):  # the CLI's network has no way to the server
        check_adapter(driver, scenario, new_postgres_target())
