"""Search results. Each opens at its message."""

from collections.abc import Iterator

from starlette.responses import Response

from turnkeep import SearchHit
from turnkeep.inspection import StoreFacts, search
from turnkeep.web.pages.transcript import message_url
from turnkeep.web.periods import PERIODS, chosen_start
from turnkeep.web.visit import Visit

PAGE_HITS = 40
_MAX_HITS = 2_000
# The viewer never writes, so it has to read through the entries that the index lacks.
_NOTICEABLE_BACKLOG = 5_000
_ROLES = {"": "Anyone", "user": "User", "assistant": "Assistant", "tool": "Tool", "system": "System"}


def page(visit: Visit) -> Response:
    start = min(visit.number("start") or 0, _MAX_HITS)
    end = start + PAGE_HITS
    hits = search(
        visit.store,
        visit.get("q") or "",
        directory=visit.get("project"),
        role=visit.choice("role", _ROLES, "") or None,
        tool=visit.get("tool"),
        since=chosen_start(visit),
    ).run(end + 1)
    return visit.page(
        "search.html",
        projects=visit.projects(),
        roles=_ROLES,
        index_is_behind=StoreFacts.of(visit.store).unindexed() > _NOTICEABLE_BACKLOG,
        periods=PERIODS,
        hits=[
            (hit, message_url(visit, hit.session_id, hit.message_id), list(_marked(hit)))
            for hit in hits[start:end]
        ],
        more=len(hits) > end and end <= _MAX_HITS and visit.changed(start=end),
    )


def _marked(hit: SearchHit) -> Iterator[tuple[str, str]]:
    """The snippet as pairs of plain text and the match after it."""
    done = 0
    for start, end in sorted(hit.highlights):
        if end > done:
            yield hit.snippet[done:start], hit.snippet[max(done, start) : end]
            done = end
    yield hit.snippet[done:], ""
