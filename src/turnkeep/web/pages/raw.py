"""One message as it is stored."""

import json

from starlette.responses import Response

from turnkeep import Message, NotFound, Reasoning, Text, ToolCall, ToolResult
from turnkeep.inspection import SessionFacts
from turnkeep.interchange.lossless_values import to_document
from turnkeep.model.entries import Boundary
from turnkeep.web.pages.transcript import message_url, place_of
from turnkeep.web.visit import Visit


def page(visit: Visit) -> Response:
    facts, id = SessionFacts(visit.reader), visit.get("message") or ""
    entry = facts.entry(place_of(facts, id)) or facts.unfinished_reply()
    if entry is None:
        raise NotFound(f"the reply {id} ended before any of it was kept")
    message = entry.summary if isinstance(entry, Boundary) else entry
    return visit.session_page(
        "raw.html",
        id=id,
        back=message_url(visit, visit.reader.id, id),
        # The JSON is what the page's button copies, since no element can hold every character.
        texts=[(label, text, json.dumps(text)) for label, text in _texts(message)]
        if isinstance(message, Message)
        else [],
        stored=json.dumps(to_document(entry), indent=2, ensure_ascii=False),
    )


def _texts(message: Message) -> list[tuple[str, str]]:
    texts: list[tuple[str, str]] = []
    for part in message.parts:
        if isinstance(part, Text | Reasoning):
            texts.append((type(part).__name__, part.text))
        elif isinstance(part, ToolCall):
            texts.append((f"Arguments of {part.name}", part.raw_arguments))
        elif isinstance(part, ToolResult):
            texts.append(("Result", part.text))
    return texts
