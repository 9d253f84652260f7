"""The viewer in Chromium. This process writes the store; the viewer is another."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

import turnkeep
from tests.support.pages import HOSTILE_SVG, hostile_text, png
from tests.support.turns import ask_for_tools, say, turn
from tests.support.viewer import add_numbered, open_tab, running_viewer
from turnkeep import File, Message, Origin, Reasoning, Text, Usage
from turnkeep.interchange.html import export_html
from turnkeep.web.pages.transcript import SHOWN_CHARS

TABS = ("Branches", "What the model sees", "Usage", "Transcript")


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


TYPED = [
    "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n- old\n+ new\n",
    "pkg/__init__.py and rm *.log *.tmp in C:\\Users\\me\\.ssh\\_keys",
    "\n  indented\n\n\n1. one\n1. one again\r\n# no heading &amp; `tick`  ",
]


def test_a_prompt_is_shown_as_typed_in_the_viewer_and_the_export(tab, viewer, session, tmp_path):
    for text in TYPED:
        turn(session, text, "noted")
    (tmp_path / "export.html").write_text(export_html(session), "utf-8")
    for url in (viewer.url("/session", id=session.id), (tmp_path / "export.html").as_uri()):
        tab.goto(url)
        assert tab.locator(".user .typed").all_text_contents() == TYPED
        expect(tab.locator(".user .typed").first).to_have_css("white-space", "pre-wrap")


def test_each_prompt_of_the_corpus_is_shown_as_it_is_stored(tab, corpus_store):
    read_page = """async (url) => {
        const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
        const texts = (card) => [...card.querySelectorAll(".typed")].map((part) => part.textContent);
        const prompts = [...page.querySelectorAll(".user")].map((card) => [card.id, texts(card)]);
        return [prompts, page.querySelector("a[rel=next]")?.getAttribute("href")];
    }"""
    compared = 0
    with turnkeep.open(corpus_store, read_only=True) as store, running_viewer(corpus_store) as viewer:
        tab.goto(viewer.url("/usage"))
        for info in store.sessions(limit=0, subagents=True):
            shown, url = {}, viewer.url("/session", id=info.id, after=0)
            while url:
                prompts, url = tab.evaluate(read_page, url)
                shown.update(prompts)
            for message in store.read(info.id).transcript():
                texts = [part.text for part in message.parts if isinstance(part, Text) and part.text]
                if message.role != "user" or message.synthetic or not texts:
                    continue
                anchor = f"m{message.id.partition('-')[0]}"
                if max(map(len, texts)) > SHOWN_CHARS:
                    shown.update(
                        tab.evaluate(read_page, viewer.url("/session", id=info.id, at=message.id))[0]
                    )
                # A control character is shown by its sign.
                expected = [
                    re.sub("[\0-\b\v\f\x0e-\x1f]", lambda c: chr(0x2400 + ord(c[0])), t) for t in texts
                ]
                assert shown[anchor] == expected, (info.id, message.id)
                compared += 1
    assert compared > 500


def test_any_message_can_be_seen_raw_and_copied(tab, viewer, session):
    text = "**bold** \x1b[31m\ttab\n"
    turn(session, "go", text)
    tab.goto(viewer.url("/session", id=session.id))
    tab.locator(".assistant").get_by_role("link", name="Raw").click()
    assert tab.locator(".exact code").first.text_content() == text.replace("\x1b", "␛")
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.get_by_role("button", name="Copy").click()
    expect(tab.get_by_role("button", name="Copied")).to_be_visible()
    assert tab.evaluate("navigator.clipboard.readText()") == text


def test_the_address_keeps_the_place_through_a_reload_and_going_back(tab, viewer, session):
    add_numbered(session, 500)
    tab.goto(viewer.url("/session", id=session.id, after=0))
    for count in (160, 240, 320, 400):
        tab.get_by_text("Later messages").click()
        expect(tab.locator(".prose")).to_have_count(count)
    place = tab.get_by_text("number 350", exact=True)
    place.evaluate("text => text.scrollIntoView({block: 'center'})")
    expect(tab).to_have_url(re.compile(r"place=3[45]\d"))
    tab.reload()
    expect(place).to_be_in_viewport()
    tab.goto(viewer.address)
    tab.go_back()
    expect(place).to_be_in_viewport()


def test_a_download_gives_the_provider_that_is_chosen_on_the_screen(tab, viewer, session):
    turn(session, "hello")
    tab.goto(viewer.url("/session/request", id=session.id))
    tab.get_by_label("Provider").select_option("gemini")
    with tab.expect_download() as download:
        tab.get_by_text("Download JSON").click()
    assert json.loads(download.value.path().read_bytes()) == session.history("gemini").request


def test_nothing_is_cut_off_on_the_narrowest_phone(tab, viewer, store, session):
    # Titles and one-line summaries end in an ellipsis, and code scrolls.
    cut_off = """() => [...document.querySelectorAll("body *")].filter((one) => {
        const box = one.getBoundingClientRect();
        const isSeen = box.width && one.checkVisibility() && !one.closest("pre *, .prose table *, .skip");
        const isShortened = one.matches(".title, .row .gist, summary .gist, pre, .prose table, input");
        const clips = getComputedStyle(one).overflowX !== "visible" && one.scrollWidth > one.clientWidth + 1;
        return isSeen && (box.left < 0 || box.right > innerWidth + 1 || (clips && !isShortened));
    }).map((one) => one.outerHTML.slice(0, 120))"""
    wide, model = "w" * 300, "a-model-with-quite-a-long-name-preview-2026-01-"
    turn(session, wide, f"```\n{wide}\n```\n\n|{wide}|\n|-|\n|1|")
    session.append(
        [
            Message("user", [Text("more")]),
            Message("assistant", [Text("so")], origin=Origin("anthropic", model)),
        ]
    )
    session.add_user("go")
    session.hold_tool(ask_for_tools(session, wide, path=wide, old_str="", new_str=wide)[0])
    for day in ("01", "02"):
        session.usage.record(Usage(3_000_000, 500_000), model=model + day)
    session.update(pinned=True)
    session.fork().close()
    tab.set_viewport_size({"width": 320, "height": 640})
    paths = ["/", "/search", "/usage", "/session", "/session/branches", "/session/request", "/session/usage"]
    for path in paths:
        tab.goto(viewer.url(path, id=session.id, q=wide))
        assert tab.evaluate("document.documentElement.scrollWidth") <= 320, path
        assert tab.evaluate(cut_off) == [], path
        assert tab.locator("[type=search]").bounding_box()["width"] > 150
