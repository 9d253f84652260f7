"""Pages that keep up with another process, on both databases."""

import pytest
from playwright.sync_api import expect

import turnkeep
from tests.support.children import running_python
from tests.support.pages import png
from tests.support.turns import ask_for_tools, say, turn
from tests.support.viewer import add_numbered, open_tab, running_viewer
from tests.support.waiting import wait_until
from turnkeep import File


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database(request):
    return request.param


def test_a_session_updates_as_another_process_writes_it(tab, viewer, session):
    session.add_user("Tell me")
    tab.goto(viewer.url("/session", id=session.id))
    tab.evaluate("window.notReloaded = true")
    expect(tab.locator(".live")).to_be_visible()
    with session.reply() as reply:
        reply.write("Once upon")
        expect(tab.locator(".assistant .body")).to_have_text("Once upon Writing…")
        reply.write(" a time")
        expect(tab.locator(".assistant .body")).to_have_text("Once upon a time Writing…")

    session.add_user("Go on")
    first, second = ask_for_tools(session, "build", "deploy")
    session.start_tool(first)
    tab.locator(".call.running summary").click()
    session.finish_tool(first, "it built")
    session.start_tool(second)
    expect(tab.get_by_text("it built")).to_be_visible()  # what the reader unfolded stays so
    session.close()
    expect(tab.locator(".call").last).to_contain_text("Outcome unknown")
    expect(tab.locator(".live")).to_be_hidden()
    expect(tab.locator(".prose")).to_have_text(["Tell me", "Once upon a time", "Go on"])
    assert tab.evaluate("window.notReloaded")


def test_a_reply_turns_from_writing_to_interrupted_when_its_writer_is_killed(tab, viewer, shared_target):
    agent = """
        import sys, turnkeep
        session = turnkeep.open(sys.argv[1]).create("killed")
        session.add_user("go")
        with session.reply() as reply:
            reply.write("Last words")
            print("streaming")
            input()
    """
    with running_python(agent, shared_target) as child:
        child.stdout.readline()
        tab.goto(viewer.url("/session", id="killed"))
        expect(tab.locator(".assistant .body")).to_have_text("Last words Writing…")
    expect(tab.locator(".assistant .body")).to_contain_text("Last words Interrupted.")


def test_a_live_page_keeps_up_with_a_burst_and_follows_a_rewind(tab, viewer, session):
    turn(session, "stays")
    dropped = turn(session, "goes")
    tab.goto(viewer.url("/session", id=session.id))
    add_numbered(session, 100)
    expect(tab.locator(".prose")).to_have_count(104)
    session.rewind(dropped.id)
    expect(tab.locator(".prose")).to_have_text(["stays", "answer to stays"])

    open_tab(tab, "Branches")
    tab.locator(".family .branch a").click()
    expect(tab.locator(".banner")).to_contain_text("earlier branch")
    expect(tab.locator(".prose").first).to_have_text("goes")


def test_redacted_text_leaves_a_page_that_is_open(tab, viewer, store, session):
    turn(session, "the password is wombat-4711", "noted")
    turn(session, "thanks")
    tab.goto(viewer.url("/session", id=session.id))
    expect(tab.locator(".user").first).to_contain_text("wombat-4711")
    store.redact("wombat-4711")
    expect(tab.locator("body")).not_to_contain_text("wombat-4711")
    expect(tab.locator(".user").first).to_contain_text("the password is")


STEPPING_AGENT = """
    import sys, turnkeep
    from tests.support.turns import ask_for_tools, say

    def step():
        print("step")
        input()

    session = turnkeep.open(sys.argv[1]).resume(sys.argv[2])
    session.add_user("go"), step()
    with session.reply() as reply:
        reply.write("Let me"), step()
        reply.write(" see"), step()
    step()
    session.add_user("do it")
    late, held = ask_for_tools(session, "late", "held")
    step()
    session.start_tool(late), step()
    session.hold_tool(held), step()
    session.add_user("meanwhile"), step()
    session.finish_tool(late, "at last"), step()
    session.start_tool(ask_for_tools(session, "killed")[0]), step()
"""


