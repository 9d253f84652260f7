"""A session's transcript, its news while another process writes it, and its attachments."""

from starlette.responses import JSONResponse, Response

from turnkeep import File, Message, NotFound
from turnkeep.inspection import SessionFacts
from turnkeep.interchange.html import export_html
from turnkeep.interchange.html.cards import Card, Links, cards_of
from turnkeep.interchange.html.media import DOWNLOAD, files_of, served_type
from turnkeep.model.entries import Boundary, number_of
from turnkeep.web.excerpts import Excerpt, Excerpts, settled_up_to
from turnkeep.web.visit import Visit, as_download

# A longer text is cut, with a link to the whole of it.
SHOWN_CHARS = 12_000


def message_url(visit: Visit, session_id: str, message_id: str) -> str:
    return f"{visit.url('/session', id=session_id, at=message_id)}#m{number_of(message_id)}"


class _Addresses(Links):
    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def message(self, message: Message) -> str:
        return message_url(self._visit, self._visit.reader.id, message.id)

    def file(self, message: Message, index: int, file: File) -> str:
        return self._visit.url("/session/file", id=self._visit.reader.id, message=message.id, index=index)


def page(visit: Visit) -> Response:
    facts = SessionFacts(visit.reader)
    version = _version(facts)  # taken first, so that whatever is written meanwhile counts as news
    at, before, after = visit.get("at"), visit.number("before"), visit.number("after")
    chosen = _place_of(facts, at) if at else 0
    branch = _other_branch(facts, visit.get("branch"), chosen)
    excerpts = Excerpts(visit.reader, branch)
    if chosen:
        excerpt = excerpts.around(chosen)
    else:
        excerpt = excerpts.before(before) if after is None else excerpts.after(after)

    def link(**place: int) -> str:
        return visit.url("/session", id=visit.reader.id, branch=branch, **place)

    numbers = [number_of(message.id) for message in excerpt.messages]
    has_writer = facts.has_writer()
    return visit.session_page(
        "session.html",
        cards=_cards(visit, excerpt, chosen),
        branch=branch,
        has_writer=has_writer,
        damage=facts.damage,
        earlier=excerpt.has_earlier and numbers and link(before=numbers[0]),
        later=excerpt.has_later and numbers and link(after=numbers[-1]),
        first=link(after=0),
        last=link(),
        news=None if branch or excerpt.has_later else _following(visit, excerpt, after or 0, version),
        opens_at_end=not chosen and before is None and after is None and (excerpt.has_earlier or has_writer),
    )


def _place_of(facts: SessionFacts, id: str) -> int:
    """Compactions and drafts have a place in the transcript too, though they are not stored messages."""
    number = number_of(id)
    if id == f"{number}-draft" and 0 < number <= facts.state.head + 1:
        return number
    if id == f"{number}-marker" and isinstance(facts.entry(number), Boundary):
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


def _cards(visit: Visit, excerpt: Excerpt, chosen: int = 0) -> list[Card]:
    return cards_of(visit.reader, excerpt.messages, _Addresses(visit), chosen=chosen, limit=SHOWN_CHARS)


def _version(facts: SessionFacts) -> str:
    """The part before the colon changes when text that was shown is no longer in the transcript."""
    state, has_writer = facts.state, facts.has_writer()
    return f"{state.revision}.{state.last_jump}:{state.head}.{state.streaming}.{has_writer:d}"


def _following(visit: Visit, excerpt: Excerpt, start: int, version: str) -> str:
    """Where to ask for what comes after the settled part of this excerpt."""
    if excerpt.has_later:
        settled, version = number_of(excerpt.messages[-1].id), version.partition(":")[0]
    else:
        settled = settled_up_to(excerpt.messages, start, SessionFacts(visit.reader).state.head)
    return visit.url("/session/news", id=visit.reader.id, after=max(start, settled), version=version)


def news(visit: Visit) -> Response:
    """The cards that take the place of all after `after`, or 204 if nothing changed since `version`."""
    facts = SessionFacts(visit.reader)
    seen, version, after = visit.get("version") or "", _version(facts), visit.number("after") or 0
    has_writer = facts.has_writer()
    if seen == version and not (facts.state.streaming and has_writer):
        return Response(status_code=204)
    if seen.partition(":")[0] != version.partition(":")[0]:
        return JSONResponse({"reload": visit.url("/session", id=visit.reader.id)})
    excerpt = Excerpts(visit.reader).after(after)
    html = visit.render("news.html", cards=_cards(visit, excerpt))
    following = _following(visit, excerpt, after, version)
    return JSONResponse({"after": after, "html": html, "next": following, "hasWriter": has_writer})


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
    return as_download(export_html(visit.reader), f"{visit.reader.id}.html")
