"""Stored text stays text in real shells, and in a Markdown renderer that allows everything."""

import os
import pty
import random
import re
import select
import shutil
import sys
import time

import pytest
from markdown_it import MarkdownIt

import turnkeep
from tests.support.children import child_environment
from tests.torture.scale import SEED, scaled

IDS = [
    "a;touch ran",
    "b$(touch ran)`touch ran`|x&y>ran",
    "c'\";touch ran;\\ *!#~{1,2}",
    "d,e:f 迁移",
]
SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(turnkeep completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload compinit; compinit -u -D; eval "$(turnkeep completion zsh)"'),
    "fish": (["--no-config", "-i"], "turnkeep completion fish | source"),
}


def type_into(shell, folder, lines):
    """Types each line once the one before it has run."""
    program = folder / "turnkeep"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m turnkeep "$@"\n')
    program.chmod(0o700)
    environment = child_environment(
        PATH=f"{folder}{os.pathsep}{os.environ['PATH']}",
        TURNKEEP_DB=str(folder / "s.db"),
        HOME=str(folder),
        TERM="dumb",
        LC_ALL="C.UTF-8",
    )
    pid, terminal = pty.fork()
    if not pid:
        os.chdir(folder)
        os.execvpe(shell, [shell, *SHELLS[shell][0]], environment)
    shown = b""
    try:
        for number, line in enumerate([SHELLS[shell][1], *lines]):
            os.write(terminal, f"{line} ; touch done{number}\n".encode())
            deadline = time.monotonic() + 60
            while not (folder / f"done{number}").exists():
                assert time.monotonic() < deadline, shown.decode(errors="replace")
                if select.select([terminal], [], [], 0.02)[0]:
                    shown += os.read(terminal, 65536)
    finally:
        os.kill(pid, 9)
        os.waitpid(pid, 0)
        os.close(terminal)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_and_enter_name_the_session_and_run_nothing(shell, tmp_path):
    if not shutil.which(shell) and not os.environ.get("TURNKEEP_TEST_REQUIRE_ALL"):
        pytest.skip(f"{shell} is not installed")
    with turnkeep.open(tmp_path / "s.db") as store:
        for id in IDS:
            with store.create(id) as session:
                session.add_user("$(touch ran), a title: `touch ran`")
        type_into(shell, tmp_path, ["turnkeep pin " + "".join(f"{id[0]}\t" for id in IDS)])
        assert not (tmp_path / "ran").exists()
        assert sorted(info.id for info in store.sessions() if info.pinned) == IDS


PIECES = [
    *("<img src=x onerror=f()>", "<script>", "<!--", "<div\n", "<javascript:f()>", "[a](javascript:f())"),
    *(
        "[a](java&#115;cript:f())",
        "![a](http://x/y)",
        "[r]: javascript:f()",
        "[r]",
        "![r]",
        "[a]( <data:x> )",
    ),
    *(
        "`",
        "``",
        "```",
        "~~~",
        "\\",
        "\n",
        "\n\n",
        "\r",
        "    ",
        "\t",
        "- ",
        "> ",
        "1. ",
        "|",
        "\n-|-\n",
        "a ",
    ),
]


def rendered(markdown, tables):
    parser = MarkdownIt("commonmark").enable(["table"] if tables else [])
    parser.validateLink = lambda url: True
    return parser.render(markdown)


def test_no_stored_text_acts_in_the_markdown_export():
    chance = random.Random(SEED)

    def text():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 9)))

    with turnkeep.open(":memory:") as store:
        for _ in range(scaled(150, 5000)):
            with store.create() as session:
                session.add_user([text(), text()])
                call = turnkeep.ToolCall("c", text(), "{}")
                parts = [turnkeep.Text(text()), turnkeep.Reasoning(text()), turnkeep.Text(text()), call]
                session.append([turnkeep.Message("assistant", parts)])
                session.finish_tool(session.open_calls[0], text())
                session.add_user("the end")
            markdown = turnkeep.export_session(store, session.id, "markdown")
            for tables in (False, True):
                page = rendered(markdown, tables)
                assert not re.search(r'<(img|script|div|!--)|href="(javascript|data)', page), markdown
                assert page.endswith("<h2>User</h2>\n<p>the end</p>\n"), markdown


def test_the_markdown_export_keeps_formatting_and_shows_tags_as_text():
    text = "**Use** `<b>` or <i>, see [this](https://example.com/a) and x[1]: y\n\n```html\n<p>&</p>\n```"
    with turnkeep.open(":memory:") as store, store.create(title="<b> *a* [b](c)") as session:
        session.add_user(text)
        page = rendered(turnkeep.export_session(store, session.id, "markdown"), True)
    assert "<h1>&lt;b&gt; *a* [b](c)</h1>" in page
    assert page.endswith(MarkdownIt("commonmark", {"html": False}).render(text))
