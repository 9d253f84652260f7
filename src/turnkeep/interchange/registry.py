"""The known formats. Adding one takes a module and a line here."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from turnkeep.model.errors import InvalidInput
from turnkeep.providers import FORMATS
from turnkeep.sessions.reader import SessionReader

if TYPE_CHECKING:
    from turnkeep.interchange.pipeline.intake import Intake
    from turnkeep.interchange.reading.source import Source

# Format to module. The first that recognises a file reads it, so the most particular come first.
IMPORTERS = {
    "turnkeep": "lossless",
    "zcode": "zcode",
    "opencode": "opencode",
    "zed": "zed",
    "cowagent": "cowagent",
    "openai-agents": "openai_agents",
    "atif": "atif",
    "codex": "codex",
    "pi": "pi",
    "claude-code": "claude_code",
    "gemini-cli": "gemini_cli",
    "chat": "chat",
}
# Format to "module:function".
EXPORTERS = {
    "json": "exporters.lossless:export_json",
    "markdown": "exporters.markdown:export_markdown",
    "html": "html:export_html",
    "atif": "exporters.atif:export_atif",
    "zed": "exporters.zed:export_zed",
    "zed-older": "exporters.zed:export_for_older_zed",
}
EXPORT_FORMATS = (*EXPORTERS, *FORMATS)


class Importer(Protocol):
    def locations(self) -> list[Path]:
        """Where the tool keeps its sessions by default, whether or not it is installed."""

    def recognises(self, source: "Source") -> bool: ...

    def read(self, source: "Source", intake: "Intake") -> None: ...


@cache
def importers() -> dict[str, Importer]:
    return {
        name: cast(Importer, import_module(f"{__package__}.importers.{module}"))
        for name, module in IMPORTERS.items()
    }


def exporter(format: str) -> Callable[[SessionReader], str]:
    if format not in EXPORT_FORMATS:
        known = ", ".join(EXPORT_FORMATS)
        raise InvalidInput(f"unknown format {format!r:.60}; use one of {known}", code="unknown_format")
    module, _, name = EXPORTERS.get(format, "exporters.request:export_request").partition(":")
    function = getattr(import_module(f"{__package__}.{module}"), name)
    return cast(
        Callable[[SessionReader], str], function if format in EXPORTERS else partial(function, format=format)
    )
