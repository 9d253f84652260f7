"""What the import-linter contracts cannot say."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import turnkeep

FRONT_ENDS = ["cli", "web", "interchange/exporters", "interchange/html"]
NOT_OURS = {"_asdict", "_replace", "_fields", "_exit"}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    graph = grimp.build_graph("turnkeep", cache_dir=None)
    # The package's own `__init__` names every public module for type checkers, and loads none.
    modules = [name for name in graph.modules if name != "turnkeep"]
    imports = {name: graph.find_modules_directly_imported_by(name) for name in modules}
    assert set(TopologicalSorter(imports).static_order()) >= set(modules)


@pytest.mark.parametrize("folder", FRONT_ENDS)
def test_a_front_end_reaches_no_private_name(folder):
    reached = [
        f"{path.name}:{node.lineno} {node.attr}"
        for path in (Path(turnkeep.__file__).parent / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in NOT_OURS
        and ast.unparse(node.value) not in ("self", "cls")
    ]
    assert reached == []


def test_no_folder_has_more_than_25_modules_side_by_side():
    modules = Counter(path.parent for path in Path(turnkeep.__file__).parent.rglob("*.py"))
    assert {str(folder): count for folder, count in modules.items() if count > 25} == {}
