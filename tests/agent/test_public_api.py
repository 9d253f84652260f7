import ast

import turnkeep
from tests.support.children import ROOT

NODES = [
    (f"{path.name}:{node.lineno}", node)
    for path in (ROOT / "src/turnkeep/agent").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute)
]


def imported(node):
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return [] if isinstance(node, ast.Attribute) else [prefix + alias.name for alias in node.names]


def test_the_agent_imports_only_public_names():
    public = {f"turnkeep.{name}" for name in (*turnkeep.__all__, "aio")}
    used = {name for _, node in NODES for name in imported(node) if name.startswith("turnkeep")}
    assert "turnkeep.aio" in used
    assert {name for name in used - public if not name.startswith("turnkeep.agent.")} == set()


def test_the_agent_touches_no_private_attribute_but_its_own():
    private = [
        place
        for place, node in NODES
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node.value) != "self"
    ]
    assert private == []
