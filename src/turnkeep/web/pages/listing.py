"""The list of sessions."""

import hashlib
from collections import Counter
from datetime import date, timedelta
from itertools import groupby, takewhile
from typing import Any, get_args

from starlette.responses import Response

from turnkeep import SessionInfo, TurnStatus
from turnkeep.inspection import Project, StoreFacts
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
_STATUSES = {"": "Any status", "attention": "Waiting or failed"}
_STATUSES |= {status: status.capitalize() for status in get_args(TurnStatus) if status != "idle"}


def page(visit: Visit) -> Response:
    found = _sessions(visit)
    shown = found[:PAGE_SESSIONS]
    days = groupby(shown, lambda info: local_time(info.updated_at, "%Y-%m-%d"))
    projects, views = _projects(visit), {name: label for name, (label, _) in _VIEWS.items()}
    return visit.page(
        "listing.html",
        is_empty=not projects,
        projects=visit.sidebar(projects),
        views=views,
        statuses=_STATUSES,
        sources=source_options(visit),
        narrowing=visit.narrowing(project=None, show=views, status=_STATUSES, source=None, days=PERIODS),
        periods=PERIODS,
        days=[(_day_name(day), list(sessions)) for day, sessions in days],
        older=len(found) > len(shown) and visit.changed(after=shown[-1].cursor),
        changes=visit.url("/changes", **visit.parameters | {"version": _version(found, projects)}),
    )


def changes(visit: Visit) -> Response:
    """204 while the list is as it was at `version`."""
    is_same = visit.get("version") == _version(_sessions(visit), _projects(visit))
    return Response(status_code=204 if is_same else 200)


def source_options(visit: Visit) -> dict[str, str]:
    names = [*StoreFacts.of(visit.store).sources(), *filter(None, [visit.get("source")])]
    return {"": "Any source", **{name: name for name in names}}


def _filters(visit: Visit) -> dict[str, Any]:
    filters = _VIEWS[visit.choice("show", _VIEWS, "")][1] | {"source": visit.get("source")}
    if status := visit.choice("status", _STATUSES, ""):
        filters["status"] = ("waiting", "failed") if status == "attention" else (status,)
    return filters


def _projects(visit: Visit) -> list[Project]:
    """Each with the number of its sessions that the other filters leave."""
    filters, since = _filters(visit), chosen_start(visit)
    if "status" not in filters:
        return StoreFacts.of(visit.store).projects(int(since.timestamp() * 1e6) if since else 0, **filters)
    found = StoreFacts.of(visit.store).sessions(None, **filters)
    counts = Counter(info.directory or "" for info in found if not since or info.updated_at >= since)
    return [one._replace(sessions=counts[one.directory]) for one in StoreFacts.of(visit.store).projects()]


def _sessions(visit: Visit) -> list[SessionInfo]:
    """A page, and one more if there is one."""
    found = visit.sessions_in(visit.directory, PAGE_SESSIONS + 1, after=visit.get("after"), **_filters(visit))
    since = chosen_start(visit)
    return list(takewhile(lambda info: info.updated_at >= since, found)) if since else found


def _version(*shown: object) -> str:
    return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]


def _day_name(day: str) -> str:
    today = date.today()
    if day in (recent := {"": "No date", str(today): "Today", str(today - timedelta(1)): "Yesterday"}):
        return recent[day]
    named = date.fromisoformat(day.zfill(10))
    return f"{named:%A}, {named.day} {named:%B %Y}"
