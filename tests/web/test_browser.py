"""The viewer in Chromium. This process writes the store; the viewer is another."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

import turnkeep
from tests.support.children import running_python
from tests.support.pages import HOSTILE_SVG, hostile_text, png
from tests.support.turns import ask_for_tools, say, turn
from tests.support.viewer import running_viewer
from turnkeep import File, Message, Reasoning, Text
from turnkeep.interchange.html import export_html

expect.set_options(timeout=20_000)

TABS = ("Branches", "What the model sees", "Usage", "Transcript")


def add_numbered(session, count):
    session.append([Message(("user", "assistant")[n % 2], [Text(f"number {n}")]) for n in range(count)])


def open_tab(tab, name):
    tab.locator(".tabs").get_by_role("link", name=name).click()
    expect(tab.locator(".tabs [aria-current]")).to_have_text(name)


def test_the_list_filters_by_project_and_opens_a_session(tab, viewer, store, tmp_path):
    for project, prompt in (("bakery", "Knead the dough"), ("bakery", "Heat the oven"), ("forge", "Hammer")):
        with store.create(directory=tmp_path / project) as session:
            turn(session, prompt)
            session.update(pinned=prompt == "Knead the dough")
    tab.goto(viewer.address)
    expect(tab.locator(".row .title").first).to_have_text("Hammer")
    tab.get_by_role("navigation", name="Projects").get_by_text("bakery").click()
    expect(tab.locator(".row .title")).to_have_text(["Heat the oven", "Knead the dough"])
    tab.get_by_label("Show").select_option("Pinned")
    tab.get_by_role("button", name="Apply").click()
    expect(tab.locator(".row .title")).to_have_text(["Knead the dough"])
    tab.locator(".row").click()
    expect(tab.locator(".assistant")).to_contain_text("answer to Knead the dough")


def test_a_search_hit_opens_unfolded_at_its_message_far_back(tab, viewer, session):
    add_numbered(session, 200)
    session.add_user("look")
    session.finish_tool(ask_for_tools(session, "read")[0], "the quokka was here")
    add_numbered(session, 200)
    tab.goto(viewer.address)
    tab.keyboard.press("/")
    tab.keyboard.type("quokka\n")
    expect(tab.locator(".row mark")).to_have_text("quokka")
    tab.locator(".row").click()
    expect(tab.locator(".chosen").get_by_text("the quokka was here")).to_be_in_viewport()


def test_a_transcript_shows_markdown_images_diffs_and_folded_calls(tab, viewer, session):
    session.add_user(["See this", File("image/png", png(40, 30))])
    session.finish_tool(ask_for_tools(session, "bash", command="make")[0], "all built")
    session.finish_tool(
        ask_for_tools(session, "edit", path="a.py", old_str="x = 1", new_str="x = 2")[0], "ok"
    )
    session.append(
        [Message("assistant", [Reasoning("Think first"), Text("**Done**\n```py\nimport os\n```")])]
    )
    tab.goto(viewer.url("/session", id=session.id))

    assert tab.locator(".transcript img").evaluate("image => image.naturalWidth") == 40
    expect(tab.locator(".diff ins")).to_have_text("x = 2")
    expect(tab.locator("strong")).to_have_text("Done")
    colours = [tab.locator(part).evaluate("e => getComputedStyle(e).color") for part in (".hl-kn", "strong")]
    assert colours[0] != colours[1]
    expect(tab.get_by_text("all built")).to_be_hidden()
    tab.locator(".call summary").first.press("Enter")
    expect(tab.get_by_text("all built")).to_be_visible()


def test_a_long_session_opens_at_its_end_and_loads_page_by_page(tab, viewer, session):
    add_numbered(session, 200)
    tab.goto(viewer.url("/session", id=session.id))
    texts = tab.locator(".prose")
    expect(texts.last).to_be_in_viewport()
    expect(texts).to_have_count(80)
    tab.get_by_text("Earlier messages").click()
    expect(texts).to_have_count(160)
    expect(texts.nth(80)).to_be_in_viewport()
    tab.get_by_text("Earlier messages").click()
    expect(texts).to_have_text([f"number {n}" for n in range(200)])
    expect(tab.get_by_text("Earlier messages")).to_have_count(0)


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


def test_an_empty_store_says_how_to_import_and_fills_by_itself(tab, tmp_path):
    with running_viewer(tmp_path / "new.db") as viewer:
        tab.goto(viewer.address)
        expect(tab.locator("pre").first).to_have_text("turnkeep import")
        assert list(tmp_path.iterdir()) == []
        with turnkeep.open(tmp_path / "new.db") as store:
            turn(store.create(), "First words")
            expect(tab.locator(".row .title")).to_have_text(["First words"])
            turn(store.create(), "More words")
            expect(tab.locator(".row .title")).to_have_text(["More words", "First words"])
        tab.locator(".row").first.click()
        expect(tab.locator(".user")).to_be_visible()
    expect(tab.get_by_text("Not updating")).to_be_visible()


@pytest.fixture
def bystander():
    """A loopback server that no page should ever ask for anything."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.origin = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("policy", ["enforced", "ignored"])
