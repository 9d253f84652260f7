"""Keeps an open transcript up to date. `follow` says what changed, and those cards are drawn again."""

from starlette.responses import JSONResponse, Response

from turnkeep import FollowEvent, InvalidInput
from turnkeep.inspection import SessionFacts
from turnkeep.model.entries import number_of
from turnkeep.web.excerpts import Excerpts
from turnkeep.web.pages.transcript import cards
from turnkeep.web.visit import Visit

# Short, since a browser gives all its tabs six connections to share.
_WAIT_SECONDS = 0.5
_MOST_MESSAGES = 600


def changes(visit: Visit) -> Response:
    """What follows `cursor`, for a page that shows the entries `first` to `last`.

    `open` is the page's first card with an open call. A death or a prompt changes that without naming it.
    """
    events = _events(visit)
    if events is None:
        return JSONResponse({"reload": True})
    facts, branch = SessionFacts(visit.reader), visit.get("branch")
    has_writer, first = facts.has_writer(), visit.number("first") or 1
    changed = [number for event in events if (number := _number(event))]
    if any(event.type not in ("text", "reasoning") for event in events) or has_writer != bool(
        visit.number("writer")
    ):
        changed += [facts.state.head + 1, *filter(None, [visit.number("open")])]
    answer: dict[str, object] = {
        "cursor": events[-1].cursor if events else visit.get("cursor"),
        "hasWriter": has_writer,
    }
    if changed and not branch:
        found = Excerpts(visit.reader).changed(
            max(first, min(changed)), first, visit.number("last"), _MOST_MESSAGES
        )
        if found is None:
            return JSONResponse({"reload": True})
        html = visit.render("cards.html", cards=cards(visit, found[1], visit.number("chosen") or 0))
        answer |= {"start": found[0], "cards": html}
    if changed:
        answer["status"] = visit.render("status.html", has_writer=has_writer)
    return JSONResponse(answer)


def _events(visit: Visit) -> list[FollowEvent] | None:
    """None if the page must be loaded afresh."""
    events = []
    try:
        for event in visit.store.follow(visit.reader.id, after=visit.get("cursor"), timeout=_WAIT_SECONDS):
            events.append(event)
            if event.type == "reset" or len(events) > 3 * _MOST_MESSAGES:
                return None
            if event.caught_up:
                break
    except InvalidInput as error:
        if error.code != "bad_cursor":
            raise
        return None  # another session has taken the id
    return events


def _number(event: FollowEvent) -> int:
    if event.type in ("text", "reasoning"):
        return number_of(event.message_id)
    return number_of(
        event.message.id if event.type == "message" else event.call.key if event.type == "call" else ""
    )


def news(visit: Visit) -> Response:
    """What a page of the first release polls. It is told to load the present one."""
    return JSONResponse({"reload": visit.url("/session", id=visit.reader.id)})
