"""The viewer's addresses."""

from collections.abc import Callable
from importlib.resources import files

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from turnkeep.interchange.html.templating import shared_styles
from turnkeep.model.errors import InvalidInput, NotFound, TurnkeepError
from turnkeep.web.guard import Guard
from turnkeep.web.pages import family, listing, live, raw, request, search, transcript, usage
from turnkeep.web.source import StoreSource
from turnkeep.web.visit import Visit

Handler = Callable[[Visit], Response]

# A session's id may hold slashes and dots, so it goes in the query, as `id`.
PAGES: dict[str, Handler] = {
    "/": listing.page,
    "/changes": listing.changes,
    "/search": search.page,
    "/usage": usage.page,
    "/session": transcript.page,
    "/session/live": live.changes,
    "/session/news": live.news,
    "/session/raw": raw.page,
    "/session/file": transcript.attachment,
    "/session/branches": family.page,
    "/session/request": request.page,
    "/session/request.json": request.download,
    "/session/usage": usage.session_page,
    "/session/export": transcript.export,
}


def new_app(source: StoreSource, token: str) -> ASGIApp:
    def route(path: str, handler: Handler) -> Route:
        return Route(path, lambda request: _answer(Visit(request, source, token), handler))

    def unknown(request: Request, error: Exception) -> Response:
        return _failure(Visit(request, source, token), 404, "there is no page at this address")

    assets = {
        "/viewer.css": _asset(shared_styles() + _static("frame.css") + _static("pages.css"), "text/css"),
        "/viewer.js": _asset(_static("viewer.js"), "text/javascript"),
        "/icon.svg": _asset(_static("icon.svg"), "image/svg+xml"),
    }
    routes = [route(path, handler) for path, handler in (PAGES | assets).items()]
    return Guard(Starlette(routes=routes, exception_handlers={404: unknown}), token)


def _static(name: str) -> str:
    return (files("turnkeep.web") / "static" / name).read_text("utf-8")


def _asset(text: str, media_type: str) -> Handler:
    # The token in its address is new at each start, so a cached copy is never out of date.
    headers = {"Cache-Control": "private, max-age=86400"}
    return lambda visit: Response(text, media_type=media_type, headers=headers)


def _answer(visit: Visit, handler: Handler) -> Response:
    try:
        return handler(visit)
    except TurnkeepError as error:
        status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, InvalidInput) else 500
        return _failure(visit, status, str(error))


def _failure(visit: Visit, status: int, cause: str) -> Response:
    response = visit.page("failure.html", status=status, cause=cause)
    response.status_code = status
    return response
