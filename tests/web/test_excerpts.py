import pytest

from turnkeep import Message, Text, ToolCall, ToolResult
from turnkeep.model.entries import number_of
from turnkeep.web.excerpts import PAGE_MESSAGES, Excerpts


def add_rounds(session, widths, *, fragments):
    for width in widths:
        calls = [ToolCall(f"c{n}", "tool") for n in range(width)]
        groups = [[call] for call in calls] if fragments else [calls]
        session.append(
            [
                Message("user", [Text("go")]),
                *(Message("assistant", parts, fragment=fragments) for parts in groups),
                *(Message("tool", [ToolResult(call.id, "done")]) for call in calls),
            ]
        )


def all_pages(session, direction):
    excerpts = Excerpts(session)
    if direction == "back":
        pages = [excerpts.before(None)]
        while pages[0].has_earlier:
            pages.insert(0, excerpts.before(number_of(pages[0].messages[0].id)))
    else:
        pages = [excerpts.after(0)]
        while pages[-1].has_later:
            pages.append(excerpts.after(number_of(pages[-1].messages[-1].id)))
    return [page.messages for page in pages]


def ids(messages):
    return [message.id for message in messages]


@pytest.mark.parametrize("direction", ["back", "forth"])
@pytest.mark.parametrize("fragments", [False, True])
def test_pages_hold_each_message_once_and_keep_calls_with_their_results(session, direction, fragments):
    for _ in range(6):
        add_rounds(session, [1, 7, 2, 11, 3, 5], fragments=fragments)
        session.compact("so far")
    pages = all_pages(session, direction)
    assert [id for page in pages for id in ids(page)] == ids(session.transcript(markers=True))
    for page in pages:
        assert len(page) <= PAGE_MESSAGES
        parts = [part for message in page for part in message.parts]
        asked = {part.key for part in parts if isinstance(part, ToolCall)}
        assert asked == {part.call_key for part in parts if isinstance(part, ToolResult)}


@pytest.mark.parametrize("direction", ["back", "forth"])
def test_a_round_longer_than_a_page_is_split_with_nothing_lost(session, direction):
    add_rounds(session, [200], fragments=False)
    assert [id for page in all_pages(session, direction) for id in ids(page)] == ids(session.transcript())


def test_the_page_around_a_message_holds_it(session):
    add_rounds(session, [1, 60, 2, 45, 3], fragments=True)
    for message in session.transcript():
        assert message.id in ids(Excerpts(session).around(number_of(message.id)).messages)
