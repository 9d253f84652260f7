import re
from pathlib import Path

import click
import pytest

from tests.support.children import run_python
from turnkeep import cli

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, label):
    return re.findall(rf"^```{label}\n(.*?)^```$", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNKEEP_DB", str(tmp_path / "default.db"))
    done = run_python("\n".join(blocks(page, "python")), cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_sketches_compile(page):
    for sketch in blocks(page, 'python title="sketch"'):
        compile(sketch, page, "exec", flags=0x2000)  # with await allowed at the top
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_command_line_page_has_every_command_and_flag():
    rows = PAGES["command-line.md"].read_text().partition("## Extras")[0].splitlines()
    for name in cli.COMMANDS:
        [row] = [row for row in rows if re.match(rf"\| `{name}[ `]", row)]
        for option in cli.turnkeep.get_command(click.Context(cli.turnkeep), name).params:
            if isinstance(option, click.Option) and not option.hidden:
                assert any(flag in row for flag in option.opts), (name, option.opts)
