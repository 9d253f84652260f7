"""The known formats. Adding one takes a module and a line here."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from turnkeep.interchange import plugins
from turnkeep.model.errors import InvalidInput, TurnkeepError
from turnkeep.providers import FORMATS
from turnkeep.sessions.reader import SessionReader

if TYPE_CHECKING:
    from turnkeep.interchange.pipeline.intake import Intake
    from turnkeep.interchange.reading.source import Source

# Format to module, or to "module:object". The first that recognises a file reads it, so the most particular
# come first.
IMPORTERS = {
    "turnkeep": "lossless",
    "zcode": "zcode",
    "opencode": "opencode.sessions",
    "zed": "zed.threads",
    "cowagent": "cowagent",
    "openai-agents": "openai_agents",
    "langgraph": "frameworks:langgraph",
    "pydantic-ai": "frameworks:pydantic_ai",
    "atif": "atif",
    "codex": "codex.rollouts",
    "pi": "pi",
    "copilot-cli": "copilot_cli",
    "qwen-code": "qwen_code",
    "claude-code": "claude_code",
    "gemini-cli": "gemini_cli",
    "cursor": "cursor",
    "chatgpt": "accounts.chatgpt",
    "claude-ai": "accounts.claude_ai",
    "chat": "chat",
}
AGENTS = ("claude-code", "codex", "gemini-cli", "opencode", "pi")  # those that a session can be handed to
# Format to "module:function".
EXPORTERS = {
    "json": "exporters.lossless:export_json",
    "markdown": "exporters.markdown:export_markdown",
    "html": "html:export_html",
    "atif": "exporters.atif:export_atif",
    "zed": "exporters.zed:export_zed",
    "zed-older": "exporters.zed:export_for_older_zed",
}
EXPORT_FORMATS = (*EXPORTERS, *AGENTS, *FORMATS)


class Importer(Protocol):
    """A module. It may also have `is_companion(path)`, for the files that are read along with a transcript;
    `companions()`, those outside its locations; and `stamp(path, memo)`, which changes when they do.
    """

    def locations(self) -> list[Path]:
        """Where the tool keeps its sessions by default, whether or not it is installed."""

    def recognises(self, source: "Source") -> bool: ...

    def read(self, source: "Source", intake: "Intake") -> None: ...


@cache
def importers() -> dict[str, Importer]:
    return {name: _importer(*place.split(":")) for name, place in IMPORTERS.items()}


def _importer(module: str, name: str = "") -> Importer:
    found = import_module(f"{__package__}.importers.{module}")
    return cast(Importer, getattr(found, name) if name else found)


def is_companion(path: str) -> bool:
    path = os.path.abspath(path).replace(os.sep, "/")
    return any(test(path) for test in _companion_tests())


@cache
def _companion_tests() -> list[Callable[[str], bool]]:
    return [test for module in importers().values() if (test := getattr(module, "is_companion", None))]


def export_formats() -> list[str]:
    return list(dict.fromkeys([*EXPORT_FORMATS, *plugins.registered("exporters")]))


def _export_by_plugin(name: str, reader: SessionReader) -> str:
    try:
        text = plugins.registered("exporters")[name]()(reader)
        if not isinstance(text, str):
            raise TypeError(f"it gave a {type(text).__name__}, not text")
    except TurnkeepError:
        raise
    except Exception as error:
        raise plugins.failure("exporter", name, error) from error
    return text


def exporter(format: str) -> Callable[[SessionReader], str]:
    if format not in EXPORT_FORMATS:
        if format in plugins.registered("exporters"):
            return partial(_export_by_plugin, format)
        known = ", ".join(export_formats())
        raise InvalidInput(f"unknown format {format!r:.60}; use one of {known}", code="unknown_format")
    shared = "handoff.agents:export_for_agent" if format in AGENTS else "exporters.request:export_request"
    module, _, name = EXPORTERS.get(format, shared).partition(":")
    function = getattr(import_module(f"{__package__}.{module}"), name)
    return cast(
        Callable[[SessionReader], str], function if format in EXPORTERS else partial(function, format=format)
    )
