"""The list and the search in a browser, on both databases."""

import pytest
from playwright.sync_api import expect

from tests.support.turns import ask_for_tools, turn
from tests.support.viewer import add_numbered
from turnkeep import Message, Text


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database(request):
    return request.param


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


# The browser parses each page without drawing it, which is many times quicker.
READ_ALL_PAGES = """async () => {
    const snippets = [];
    for (let page = document, address; ; ) {
        snippets.push(...[...page.querySelectorAll(".snippet")].map((one) => one.textContent));
        const more = [...page.querySelectorAll(".pager a")].find((one) => one.text === "More results");
        if (!more) return [snippets, address];
        address = more.getAttribute("href");
        page = new DOMParser().parseFromString(await (await fetch(address)).text(), "text/html");
    }
}"""


def test_two_thousand_hits_page_through_once_each(tab, viewer, store):
    for first in range(0, 2000, 100):
        with store.create() as session:
            texts = (f"{'bilby ' * (1 + n % 3)}no{n}" for n in range(first, first + 100))
            session.append([Message("user", [Text(text)]) for text in texts])
            session.update(title="Counting")
    in_order = [hit.snippet.split()[-1] for hit in store.search("bilby", limit=0)]
    tab.goto(viewer.url("/search", q="bilby"))
    expect(tab.locator(".count")).to_have_text("1 to 40 of 2,000 hits")
    snippets, last = tab.evaluate(READ_ALL_PAGES)
    seen = [text.split()[-1] for text in snippets]
    assert seen == in_order and len(set(seen)) == 2000
    tab.goto(viewer.origin + last)
    tab.get_by_text("Previous results").click()
    expect(tab.locator(".snippet").first).to_contain_text(in_order[1920])


def test_a_match_deep_in_a_long_text_is_marked_and_in_view(tab, viewer, session):
    turn(session, "go", "filler\n\n" * 3000 + "a **potoroo** hops\n\n" + "filler\n\n" * 200)
    tab.goto(viewer.url("/search", q="Potoroo"))
    tab.locator(".row").click()
    expect(tab.locator(".transcript mark")).to_have_text("potoroo")
    expect(tab.locator(".transcript mark")).to_be_in_viewport()


def test_a_narrowed_search_says_so_and_keeps_its_filters_for_a_new_query(tab, viewer, session, tmp_path):
    session.add_user("go")
    session.finish_tool(ask_for_tools(session, "Bash")[0], "a bandicoot")
    tab.goto(viewer.url("/search", q="nothing", project="/elsewhere", days=7, tool="BASH "))
    tab.locator("[type=search]").fill("bandicoot")
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_contain_text("bandicoot")
    expect(tab.locator(".scope a")).to_have_text(["Project: /elsewhere ×", "Tool: BASH ×", "Last 7 days ×"])
    expect(tab.get_by_text("Nothing found")).to_be_visible()
    tab.locator(".scope a").first.click()
    expect(tab.locator(".row mark")).to_have_text("bandicoot")


def test_the_list_finds_the_sessions_that_wait_or_failed(tab, viewer, store, tmp_path):
    for prompt in ("idle", "waits", "fails"):
        with store.create(directory=tmp_path) as session:
            session.add_user(prompt)
            if prompt == "waits":
                session.hold_tool(ask_for_tools(session, "refund")[0])
            elif prompt == "fails":
                session.fail("no credit")
    tab.goto(viewer.url("/", project=str(tmp_path)))
    tab.get_by_role("combobox", name="Turn").select_option("Waiting or failed")
    tab.get_by_role("button", name="Apply").click()
    expect(tab.locator(".row .badge")).to_have_text(["Failed", "Waiting"])
    tab.locator(".row").first.click()
    expect(tab.locator(".status")).to_contain_text("no credit")


def test_the_sidebar_counts_follow_changes_beyond_the_first_page(tab, viewer, store, tmp_path):
    ids = []
    for _ in range(53):
        with store.create(directory=tmp_path / "quoll") as session:
            ids.append(session.id)
            session.add_user("go")
    tab.goto(viewer.address)
    tab.get_by_label("Find a project").fill(str(tmp_path / "QUOLL"))
    tab.keyboard.press("Enter")
    entries = tab.get_by_role("navigation", name="Projects").get_by_role("link")
    expect(entries).to_have_text(["All projects", "quoll 53"], use_inner_text=True)
    with store.resume(ids[0]) as session:
        session.update(archived=True)
    expect(entries.last).to_contain_text("52")
