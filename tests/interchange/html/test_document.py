import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkeep
from tests.support.pages import HOSTILE_SVG, Page, hostile_text, png
from tests.support.turns import ask_for_tools, say, turn
from turnkeep import File, Message, Opaque, Reasoning, Text, ToolCall, ToolResult
from turnkeep.interchange.html import export_html
from turnkeep.interchange.html.markup import markdown
from turnkeep.interchange.html.templating import duration

MARKDOWN_TAG = re.compile(
    "p|br|hr|em|strong|s|a|code|pre|span|blockquote|ul|ol|li|h[1-6]|table|t[rhd]|thead|tbody"
)


@pytest.fixture
def store():
    with turnkeep.open(":memory:") as store:
        yield store


def exported(session):
    return Page(export_html(session))


def test_markdown_is_rendered_and_code_highlighted(session):
    turn(session, "Show me", "**Bold**\n\n```python\ndef f(): pass\n```\n\n| a |\n|--:|\n| 1 |")
    page = exported(session)
    assert page.find("strong") and page.find("span", "hl-k") and page.find("td", "align-right")
    assert "def f(): pass" in page.text


def test_a_result_is_folded_into_its_call_with_the_time_it_took(session):
    session.append(
        [
            Message("user", [Text("go")], time_ms=1_000),
            Message("assistant", [ToolCall("a", "bash", '{"command": "ls -l"}')], time_ms=2_000),
            Message("tool", [ToolResult("a", "three files")], time_ms=4_500),
        ]
    )
    page = exported(session)
    [call] = page.find("details", "call")
    assert "open" not in call
    assert len(page.find("article")) == 2
    assert "bash ls -l 2.5 s" in page.text and "three files" in page.text


def test_interruptions_unknown_outcomes_and_compactions_are_marked(store, session):
    turn(session, "first")
    session.compact("the story so far")
    session.add_user("second")
    with pytest.raises(KeyboardInterrupt), session.reply(session.history("anthropic")) as reply:
        reply.write("half a")
        raise KeyboardInterrupt
    failing, started = ask_for_tools(session, "lint", "deploy")
    session.finish_tool(failing, "no such rule", is_error=True)
    session.start_tool(started)
    assert "Running" in exported(store.read("s")).text
    session.close()
    text = exported(store.read("s")).text
    for expected in (
        "Context compacted",
        "the story so far",
        "half a Interrupted.",
        "Failed",
        "Outcome unknown",
    ):
        assert expected in text


def test_a_reply_being_streamed_is_not_called_interrupted(store, session):
    session.add_user("go")
    with session.reply(session.history("anthropic")) as reply:
        reply.write("so far")
        text = exported(store.read("s")).text
    assert "so far Unfinished." in text and "Interrupted" not in text


def test_reasoning_and_a_result_with_no_call_are_shown(session):
    session.add_user("go")
    session.append([Message("assistant", [Reasoning("let me see"), Text("done")])])
    session.append([Message("tool", [ToolResult("nobody", "stray output")])])
    text = exported(session).text
    assert "Reasoning let me see" in text and "No matching call stray output" in text


def test_only_real_images_are_shown_as_images(session):
    files = [
        File("text/plain", png()),
        File("image/png", HOSTILE_SVG),
        File("image/png", url="http://127.0.0.1/a"),
    ]
    session.add_user(files)
    page = exported(session)
    [image] = page.find("img")
    assert image["src"].startswith("data:image/png;base64,")
    [download] = [link for link in page.find("a") if "download" in link]
    assert download["href"].startswith("data:application/octet-stream;")


