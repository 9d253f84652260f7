"""A session's transcript, its attachments and its export."""

from starlette.responses import Response

from turnkeep import File, Message, NotFound
from turnkeep.inspection import SessionFacts
from turnkeep.interchange.html import export_html
from turnkeep.interchange.html.cards import Card, Links, cards_of
from turnkeep.interchange.html.media import DOWNLOAD, files_of, served_type
from turnkeep.model.entries import Boundary, number_of
from turnkeep.web.excerpts import Excerpts
from turnkeep.web.visit import Visit, as_download

# A longer text is cut, with a link to the whole of it.
SHOWN_CHARS = 12_000


def message_url(visit: Visit, session_id: str, message_id: str, **more: object) -> str:
    return f"{visit.url('/session', id=session_id, at=message_id, **more)}#m{number_of(message_id)}"


class _Addresses(Links):
    is_live = True

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def message(self, message: Message) -> str:
        return message_url(self._visit, self._visit.reader.id, message.id)

    def raw(self, message: Message) -> str:
        return self._visit.url("/session/raw", id=self._visit.reader.id, message=message.id)

    def file(self, message: Message, index: int, file: File) -> str:
        return self._visit.url("/session/file", id=self._visit.reader.id, message=message.id, index=index)


def page(visit: Visit) -> Response:
    facts = SessionFacts(visit.reader)
    cursor = facts.cursor()  # taken first, so that whatever is written meanwhile counts as news
    at, before, after = visit.get("at"), visit.number("before"), visit.number("after")
    chosen, place = place_of(facts, at) if at else 0, visit.number("place")
    branch = _other_branch(facts, visit.get("branch"), chosen)
    excerpts = Excerpts(visit.reader, branch)
    if place or chosen:
        excerpt = excerpts.around(place or chosen)
    else:
        excerpt = excerpts.before(before) if after is None else excerpts.after(after)

    def link(**place: int) -> str:
        return visit.url("/session", id=visit.reader.id, branch=branch, **place)

    numbers = [number_of(message.id) for message in excerpt.messages]
    has_writer = facts.has_writer()
    is_placed = place or chosen or before is not None or after is not None
    return visit.session_page(
        "session.html",
        cards=cards(visit, excerpt.messages, chosen),
        branch=branch,
        has_writer=has_writer,
        damage=facts.damage,
        earlier=excerpt.has_earlier and numbers and link(before=numbers[0]),
        later=excerpt.has_later and numbers and link(after=numbers[-1]),
        first=link(after=0),
        last=link(),
        live=visit.url("/session/live", id=visit.reader.id, branch=branch, chosen=chosen or None),
        cursor=cursor,
        span=(
            numbers[0] if numbers and excerpt.has_earlier else 1,
            numbers[-1] if numbers and excerpt.has_later else "",
        ),
        opens_at_end=not is_placed and (excerpt.has_earlier or has_writer),
    )


def place_of(facts: SessionFacts, id: str) -> int:
    """A compaction and the reply under way have a place in the transcript, though they are no messages."""
    number = number_of(id)
    if number == facts.state.head + 1 or (id == f"{number}-draft" and 0 < number <= facts.state.head):
        return number
    boundary = facts.entry(number)
    if isinstance(boundary, Boundary) and id in (
        f"{number}-marker",
        boundary.summary and boundary.summary.id,
    ):
        return number
    return number_of(facts.message(id).id)


def _other_branch(facts: SessionFacts, branch: str | None, chosen: int) -> str | None:
    """A message of the branch to show, unless that is the active one."""
    if branch:
        return None if facts.is_active(number_of(facts.message(branch).id)) else branch
    if not 0 < chosen <= facts.state.head or facts.is_active(chosen):
        return None
    # A compaction does not name its branch, but the message nearest to it does.
    nearest = facts.last_message_after(chosen)
    return nearest.id if nearest else None


def cards(visit: Visit, messages: list[Message], chosen: int) -> list[Card]:
    drawn = cards_of(visit.reader, messages, _Addresses(visit), chosen=chosen, limit=SHOWN_CHARS)
    alternatives = SessionFacts(visit.reader).alternatives(messages)
    for card in drawn:
        card.alternatives = [
            None if id == card.message.id else message_url(visit, visit.reader.id, id)
            for id in alternatives.get(card.message.id, ())
        ]
    return drawn


def attachment(visit: Visit) -> Response:
    facts, id, index = SessionFacts(visit.reader), visit.get("message") or "", visit.number("index") or 0
    draft = facts.unfinished_reply()
    files = files_of(draft if draft and draft.id == id else facts.message(id))
    if index >= len(files) or (data := files[index].data) is None:
        raise NotFound(f"message {id} has no stored attachment {index}")
    if (media_type := served_type(data)) == DOWNLOAD:
        return as_download(data, files[index].name or "attachment")
    return Response(data, media_type=media_type)


def export(visit: Visit) -> Response:
    return as_download(export_html(visit.reader, visit.get("branch")), f"{visit.reader.id}.html")
