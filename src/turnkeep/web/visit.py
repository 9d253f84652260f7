"""One request: its parameters, the store, and the making of addresses and pages."""

from collections.abc import Collection
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from turnkeep import InvalidInput, SessionInfo, SessionNotFound, SessionReader, Store
from turnkeep.inspection import StoreFacts
from turnkeep.interchange.html.templating import new_environment, render
from turnkeep.model.text import one_line
from turnkeep.web.projects import Listed, project_name, with_hints
from turnkeep.web.source import StoreSource

_SIDEBAR_SESSIONS = 30

_TEMPLATES = new_environment("turnkeep.web")
_TEMPLATES.globals["project_name"] = project_name


class Visit:
    def __init__(self, request: Request, source: StoreSource, token: str) -> None:
        self.path: str = request.scope["path"]
        self._token = token
        self._source = source
        self._query: bytes = request.scope["query_string"]

    @cached_property
    def store(self) -> Store:
        return self._source.store()

    @cached_property
    def parameters(self) -> dict[str, str]:
        """Those that are not blank. A folder's name may hold lone surrogates."""
        query = self._query.decode("latin-1")
        try:
            return dict(parse_qsl(query, errors="surrogatepass"))
        except UnicodeDecodeError:
            return dict(parse_qsl(query))

    def get(self, name: str) -> str | None:
        return self.parameters.get(name)

    def number(self, name: str) -> int | None:
        text = self.get(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 10):
            raise InvalidInput(f"`{name}` must be a whole number, not {text!r:.40}")
        return None if text is None else int(text)

    def choice(self, name: str, options: Collection[str], default: str) -> str:
        text = self.get(name) or default
        if text not in options:
            raise InvalidInput(f"`{name}` is one of {', '.join(filter(None, options))}, not {text!r:.40}")
        return text

    @cached_property
    def reader(self) -> SessionReader:
        """The session that `id` names."""
        id = self.get("id") or ""
        try:
            return self.store.read(id)
        except (InvalidInput, SessionNotFound) as error:
            raise SessionNotFound(f"this store has no session {id!r:.80}") from error

    def projects(self) -> list[Listed]:
        return with_hints(StoreFacts.of(self.store).projects())

    def sessions_in(self, directory: str | None, limit: int, **filters: Any) -> list[SessionInfo]:
        """Unlike `Store.sessions`, it takes `directory` as stored: it may be another machine's."""
        return StoreFacts.of(self.store).sessions(limit, directory=directory, **filters)

    def url(self, path: str, /, **parameters: object) -> str:
        given = {name: value for name, value in parameters.items() if value is not None and value != ""}
        return f"{path}?{urlencode(given | {'token': self._token}, errors='surrogatepass')}"

    def changed(self, **parameters: object) -> str:
        """This address with other parameters. None removes one."""
        return self.url(self.path, **self.parameters | parameters)

    def render(self, template: str, /, **values: Any) -> str:
        return render(_TEMPLATES, template, visit=self, url=self.url, **values)

    def page(self, template: str, /, **values: Any) -> Response:
        return HTMLResponse(self.render(template, **values))

    def session_page(self, template: str, /, **values: Any) -> Response:
        """A page inside a session's frame: its heading, its tabs and the sessions beside it."""
        info = self.reader.info()
        neighbours = self.sessions_in(info.directory, _SIDEBAR_SESSIONS)
        return self.page(template, info=info, neighbours=neighbours, **values)


def as_download(content: str | bytes, name: str) -> Response:
    """A response that no browser shows as a page."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(one_line(name, 120), safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(content, media_type="application/octet-stream", headers=headers)
