"""The list of sessions."""

import hashlib
from datetime import date, timedelta
from itertools import groupby, takewhile
from typing import Any

from starlette.responses import Response

from turnkeep import SessionInfo
from turnkeep.interchange.html.templating import local_time
from turnkeep.web.periods import PERIODS, chosen_start
from turnkeep.web.visit import Visit

PAGE_SESSIONS = 50

# Each choice's label, and the filters that it stands for.
_VIEWS: dict[str, tuple[str, dict[str, Any]]] = {
    "": ("Sessions", {}),
    "subagents": ("With subagents", {"subagents": True}),
    "pinned": ("Pinned", {"pinned": True, "subagents": True}),
    "archived": ("Archived", {"archived": True, "subagents": True}),
    "trash": ("Trash", {"deleted": True, "archived": None, "subagents": True}),
}


def page(visit: Visit) -> Response:
    found = _sessions(visit)
    shown = found[:PAGE_SESSIONS]
    days = groupby(shown, lambda info: local_time(info.updated_at, "%Y-%m-%d"))
    return visit.page(
        "listing.html",
        projects=visit.projects(),
        views={name: label for name, (label, _) in _VIEWS.items()},
        periods=PERIODS,
        days=[(_day_name(day), list(sessions)) for day, sessions in days],
        older=len(found) > len(shown) and visit.changed(after=shown[-1].cursor),
        changes=visit.url("/changes", **visit.parameters | {"version": _version(found)}),
    )


def changes(visit: Visit) -> Response:
    """204 while the list is as it was at `version`. It costs one indexed query."""
    return Response(status_code=204 if visit.get("version") == _version(_sessions(visit)) else 200)


def _sessions(visit: Visit) -> list[SessionInfo]:
    """A page, and one more if there is one."""
    _, filters = _VIEWS[visit.choice("show", _VIEWS, "")]
    found = visit.sessions_in(visit.get("project"), PAGE_SESSIONS + 1, after=visit.get("after"), **filters)
    since = chosen_start(visit)
    return list(takewhile(lambda info: info.updated_at >= since, found)) if since else found


def _version(sessions: list[SessionInfo]) -> str:
    return hashlib.sha256(ascii(sessions).encode()).hexdigest()[:16]


def _day_name(day: str) -> str:
    today = date.today()
    if day in (recent := {"": "No date", str(today): "Today", str(today - timedelta(1)): "Yesterday"}):
        return recent[day]
    named = date.fromisoformat(day.zfill(10))
    return f"{named:%A}, {named.day} {named:%B %Y}"
