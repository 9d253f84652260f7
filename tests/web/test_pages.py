"""What the pages say, read with a plain HTTP client."""

import json
import re

import pytest

import turnkeep
from tests.support.children import ROOT, run_cli, run_python
from tests.support.pages import Page
from tests.support.turns import ask_for_tools, say, turn
from tests.support.viewer import running_viewer
from turnkeep.providers import FORMATS
from turnkeep.storage.overview import Project
from turnkeep.web.projects import with_hints


def row_links(page):
    return [row["href"] for row in page.find("a", "row")]


def test_the_list_pages_through_a_project_and_hides_what_is_archived(viewer, store, tmp_path):
    for number in range(53):
        with store.create(directory=tmp_path) as session:
            session.add_user(f"task {number}")
            session.update(archived=number == 0)
    first = viewer.page("/", project=str(tmp_path))
    second = Page(viewer.follow(first.find("a", "button")[0]["href"]).text)
    assert (len(row_links(first)), len(row_links(second))) == (50, 2)
    assert "task 0" not in second.text
    archived = viewer.page("/", project=str(tmp_path), show="archived")
    assert "task 0" in archived.text and len(row_links(archived)) == 1


def test_projects_of_one_name_are_told_apart():
    directories = ["/a/one/src/app", "/a/two/src/app", "C:\\work\\app", "/a/site", "/"]
    listed = with_hints([Project(directory, 1) for directory in directories])
    assert [entry.hint for entry in listed] == ["one", "two", "work", "", ""]


def test_a_hit_on_an_earlier_branch_opens_that_branch(viewer, session):
    turn(session, "start")
    session.rewind(turn(session, "a numbat", "gone").id)
    turn(session, "instead")
    hits = viewer.page("/search", q="numbat")
    assert "Earlier branch" in hits.text
    page = Page(viewer.follow(row_links(hits)[0]).text)
    assert page.find("article", "chosen") and "a numbat" in page.text and "instead" not in page.text


def test_a_long_summary_opens_whole_at_its_compaction(viewer, session):
    turn(session, "start")
    session.compact("words " * 3000 + "the end")
    [link] = viewer.page("/session", id=session.id).find("a", "rest")
    page = Page(viewer.follow(link["href"]).text)
    [chosen] = page.find("article", "chosen")
    assert "compaction" in chosen["class"] and "the end" in page.text


def test_search_filters_by_role_and_project(viewer, session, tmp_path):
    turn(session, "a dunnart?", "yes, a dunnart")

    def count(**filters):
        return len(row_links(viewer.page("/search", q="dunnart", **filters)))

    assert [count(), count(role="user"), count(days=7), count(tool="bash")] == [2, 1, 2, 0]
    assert [count(project=str(tmp_path)), count(project="/elsewhere")] == [2, 0]


def test_a_long_output_is_cut_with_a_link_to_all_of_it(viewer, session):
    session.add_user("go")
    session.finish_tool(ask_for_tools(session, "cat")[0], "line\n" * 10_000 + "the end")
    page = viewer.page("/session", id=session.id)
    assert "the end" not in page.text and "Show all 50,007 characters" in page.text
    assert "the end" in viewer.follow(page.find("a", "rest")[0]["href"]).text


def test_an_edit_of_one_huge_line_is_cut_too(viewer, session):
    session.add_user("go")
    ask_for_tools(session, "write", path="bundle.js", content="x" * 500_000)
    assert len(viewer.get("/session", id=session.id).text) < 50_000


def test_the_picture_links_every_branch_fork_and_subagent_from_any_of_them(viewer, store, session):
    turn(session, "trunk")
    session.rewind(turn(session, "abandoned").id)
    with session.fork() as fork, fork.fork() as grandchild, store.create(parent=fork.id) as subagent:
        turn(fork, "forked")
        turn(subagent, "delegated")
    for id in (session.id, grandchild.id, subagent.id):
        page = viewer.page("/session/branches", id=id)
        kinds = [row["class"] for row in page.find("li") if row["class"] != "tip"]
        assert kinds == ["session", "branch", "fork", "fork", "subagent"]
    opened = " ".join(viewer.follow(link).raise_for_status().text for link in row_links(page))
    assert all(f"answer to {prompt}" in opened for prompt in ("trunk", "abandoned", "forked", "delegated"))


@pytest.mark.parametrize("format", FORMATS)
def test_the_request_is_shown_with_each_repair_at_its_message(viewer, session, format):
    turn(session, "first")
    session.add_user("second")
    done, started = ask_for_tools(session, "look", "deploy")
    session.finish_tool(done, "seen")
    session.hold_tool(started)
    say(session, "moving on")
    session.add_user("third")
    history = session.history(format)

    html = viewer.get("/session/request", id=session.id, format=format).text
    items = re.findall(r'<section class="item[^"]*" id="item.*?</section>', html, re.DOTALL)
    assert len(items) == len(history.messages)
    assert html.count('class="repair"') == len(history.repairs) > 0
    [marked] = [item for item in items if "unanswered_call" in item]
    assert "look" in marked or "deploy" in marked.partition("<pre>")[2]
    assert any('class="added"' in item and "never started" in item for item in items)
    download = viewer.get("/session/request.json", id=session.id, format=format)
    assert json.loads(download.content) == history.request


def test_the_sample_store_shows_what_the_screenshot_does(tmp_path):
    run_python((ROOT / "examples/sample_store.py").read_text(), tmp_path / "sample.db", check=True)
    with running_viewer(tmp_path / "sample.db") as viewer:
        text = viewer.page("/session", id="double-charge").text
    assert all(mark in text for mark in ("Outcome unknown", "Context compacted", "Interrupted", "+1 −1"))


def test_real_sessions_of_each_tool_open_on_every_tab(corpus, tmp_path):
    run_cli("--db", tmp_path / "corpus.db", "import", corpus)
    with turnkeep.open(tmp_path / "corpus.db") as store:
        sessions = store.sessions(limit=0, subagents=True)
    assert len(sessions) > 100
    with running_viewer(tmp_path / "corpus.db") as viewer:
        for info in sessions[::12]:
            for path in ("/session", "/session/branches", "/session/request", "/session/usage"):
                assert viewer.get(path, id=info.id).status_code == 200, (path, info.id)
