import ast
from pathlib import Path

import pytest

import turnkeep
from tests.compatibility.surface import breaks, current, recorded


def test_nothing_public_has_gone_or_changed():
    assert breaks(recorded(), current()) == []


def test_every_addition_is_recorded():
    assert current() == recorded(), "run `python -m tests.compatibility.surface`"


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        (["id", "wait=0", "more=1", "*", "force=False", "other=None"], False),
        (["name", "wait=0", "*", "force=False"], True),
        (["id", "wait=1", "*", "force=False"], True),
        (["id", "*", "wait=0", "force=False"], True),
        (["id", "wait=0"], True),
        (["id", "wait=0", "*", "force=False", "required"], True),
    ],
)
def test_only_optional_additions_pass(new, is_break):
    assert bool(breaks({"f": ["id", "wait=0", "*", "force=False"]}, {"f": new})) == is_break


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(Path(turnkeep.__file__).read_text())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    seen = sorted(name.asname for node in imports for name in node.names if name.asname)
    assert seen == sorted([*turnkeep.__all__, "aio"])
