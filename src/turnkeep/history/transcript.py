"""What a person sees of a branch."""

from collections.abc import Iterable

from turnkeep.model.entries import Boundary, Entry, message_id
from turnkeep.model.messages import Message
from turnkeep.model.values import printable

TITLE_LENGTH = 80


def shown(first: int, entries: Iterable[Entry], *, markers: bool) -> list[Message]:
    """The messages meant for people. With `markers`, compactions and clearings appear among them."""
    messages = []
    for number, entry in enumerate(entries, first):
        if isinstance(entry, Message) and entry.audience != "model":
            messages.append(entry)
        elif markers and isinstance(entry, Boundary):
            messages.append(_marker(number, entry))
    return messages


def _marker(number: int, boundary: Boundary) -> Message:
    return Message(
        "system",
        boundary.summary.parts if boundary.summary else [],
        id=message_id(number, "marker"),
        time_ms=boundary.time_ms,
        synthetic=True,
        audience="display",
        metadata={"marker": "compaction" if boundary.summary else "clear"},
    )


def marker_of(message: Message) -> str | None:
    """What a marker stands for. The id tells it from a message whose own metadata has that key."""
    return (message.metadata or {}).get("marker") if message.id.endswith("-marker") else None


def title_from(prompt: Message) -> str:
    """The start of a prompt, on one line."""
    text = " ".join(printable(prompt.text[: TITLE_LENGTH * 10]).replace("\0", " ").split())
    if len(text) <= TITLE_LENGTH:
        return text
    return text[: TITLE_LENGTH - 1].rstrip() + "…"
