"""One request: its parameters, the store, and the making of addresses and pages."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from turnkeep import InvalidInput, SessionInfo, SessionNotFound, SessionReader, Store
from turnkeep.inspection import Project, StoreFacts
from turnkeep.interchange.html.templating import new_environment, render
from turnkeep.interchange.registry import AGENTS
from turnkeep.model.text import one_line
from turnkeep.web.projects import NO_FOLDER, Listed, project_name, with_hints
from turnkeep.web.source import StoreSource

_SIDEBAR_SESSIONS = 30

_TEMPLATES = new_environment("turnkeep.web")
_TEMPLATES.globals.update(project_name=project_name, NO_FOLDER=NO_FOLDER, AGENTS=AGENTS)


class Visit:
    def __init__(self, request: Request, source: StoreSource, token: str) -> None:
        self.path: str = request.scope["path"]
        self._token = token
        self.source = source
        self._query: bytes = request.scope["query_string"]

    @cached_property
    def store(self) -> Store:
        return self.source.store()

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

    @property
    def directory(self) -> str | None:
        """What `project` narrows a page to."""
        return "" if self.get("project") == NO_FOLDER else self.get("project")

    def sidebar(self, projects: list[Project]) -> list[Listed]:
        """Those whose path has the text of `find`."""
        wanted = (self.get("find") or "").strip().casefold()
        named = [project._replace(directory=project.directory or NO_FOLDER) for project in projects]
        return [listed for listed in with_hints(named) if wanted in listed.project.directory.casefold()]

    def narrowing(self, **options: Mapping[str, str] | None) -> list[tuple[str, str]]:
        """For each of these parameters that is given, what it says and the address without it."""
        return [
            (
                labels[value] if labels else f"{name.capitalize()}: {value}",
                self.changed(**{name: None}, after=None, start=None),
            )
            for name, labels in options.items()
            if (value := self.get(name))
        ]

    def info_of(self, id: str | None) -> SessionInfo | None:
        try:
            return self.store.read(id).info() if id else None
        except SessionNotFound:
            return None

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
        origin = self.info_of(info.parent or info.forked_from)
        return self.page(template, info=info, neighbours=neighbours, origin=origin, **values)


def as_download(content: str | bytes, name: str) -> Response:
    """A response that no browser shows as a page."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(one_line(name, 120), safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(content, media_type="application/octet-stream", headers=headers)