def test_a_live_page_equals_a_reloaded_one_after_each_step_of_a_turn_with_a_kill(
    tab, viewer, store, shared_target
):
    fresh, states = tab.context.new_page(), []

    def shown(page):
        return page.evaluate("[...document.querySelectorAll('.status, .message')].map((e) => e.textContent)")

    def compare():
        def agree():
            fresh.goto(tab.url)
            return (now := shown(fresh)) not in states[-1:] and [t.split() for t in now] == [
                t.split() for t in shown(tab)
            ]

        wait_until(agree)
        states.append(shown(fresh))

    with store.create() as session:
        turn(session, "before")
    tab.goto(viewer.url("/session", id=session.id))
    tab.evaluate("window.notReloaded = true")
    with running_python(STEPPING_AGENT, shared_target, session.id) as agent:
        for step in range(10):
            if step:
                print(file=agent.stdin, flush=True)
            assert agent.stdout.readline() == "step\n"
            compare()
    compare()
    expect(tab.locator(".call").last).to_contain_text("Outcome unknown")
    with store.resume(session.id) as session:
        say(session, "I am back")
        compare()
    expect(tab.locator(".assistant").last).to_contain_text("I am back")
    assert tab.evaluate("window.notReloaded")


def test_a_streaming_reply_that_was_opened_whole_stays_so(tab, viewer, session):
    session.add_user("go")
    with session.reply() as reply:
        reply.write("word " * 3000)
        tab.goto(viewer.url("/session", id=session.id))
        tab.get_by_text("Show all").click()
        expect(tab.locator(".chosen")).to_be_visible()
        reply.write("the end")
        expect(tab.locator(".assistant")).to_contain_text("the end")
    expect(tab.get_by_text("Writing…")).to_have_count(0)
    expect(tab.locator(".assistant")).to_contain_text("the end")


def test_the_page_stays_at_the_end_through_an_image_and_keeps_a_place_further_up(tab, viewer, session):
    add_numbered(session, 30)
    tab.goto(viewer.url("/session", id=session.id))
    session.add_user([File("image/png", png(300, 900)), "under the image"])
    tab.wait_for_function("() => document.querySelector('.transcript img')?.naturalHeight")
    expect(tab.get_by_text("under the image")).to_be_in_viewport()
    tab.get_by_text("number 3", exact=True).scroll_into_view_if_needed()
    tab.wait_for_url("**place=*")
    add_numbered(session, 2)
    expect(tab.locator(".message")).to_have_count(33)
    expect(tab.get_by_text("number 3", exact=True)).to_be_in_viewport()


def test_pages_say_when_the_viewer_has_stopped(tab, session, shared_target):
    turn(session, "hello")
    listing = tab.context.new_page()
    with running_viewer(shared_target) as viewer:
        listing.goto(viewer.address)
        tab.goto(viewer.url("/session", id=session.id))
        expect(tab.locator(".live")).to_be_visible()
    for page in (tab, listing):
        expect(page.get_by_text("Not updating")).to_be_visible()
    expect(tab.locator(".live")).to_be_hidden()


def test_an_empty_store_says_how_to_import_and_fills_by_itself(tab, tmp_path):
    with running_viewer(tmp_path / "new.db") as viewer:
        tab.goto(viewer.address)
        expect(tab.locator("pre").first).to_have_text(f"turnkeep --db {tmp_path}/new.db import")
        assert list(tmp_path.iterdir()) == []
        with turnkeep.open(tmp_path / "new.db") as store:
            turn(store.create(), "First words")
            expect(tab.locator(".row .title")).to_have_text(["First words"])
            turn(store.create(), "More words")
            expect(tab.locator(".row .title")).to_have_text(["More words", "First words"])
        tab.locator(".row").first.click()
        expect(tab.locator(".user")).to_be_visible()
    expect(tab.get_by_text("Not updating")).to_be_visible()
