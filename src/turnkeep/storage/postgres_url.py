"""Reads a PostgreSQL URL, and keeps its password out of everything that is shown."""

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from turnkeep.model.errors import InvalidInput


class PostgresUrl:
    def __init__(self, url: str) -> None:
        # `schema` is turnkeep's own parameter, which libpq would refuse.
        found = re.search(r"(?<=[?&])schema=([^&]*)&?", url)
        self.schema = unquote(found[1]) if found else "turnkeep"
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise InvalidInput("the URL's schema must be up to 63 lower-case letters, digits and underscores")
        if found:
            url = (url[: found.start()] + url[found.end() :]).rstrip("?&")
        self.parameters = _parse(url)
        get = self.parameters.get
        user, port = f"{get('user')}@" if get("user") else "", f":{get('port')}" if get("port") else ""
        self.label = f"postgresql://{user}{get('host', '')}{port}/{get('dbname', '')}"
        if found:
            self.label += f"?schema={self.schema}"

    def scrubbed(self, text: str) -> str:
        """`text` on one line, without the password."""
        if password := self.parameters.get("password"):
            text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
        return " ".join(text.split())

    def __repr__(self) -> str:
        return self.label


def _parse(url: str) -> dict[str, Any]:
    try:
        parameters: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        parameters = None  # libpq's message quotes the URL, so it must not become the cause
    # An unescaped @ or / in a password spills the rest of it into these fields.
    if parameters is None or (
        any("@" in parameters.get(field, "")[1:] for field in ("host", "dbname"))
        or parameters.get("host", "").startswith("@")
        or not re.fullmatch(r"[\d,]*", parameters.get("port", ""))
    ):
        raise InvalidInput(
            "the PostgreSQL URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
            " with special characters percent-encoded"
        )
    return parameters
