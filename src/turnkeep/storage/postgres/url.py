"""Reads a PostgreSQL URL, and keeps its password out of everything that is shown."""

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from turnkeep.model.errors import InvalidInput

_DEFAULT_SCHEMA = "turnkeep"
# An unescaped @ or / in a password would spill the rest of it into the host or the database's name.
_WELL_FORMED = re.compile(r"(\w+://(?:[^@/]*@)?[^@/?]*(?:/[^@?]*)?)(?:\?(.*))?", re.DOTALL)


class PostgresUrl:
    def __init__(self, url: str) -> None:
        if not (match := _WELL_FORMED.fullmatch(url)):
            raise _malformed()
        # These two are turnkeep's own, and libpq would refuse them.
        own, others = {"schema": _DEFAULT_SCHEMA, "pool_size": "10"}, []
        for parameter in filter(None, (match[2] or "").split("&")):
            name, _, value = parameter.partition("=")
            if name in own:
                own[name] = unquote(value)
            else:
                others.append(parameter)
        self.schema = own["schema"]
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self.schema):
            raise InvalidInput(
                "the URL's schema must be up to 63 lower-case letters, digits and underscores, without pg_"
            )
        if not re.fullmatch(r"[1-9][0-9]{0,2}", own["pool_size"]):
            raise InvalidInput("the URL's pool_size must be a number from 1 to 999")
        self.pool_size = int(own["pool_size"])
        self.parameters = _parse(f"{match[1]}?{'&'.join(others)}" if others else match[1])
        get = self.parameters.get
        user, port = f"{get('user')}@" if get("user") else "", f":{get('port')}" if get("port") else ""
        self.label = f"postgresql://{user}{get('host', '')}{port}/{get('dbname', '')}"
        if self.schema != _DEFAULT_SCHEMA:
            self.label += f"?schema={self.schema}"

    def scrubbed(self, text: str) -> str:
        """`text` on one line, without any password."""
        for name in ("password", "sslpassword"):
            if password := self.parameters.get(name):
                text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
        return " ".join(text.split())

    def __repr__(self) -> str:
        return self.label


def _parse(url: str) -> dict[str, Any]:
    try:
        parameters: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        parameters = None  # libpq's message quotes the URL, so it must not become the cause
    if parameters is None or not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):
        raise _malformed()
    return parameters


def _malformed() -> InvalidInput:
    return InvalidInput(
        "the PostgreSQL URL is malformed or has an unknown parameter; write"
        " postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded"
    )
