"""What the pages say, read with a plain HTTP client."""

import html
import json
import re

import pytest

import turnkeep
from tests.support.children import ROOT, run_python
from tests.support.pages import Page, png
from tests.support.turns import ask_for_tools, say, turn
from tests.support.viewer import running_viewer
from turnkeep import File, Message, Text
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

    page = viewer.get("/session/request", id=session.id, format=format).text
    items = re.findall(r'<section class="item[^"]*" id="item.*?</section>', page, re.DOTALL)
    assert len(items) == len(history.messages)
    assert page.count('class="repair"') == len(history.repairs) > 0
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


def test_real_sessions_of_each_tool_open_on_every_tab(corpus_store):
    with turnkeep.open(corpus_store, read_only=True) as store:
        sessions = store.sessions(limit=0, subagents=True)
    assert len(sessions) > 100
    with running_viewer(corpus_store) as viewer:
        for info in sessions[::12]:
            for path in ("/session", "/session/branches", "/session/request", "/session/usage"):
                assert viewer.get(path, id=info.id).status_code == 200, (path, info.id)
        [failed] = (info.id for info in sessions if info.id.startswith("ffae836b"))
        exported = viewer.get("/session/export", id=failed).text
    assert any(error.startswith("400") for error in re.findall('class="error"><pre><code>(.*)', exported))


def test_every_link_on_a_sessions_pages_answers(viewer, store, tmp_path):
    with (
        store.create(directory=tmp_path) as parent,
        store.create(parent=parent.id, directory=tmp_path) as session,
    ):
        session.add_user(["first", File("image/png", png()), File("application/pdf", b"%PDF")])
        session.finish_tool(ask_for_tools(session, "look")[0], ["seen", File("image/png", png())])
        session.regenerate(say(session, "one way").id)
        say(session, "another way")
        dropped = turn(session, "dropped")
        session.compact("a summary on a branch")
        session.rewind(dropped.id)
        session.clear_context()
        turn(session, "second")
        session.compact("a summary")
        session.append([Message("system", [Text("a notice")])])
        session.add_user("third")
        ask_for_tools(session, "skipped")
        session.add_user("fourth")
        with session.fork() as original, original.fork() as orphan:
            turn(orphan, "forked")
        store.delete(original.id, permanently=True)
        with session.reply() as reply:
            reply.write("under way")
            queue = [viewer.url("/session", id=id) for id in (session.id, orphan.id)]
            seen = set(queue)
            while queue:
                link, _, anchor = queue.pop().partition("#")
                response = viewer.follow(link)
                assert response.status_code == 200, link
                if "text/html" not in response.headers["content-type"]:
                    continue
                tags = Page(response.text).find()
                assert not anchor or anchor in (tag.get("id") for tag in tags), (link, anchor)
                links = {tag.get("href") or tag.get("src") or "" for tag in tags} - seen
                seen |= links
                queue += [link for link in links if link.startswith("/session")]
    assert len(seen) > 60


def test_every_message_has_a_link_and_a_time(viewer, session):
    session.add_user("go")
    session.finish_tool(ask_for_tools(session, "look")[0], "seen")
    say(session, "done")
    session.compact("summary")
    session.append([Message("system", [Text("a < b and c > d")])])
    page = viewer.page("/session", id=session.id)
    assert (
        len(page.find("a", "permalink"))
        == len(page.find("a", "raw"))
        == len(session.transcript(markers=True))
        == 6
    )
    assert page.text.count("a < b and c > d") == 2


def test_the_alternatives_of_a_reply_link_to_each_other_and_each_exports_as_itself(viewer, session):
    session.add_user("go")
    session.regenerate(say(session, "one way").id)
    say(session, "another way")
    page = viewer.page("/session", id=session.id)
    assert "2 of 2" in page.text and f"resume --in claude-code -- {session.id}" in page.text
    [link] = (tag["href"] for tag in page.find("a") if tag.get("aria-label") == "Previous alternative")
    earlier = Page(viewer.follow(link).text)
    assert "1 of 2" in earlier.text
    exported = viewer.follow(earlier.find("a", "export")[0]["href"]).text
    assert "one way" in exported and "another way" not in exported


def test_forks_keep_their_point_and_their_rows_through_a_rewind_and_an_archiving(viewer, session):
    def rows(id):
        return re.findall(
            r'<li class="fork">.*?</li>', viewer.get("/session/branches", id=id).text, re.DOTALL
        )

    turn(session, "first")
    second = turn(session, "second")
    with session.fork() as one, session.fork() as other, one.fork() as grandchild:
        before = [Page(row).text for row in rows(session.id)]
        assert len(set(before)) == 3 and "answer to second" in before[0]
        other.rewind(second.id)
        one.update(archived=True)
    for id in (session.id, one.id, grandchild.id):
        assert ["answer to second" in row for row in rows(id)] == [True] * 3


def test_a_session_is_found_by_its_title_and_one_with_no_folder_from_the_sidebar(viewer, store, tmp_path):
    chat = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "answer to hello"}]
    (path := tmp_path / "chat.json").write_text(json.dumps(chat))
    turnkeep.import_sessions(store, path)
    [info] = (one for one in store.sessions(limit=0) if not one.directory)
    store.control(info.id).update(title="About the antechinus")
    [hit] = row_links(viewer.page("/search", q="antechinus"))
    assert "answer to hello" in viewer.follow(hit).text
    [entry] = re.findall(r'href="([^"]*)"[^>]*>\s*<span>\(no folder', viewer.get("/").text)
    assert "About the antechinus" in viewer.follow(html.unescape(entry)).text


def test_a_store_that_was_made_anew_shows_its_own_sessions(tmp_path):
    def fill(prompt):
        with turnkeep.open(tmp_path / "a.db") as store:
            turn(store.create(), prompt)

    fill("the old")
    with running_viewer(tmp_path / "a.db") as viewer:
        assert "the old" in viewer.page("/").text
        for file in tmp_path.iterdir():
            file.unlink()
        fill("the new")
        text = viewer.page("/").text
    assert "the new" in text and "the old" not in text