def test_stored_text_stays_text_wherever_it_stands(store):
    text = hostile_text("http://127.0.0.1")
    session = store.create(title=text[:200])
    session.add_user([text, File(text[:99], b"x", name=text), File("image/png", png(), name=text)])
    [call] = ask_for_tools(session, text, **{text: text, "path": text, "old_str": "", "new_str": text})
    session.finish_tool(call, text)
    session.append([Message("assistant", [Reasoning(text), Opaque({"type": text}, text)])])
    session.compact(text)
    say(session, text)

    html = export_html(session)
    html.encode()
    page = Page(html)
    assert not {"script", "iframe", "link"} & {tag for tag, _ in page.tags}
    assert not [
        name for _, attributes in page.tags for name in attributes if name.startswith(("on", "style"))
    ]
    assert [meta["http-equiv"] for meta in page.find("meta") if "http-equiv" in meta] == [
        "Content-Security-Policy"
    ]
    assert all(image["src"].startswith("data:image/png") for image in page.find("img"))
    allowed = ("#", "http://127.0.0.1/image.png", "data:application/octet-stream")
    assert all(link.get("href", "#").startswith(allowed) for link in page.find("a"))
    assert "<script>window.hacked = 1</script>" in page.text and "{{ 7 * 7 }} red" in page.text


PIECES = [
    "<",
    ">",
    '"',
    "[",
    "](",
    ")",
    "![",
    "`",
    "```",
    "\n",
    "javascript:",
    "http://x",
    "<img ",
    "|-",
    " ",
    "raw",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_markdown_gives_an_unsafe_tag_or_address(text):
    for tag, attributes in Page(markdown(text)).tags:
        assert MARKDOWN_TAG.fullmatch(tag)
        assert set(attributes) <= {"class", "href", "rel", "target", "title", "start", "value"}
        assert attributes.get("href", "http://").startswith(("http://", "mailto:"))


@pytest.mark.parametrize(
    "text",
    [
        "pkg/__init__.py",
        "rm *.log *.tmp",
        "2*3*4",
        "C:\\Users\\me\\.ssh\\_keys",
        "a < b and c > d &amp; e",
        "[see](docs/a.md) and ![x](a.png)",
        "| a | b |\n|---|---|\n| `x|y` | last |",
    ],
)
def test_signs_that_may_be_the_texts_own_stay(text):
    assert Page(markdown(text)).text == " ".join(text.replace("`", "").split())


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"[]()!`\n|*_<>#\\~: ", "```", "\n|-|\n", "- ", "W"]), max_size=25))
def test_no_markdown_drops_a_word(pieces):
    text = "".join(pieces)
    assert markdown(text).count("W") == text.count("W")


def test_output_is_shown_as_a_terminal_would(session):
    session.add_user("go")
    session.finish_tool(ask_for_tools(session, "fetch")[0], "10%\r50%\r100%\r\ndone")
    assert "100% done" in (text := exported(session).text) and "50%" not in text


def test_a_line_that_looks_like_a_link_definition_is_not_hidden():
    assert Page(markdown("[error]: timeout")).text == "[error]: timeout"


@pytest.mark.parametrize("marker", ["> ", "- ", "1. "])
def test_deeply_nested_markdown_loses_no_text(marker):
    for depth in range(40):
        assert "kept" in markdown(marker * depth + "kept")


def test_nothing_is_cut_from_a_long_output(session):
    session.add_user("go")
    session.finish_tool(ask_for_tools(session, "cat")[0], "line\n" * 50_000 + "the end")
    assert "the end" in export_html(session)


def test_a_checkpointed_edit_is_shown_as_a_diff_whatever_the_tool(store, tmp_path):
    (tmp_path / "a.txt").write_text("keep\nold\n")
    session = store.create(directory=tmp_path)
    session.add_user("go")
    [call] = ask_for_tools(session, "format")
    session.run_tool(call, lambda: session.files.write("a.txt", "keep\nnew\n"))
    html = export_html(session)
    assert "<del>old</del><ins>new</ins>" in html and "a.txt" in html


def test_a_measured_duration_leaves_out_the_wait_before_the_call_started(session):
    session.append(
        [Message("user", [Text("go")]), Message("assistant", [ToolCall("a", "ls")], time_ms=1_000)]
    )
    session.run_tool(session.open_calls[0], lambda: "done")
    assert f"ls {duration(1000 * session.usage.facts('tool')[0].duration)} done" in exported(session).text