def test_hostile_text_stays_text_on_every_page(browser, viewer, store, bystander, tmp_path, policy):
    text = hostile_text(bystander.origin)
    short = f'"><img src={bystander.origin}/short onerror=window.hacked=1>'
    with store.create(f"../{policy}{short}", title=text[:200], directory=tmp_path / short) as session:
        session.add_user([text, File("image/svg+xml", HOSTILE_SVG, name=short)])
        session.finish_tool(ask_for_tools(session, short, path=short, old_str="", new_str=text)[0], text)
        session.rewind(turn(session, text).id)
        say(session, text)
        (tmp_path / "export.html").write_text(export_html(session), "utf-8")

        # The escaping must hold by itself, with the content security policy as a second line.
        with browser.new_context(bypass_csp=policy == "ignored") as context:
            tab = context.new_page()

            def check():
                assert tab.evaluate("window.hacked") is None
                assert tab.locator("body :is(script, iframe, link, meta, [onerror], [onclick])").count() == 0
                assert tab.locator("a[href^='javascript:' i], main img").count() == 0

            for url in (viewer.address, viewer.url("/search", q="hacked"), viewer.url("/search", q=short)):
                tab.goto(url)
                check()
            tab.goto(viewer.url("/session", id=session.id))
            for name in TABS:
                open_tab(tab, name)
                check()
            session.add_user(f"live {text}")
            expect(tab.locator(".user").last).to_contain_text("live <script>window.hacked = 1</script>")
            check()
            with tab.expect_download():
                tab.locator(".attachment a").click()
            tab.goto((tmp_path / "export.html").as_uri())
            check()
    assert bystander.asked == []


def test_the_export_is_styled_with_no_other_file(tab, session, tmp_path):
    session.add_user(["hello", File("image/png", png(40, 30))])
    (tmp_path / "export.html").write_text(export_html(session), "utf-8")
    tab.goto((tmp_path / "export.html").as_uri())
    expect(tab.locator(".user")).to_have_css("border-radius", "10px")
    assert tab.locator("img").evaluate("image => image.naturalWidth") == 40


def test_the_keys_move_unfold_and_switch_the_theme(tab, viewer, session):
    session.add_user("go")
    session.finish_tool(ask_for_tools(session, "ls")[0], "two files")
    tab.emulate_media(color_scheme="dark")
    tab.goto(viewer.url("/session", id=session.id))
    tab.keyboard.type("jj")
    expect(tab.locator(".assistant")).to_be_focused()
    tab.keyboard.type("ko")
    expect(tab.locator(".user")).to_be_focused()
    expect(tab.get_by_text("two files")).to_be_visible()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(19, 21, 24)")
    tab.keyboard.press("t")
    tab.reload()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_no_page_is_wider_than_a_phone(tab, viewer, session):
    wide = "w" * 300
    turn(session, wide, f"```\n{wide}\n```\n\n|{wide}|\n|-|\n|1|")
    session.add_user("go")
    session.start_tool(ask_for_tools(session, wide, path=wide, old_str="", new_str=wide)[0])
    tab.set_viewport_size({"width": 360, "height": 700})
    paths = ["/", "/search", "/usage", "/session", "/session/branches", "/session/request", "/session/usage"]
    for path in paths:
        tab.goto(viewer.url(path, id=session.id, q=wide))
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360, path
