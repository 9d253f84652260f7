import ast
import importlib
import runpy
import sys
from importlib import metadata
from pathlib import Path

import pytest

import turnkeep
from tests.support.children import ROOT
from turnkeep import aio

ADAPTERS = {
    "openai_agents": "TurnkeepSession",
    "pydantic_ai": "TurnkeepConversationStore",
    "langgraph": "TurnkeepSaver",
    "claude_agent_sdk": "TurnkeepSessionStore",
    "google_adk": "TurnkeepSessionService",
    "strands": "TurnkeepSessionManager",
}


def test_adapters_use_only_the_public_api():
    public = {"turnkeep": {*turnkeep.__all__, "aio"}, "turnkeep.aio": set(aio.__all__)}
    offences, files = [], list((Path(turnkeep.__file__).parent / "integrations").rglob("*.py"))
    for path in files:
        for node in ast.walk(ast.parse(path.read_text())):
            used = []
            if isinstance(node, ast.ImportFrom):
                used = [(node.module or "turnkeep.", alias.name) for alias in node.names]
            elif isinstance(node, ast.Import):
                used = [(alias.name, "") for alias in node.names if alias.name != "turnkeep"]
            elif isinstance(node, ast.Attribute):
                owner = ast.unparse(node.value)
                used = [("turnkeep.aio" if owner == "aio" else owner, node.attr)]
                if node.attr.startswith("_") and not node.attr.startswith("__") and owner != "self":
                    offences.append(f"{path.name}: {owner}.{node.attr}")
            for module, name in used:
                if path.name == "_lines.py" and module.startswith("turnkeep.interchange."):
                    continue  # it reads the CLI's lines with the importer's code
                is_core = module.startswith("turnkeep") and not module.startswith("turnkeep.integrations")
                if is_core and name not in public.get(module, ()):
                    offences.append(f"{path.name}: {module}.{name}")
    assert files and offences == []


def not_installed(name):
    raise metadata.PackageNotFoundError(name)


@pytest.mark.parametrize("name", ADAPTERS)
@pytest.mark.parametrize(
    ("version", "code"),
    [
        (not_installed, "missing_extra"),
        (lambda _: "0.0.1", "unsupported_version"),
        (lambda _: "99.0.0rc1", "unsupported_version"),
    ],
)
def test_a_missing_or_unsupported_framework_gives_the_install_command(name, version, code, monkeypatch):
    monkeypatch.delitem(sys.modules, f"turnkeep.integrations.{name}", raising=False)
    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(turnkeep.MissingExtra, match=rf"'turnkeep\[{name.replace('_', '-')}\]'") as caught:
        importlib.import_module(f"turnkeep.integrations.{name}")
    assert caught.value.code == code


@pytest.mark.parametrize("name", ADAPTERS)
def test_something_that_is_no_store_is_refused(name):
    adapter = getattr(importlib.import_module(f"turnkeep.integrations.{name}"), ADAPTERS[name])
    with pytest.raises(turnkeep.InvalidInput, match="give a store"):
        adapter("id", "agent.db") if name in ("openai_agents", "strands") else adapter("agent.db")


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_example_runs_offline_and_leaves_a_listed_session(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"with_{name}.py"), run_name="__main__")
    assert "It is sunny in Oslo." in capsys.readouterr().out
    with turnkeep.open(tmp_path / "agent.db") as store:
        assert [info.title for info in store.sessions()] == ["What is the weather in Oslo?"]
