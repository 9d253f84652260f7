"""Search results. Each opens at its message."""

from collections.abc import Iterator
from functools import partial

from starlette.responses import Response

from turnkeep import SearchHit
from turnkeep.inspection import StoreFacts, search
from turnkeep.web.pages.listing import source_options
from turnkeep.web.pages.transcript import message_url
from turnkeep.web.periods import PERIODS, chosen_start
from turnkeep.web.visit import Visit

PAGE_HITS = 40
_MARKED_WORDS = 8
# The viewer never writes, so it has to read through the entries that the index lacks.
_NOTICEABLE_BACKLOG = 5_000
_ROLES = {
    "": "Anyone",
    "user": "User",
    "assistant": "Assistant",
    "tool": "Tool",
    "system": "System",
    "title": "Title",
}


def page(visit: Visit) -> Response:
    """`after` is the cursor of the hit numbered `start`. Without it, the hits before are found again."""
    start, after, query = visit.number("start") or 0, visit.get("after"), visit.get("q") or ""
    tool = (visit.get("tool") or "").strip()
    known = list(visit.store.usage.totals("tool")) if tool else []
    spellings = {
        tool.lower(),
        tool.capitalize(),
        *(name for name in known if name.casefold() == tool.casefold()),
    }
    finding = partial(
        search,
        visit.store,
        query,
        directory=visit.directory,
        role=visit.choice("role", _ROLES, "") or None,
        tool=tool or None,
        other_spellings=tuple(spellings - {tool}),
        source=visit.get("source"),
        since=chosen_start(visit),
    )
    found = finding().run(PAGE_HITS + 1, after) if after else finding().run(start + PAGE_HITS + 1)[start:]
    hits, has_more = found[:PAGE_HITS], len(found) > PAGE_HITS
    facts = StoreFacts.of(visit.store)
    return visit.page(
        "search.html",
        projects=visit.sidebar(facts.projects()),
        roles=_ROLES,
        periods=PERIODS,
        sources=source_options(visit),
        tools=sorted({*known, *(hit.tool for hit in hits if hit.tool)}),
        narrowing=visit.narrowing(project=None, role=None, tool=None, source=None, days=PERIODS),
        everywhere=visit.url("/search", q=query),
        index_is_behind=facts.unindexed() > _NOTICEABLE_BACKLOG,
        hits=[(hit, _address(visit, hit), list(_marked(hit))) for hit in hits],
        start=start,
        count=finding().count() if start or has_more else len(hits),
        previous=start > 0 and visit.changed(start=max(start - PAGE_HITS, 0) or None, after=None),
        more=has_more and visit.changed(start=start + PAGE_HITS, after=hits[-1].cursor),
    )


def _address(visit: Visit, hit: SearchHit) -> str:
    matches = dict.fromkeys(hit.snippet[start:end][:100] for start, end in hit.highlights)
    return message_url(visit, hit.session_id, hit.message_id, mark="\n".join(list(matches)[:_MARKED_WORDS]))


def _marked(hit: SearchHit) -> Iterator[tuple[str, str]]:
    """The snippet as pairs of plain text and the match after it."""
    done = 0
    for start, end in sorted(hit.highlights):
        if end > done:
            yield hit.snippet[done:start], hit.snippet[max(done, start) : end]
            done = end
    yield hit.snippet[done:], ""
