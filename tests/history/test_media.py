"""Attachments become media, text or a labelled placeholder."""

import io
import random
import sys

import pytest
from PIL import Image

import turnkeep
from tests.support.checker import violations
from tests.support.conversations import PDF, assistant, call, context, image, render, result, rules, user
from turnkeep import File, Text, providers
from turnkeep.history.images import sniff

VIDEO = File("video/mp4", b"\0\0\0 ftyp", "clip.mp4")


def sent_parts(history):
    assert violations(history.request, history.format) == []
    return [part for message in providers.parse(history.messages, history.format) for part in message.parts]


@pytest.mark.parametrize("format", providers.FORMATS)
@pytest.mark.parametrize(
    ("file", "takers"),
    [
        (File("image/png", image(), "a.png"), set(providers.FORMATS) - {"deepseek"}),
        (File("application/pdf", PDF, "a.pdf"), set(providers.FORMATS) - {"deepseek", "kimi", "mistral"}),
        (VIDEO, {"gemini"}),
        (File("application/zip", b"PK\0\xff", "a.zip"), ()),
        (File("image/png", None, "lost.png"), ()),
        (File("image/png", b"<html>", "error.png"), ()),
        (File("application/pdf", b"<html>", "error.pdf"), ()),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_file_is_media_where_it_is_taken_and_a_labelled_placeholder_elsewhere(format, file, takers):
    history = render(format, user(file, "See."))
    part = sent_parts(history)[0]
    if format in takers:
        assert (part.data, history.repairs) == (file.data, [])
    else:
        assert file.name in part.text and rules(history) == ["unsupported_media"]


def test_a_bedrock_model_that_takes_video_gets_it():
    assert sent_parts(render("bedrock", user(VIDEO), model="amazon.nova-pro-v1:0"))[0].data == VIDEO.data


@pytest.mark.parametrize("format", providers.FORMATS)
@pytest.mark.parametrize(
    "file",
    [
        File("text/markdown", "naïve".encode(), "a.md"),
        File("application/json", '"naïve"'.encode(), "a.json"),
        File("text/plain", "naïve".encode("utf-16"), "a.txt"),
    ],
)
def test_a_text_file_becomes_text(format, file):
    (part,) = sent_parts(render(format, user(file)))
    assert "naïve" in part.text and file.name in part.text


@pytest.mark.parametrize(
    ("kind", "options"),
    [("PNG", {}), ("GIF", {}), ("JPEG", {"progressive": True}), ("WEBP", {}), ("WEBP", {"lossless": True})],
)
@pytest.mark.parametrize("size", [(300, 7), (7, 300)])
def test_an_images_type_and_size_are_read_from_its_header(kind, options, size):
    buffer = io.BytesIO()
    Image.new("RGB", size).save(buffer, kind, **options)
    assert sniff(buffer.getvalue()) == (f"image/{kind.lower()}", 300)
    assert sniff(buffer.getvalue()[:7]) is None


def test_a_wrong_label_is_corrected_and_a_rare_type_is_converted():
    history = render(
        "anthropic", user(File("image/png", image(kind="JPEG")), File("image/bmp", image(kind="BMP")))
    )
    assert [part.media_type for part in sent_parts(history)] == ["image/jpeg", "image/png"]
    assert sorted(rules(history)) == ["image_converted", "media_type"]


def test_a_heavy_image_is_shrunk_to_the_limit():
    buffer = io.BytesIO()
    Image.frombytes("RGB", (200, 200), random.Random(1).randbytes(120_000)).save(buffer, "PNG")
    (part,) = sent_parts(
        render("anthropic", user(File("image/png", buffer.getvalue())), quirks={"max_image_bytes": 9000})
    )
    assert 0 < len(part.data) <= 9000


def test_without_pillow_a_large_image_is_a_placeholder_that_names_the_extra(monkeypatch):
    files = [File("image/png", image(8001, 3)), File("image/png", image())]
    monkeypatch.setitem(sys.modules, "PIL", None)
    placeholder, small = sent_parts(render("anthropic", user(*files)))
    assert "turnkeep[images]" in placeholder.text and small.data == image()


@pytest.mark.parametrize(("format", "limit"), [("anthropic", 100), ("bedrock", 20), ("mistral", 8)])
def test_the_oldest_images_give_way_at_the_count_limit(format, limit):
    parts = sent_parts(render(format, user(*[File("image/png", image())] * (limit + 2))))
    assert [type(part) for part in parts] == [Text] * 2 + [File] * limit


def test_the_oldest_files_give_way_at_the_size_limit():
    files = [File("application/pdf", PDF)] * 3
    parts = sent_parts(render("anthropic", user(*files), quirks={"max_media_bytes": 2 * len(PDF)}))
    assert [type(part) for part in parts] == [Text, File, File]


def screenshot_round():
    output = [Text("Before."), File("image/png", image()), Text("After.")]
    return user("Go."), assistant(call("a"), call("b")), result("a", output), result("b")


@pytest.mark.parametrize("format", ["anthropic", "openai-responses", "bedrock"])
def test_a_result_keeps_the_order_of_its_text_and_media(format):
    content = sent_parts(render(format, *screenshot_round()))[3].content
    assert [getattr(part, "text", None) for part in content] == ["Before.", None, "After."]


def test_media_that_a_result_cannot_hold_follows_the_round_and_leaves_a_marker():
    first, second, heading, picture = sent_parts(render("openai-chat", *screenshot_round()))[3:]
    before, marker, after = first.text.splitlines()
    assert (before, after, second.text, picture.data) == ("Before.", "After.", "done", image())
    assert "attachment" in marker and heading.text.endswith("call a]")


def test_evicting_one_image_of_a_result_leaves_the_rest():
    evicted = context(*screenshot_round(), evictions={"3-x": {(0, 1)}})
    before, placeholder, after = sent_parts(providers.build_history(evicted, "anthropic"))[3].content
    assert (before.text, after.text) == ("Before.", "After.") and "removed" in placeholder.text


def test_a_file_of_no_stated_type_is_known_by_its_bytes():
    files = [File("application/octet-stream", data) for data in (image(), PDF)]
    parts = sent_parts(render("anthropic", user(*files)))
    assert [part.media_type for part in parts] == ["image/png", "application/pdf"]


@pytest.mark.parametrize(("pages", "kind"), [(100, File), (101, Text)])
def test_a_pdf_past_the_page_limit_is_a_placeholder(pages, kind):
    buffer, page = io.BytesIO(), Image.new("RGB", (4, 4))
    page.save(buffer, "PDF", save_all=True, append_images=[page] * (pages - 1))
    history = render("anthropic", user(File("application/pdf", buffer.getvalue())), model="claude-sonnet-4-5")
    assert type(sent_parts(history)[0]) is kind


@pytest.mark.parametrize("url", ["shot.png", "file:///shot.png"])
def test_a_local_path_given_as_an_image_url_is_a_placeholder(url):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    assert url in sent_parts(providers.convert(messages, "openai-chat", "openai-chat"))[0].text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "naïve café"), ("cp1251", "Привет, мир"), ("gbk", "你好，世界"), ("utf-32", "naïve")],
)
def test_the_encoding_of_an_attachment_is_settled_when_it_is_stored(monkeypatch, encoding, text):
    with turnkeep.open(":memory:") as store, store.create("s") as session:
        session.add_user([File("text/plain", text.encode(encoding), "a.txt")])
        monkeypatch.setattr("turnkeep.history.media.encoding_of", lambda data: "koi8-r")
        assert text in str(store.read("s").history("openai-chat").messages)
        assert store.read("s").transcript()[0].parts[0].data == text.encode(encoding)
