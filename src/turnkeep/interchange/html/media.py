"""Attachments. Their bytes decide how they are shown, never the type that they claim."""

from turnkeep.history.images import sniff
from turnkeep.model.messages import File, Message, ToolResult

DOWNLOAD = "application/octet-stream"


def served_type(data: bytes) -> str:
    """A raster image's type. All else is a download, SVG too, as it can hold a script."""
    found = sniff(data)
    return found[0] if found else DOWNLOAD


def files_of(message: Message) -> list[File]:
    """A message's attachments, those inside tool results included."""
    files = []
    for part in message.parts:
        inner = part.content if isinstance(part, ToolResult) and isinstance(part.content, list) else [part]
        files += [file for file in inner if isinstance(file, File)]
    return files
