"""Runs an export."""

from turnkeep.interchange.registry import exporter
from turnkeep.sessions.store import Store


def export_session(store: Store, id: str, format: str = "json") -> str:
    """A session as text: "json" (lossless), "markdown", "html", "atif", "zed", or a provider's format."""
    export = exporter(format)
    with store.read(id) as reader:
        return export(reader)
