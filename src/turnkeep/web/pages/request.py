"""What the model sees: the request for a provider, with each repair beside the message that it changed."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from starlette.responses import Response

from turnkeep import History, Repair
from turnkeep.history import notices
from turnkeep.inspection import item_indexes
from turnkeep.model.entries import number_of
from turnkeep.providers import FORMATS
from turnkeep.web.pages.transcript import message_url
from turnkeep.web.visit import Visit, as_download

PAGE_ITEMS = 100
_SHOWN_CHARS = 2_000
_BASE64_CHARS = 200
_LISTED_REPAIRS = 200
_OWN_WORDS = frozenset(text for name, text in vars(notices).items() if name.isupper())


class Item(NamedTuple):
    """One of the request's messages."""

    number: int
    label: str
    pieces: list[tuple[str, str]]
    repairs: list[Repair]
    source: str | None


def page(visit: Visit) -> Response:
    history = _history(visit)
    sources = item_indexes(history, PAGE_ITEMS)
    places = _places(history, sources)
    repairs_at = defaultdict(list)
    for repair, place in zip(history.repairs, places, strict=True):
        repairs_at[place].append(repair)

    start, total = visit.number("start") or 0, len(history.messages)
    source_at = {place: message_url(visit, visit.reader.id, id) for id, place in sources.items()}
    items = [
        Item(index + 1, _label(item), list(_pieces(item)), repairs_at[index], source_at.get(index))
        for index, item in enumerate(history.messages[start : start + PAGE_ITEMS], start)
    ]

    def link(place: int) -> str:
        return f"{visit.changed(start=place - place % PAGE_ITEMS or None)}#item{place + 1}"

    rest = {name: value for name, value in history.request.items() if value is not history.messages}
    return visit.session_page(
        "request.html",
        formats={format: format for format in FORMATS},
        history=history,
        repairs=[
            (repair, None if place is None else link(place), None if place is None else place + 1)
            for repair, place in zip(history.repairs[:_LISTED_REPAIRS], places, strict=False)
        ],
        other_fields=list(_pieces(rest)) if rest and not start else [],
        other_repairs=[] if start else repairs_at[None],
        items=items,
        earlier=start > 0 and visit.changed(start=max(0, start - PAGE_ITEMS)),
        later=start + PAGE_ITEMS < total and visit.changed(start=start + PAGE_ITEMS),
    )


def download(visit: Visit) -> Response:
    history = _history(visit)
    text = json.dumps(history.request, indent=2, default=msgspec.to_builtins)
    return as_download(text, f"{visit.reader.id}.{history.format}.json")


def _history(visit: Visit) -> History:
    format = visit.choice("format", FORMATS, _latest_format(visit))
    return visit.reader.history(format, model=visit.get("model"))


def _latest_format(visit: Visit) -> str:
    formats = (message.format for message in reversed(visit.reader.transcript(limit=20)))
    return next((format for format in formats if format in FORMATS), FORMATS[0])


def _places(history: History, sources: dict[str, int]) -> list[int | None]:
    """The item for each repair. A message that was merged or left out is marked at the one before it."""
    ordered = sorted((number_of(id), place) for id, place in sources.items())

    def place_of(repair: Repair) -> int | None:
        if not repair.message_id or not ordered:
            return None
        if repair.message_id in sources:
            return sources[repair.message_id]
        index = bisect_right(ordered, number_of(repair.message_id), key=lambda pair: pair[0])
        return ordered[max(0, index - 1)][1]

    return [place_of(repair) for repair in history.repairs]


def _label(item: dict[str, Any]) -> str:
    return str(item.get("role") or item.get("type") or "item")


def _pieces(value: Any, indent: str = "\n") -> Iterator[tuple[str, str]]:
    """JSON for reading, as pairs of a style and a text. Long strings are cut, and keep their line breaks."""
    if isinstance(value, dict | list) and value:
        is_object = isinstance(value, dict)
        yield "", "{" if is_object else "["
        for index, (key, inner) in enumerate(value.items() if isinstance(value, dict) else enumerate(value)):
            yield "", f"{',' * bool(index)}{indent}  "
            if is_object:
                yield "key", f"{json.dumps(key, ensure_ascii=False)}: "
            yield from _pieces(inner, indent + "  ")
        yield "", indent + ("}" if is_object else "]")
    elif isinstance(value, bytes):
        yield "cut", f"{len(value):,} bytes"
    elif isinstance(value, str):
        is_encoded = value.isascii() and not any(space in value[:_BASE64_CHARS] for space in " \n")
        shown = value[: _BASE64_CHARS if is_encoded else _SHOWN_CHARS]
        yield "added" if value in _OWN_WORDS else "string", '"' + shown.replace("\n", indent + "  ") + '"'
        if len(shown) < len(value):
            yield "cut", f" and {len(value) - len(shown):,} more characters"
    else:
        yield "scalar", json.dumps(value)
