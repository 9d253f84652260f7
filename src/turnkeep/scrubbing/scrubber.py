"""Replaces secrets in text, bytes and plain values. What holds none comes back as the very same object."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from turnkeep.model.values import from_json, printable, to_json
from turnkeep.scrubbing.finders import Finder, Found
from turnkeep.scrubbing.vocabulary import is_field_name, is_structural

_EXCERPT_SIDE = 30
_NOT_JSON = object()
# In a provider's own fields: what only the provider may write, and what says how to read the rest.
_SEALED_FIELDS = ("signature", "encrypted")
_FIXED_FIELDS = frozenset(
    {"type", "role", "status", "format", "detail", "media_type", "mime_type", "mimeType"}
)


class Scrubber:
    """`on_found` hears the kind and an excerpt of each secret, and `on_kept` of each name that holds one."""

    def __init__(
        self,
        finders: Sequence[Finder],
        on_found: Callable[[str, str], None] | None = None,
        on_kept: Callable[[], None] = lambda: None,
    ) -> None:
        self.finders, self._on_found, self._on_kept = finders, on_found, on_kept
        self.reach = max(finder.reach for finder in finders)

    def find(self, text: str, *, exact: bool = False) -> list[Found]:
        """In order, with those that overlap joined."""
        found = [one for finder in self.finders if finder.is_exact or not exact for one in finder.find(text)]
        joined: list[Found] = []
        for one in sorted(found, key=lambda one: one.start):
            if joined and one.start < (last := joined[-1]).end:
                joined[-1] = last._replace(end=max(last.end, one.end), lead=min(last.lead, one.lead))
            else:
                joined.append(one)
        return joined

    def placeholder(self, kind: str) -> str:
        """It tells a model not to use it as a value, and needs no escaping in JSON."""
        for text in (f"[REDACTED {kind}: removed from the history, not the real value]", "[REDACTED]"):
            if not self.find(text, exact=True):
                return text
        return "[-]"

    def announce(self, kind: str, excerpt: str) -> None:
        if self._on_found:
            self._on_found(kind, excerpt)

    def replaced(self, pieces: list[str], found: list[Found]) -> list[str]:
        """Replace what was found in the joined pieces. The one where it begins gets the placeholder."""
        text = "".join(pieces)
        self._announce_all(text, found)
        results = []
        for piece, end in zip(pieces, accumulate(map(len, pieces)), strict=True):
            kept, at = [], end - len(piece)
            for one in found:
                if one.start < end and one.end > at:
                    kept += [text[at : one.start], self.placeholder(one.kind) if one.start >= at else ""]
                    at = one.end
            results.append("".join([*kept, text[at:end]]) if kept else piece)
        return results

    def _announce_all(self, text: str, found: list[Found]) -> None:
        for index, one in enumerate(found if self._on_found else ()):
            first = max(one.start - _EXCERPT_SIDE, found[index - 1].end if index else 0)
            last = min(
                [one.end + _EXCERPT_SIDE, *(next_one.start for next_one in found[index + 1 : index + 2])]
            )
            excerpt = f"{text[first : one.start]}[{one.end - one.start} characters]{text[one.end : last]}"
            self.announce(one.kind, " ".join(printable(excerpt).split()))

    def text(self, text: str) -> str:
        """JSON stays JSON, unless the secret takes in some of its punctuation."""
        found = self.find(text)
        if not found and "\\" not in text:
            return text
        result = self.replaced([text], found)[0] if found else text
        if (original := _parsed(text)) is _NOT_JSON:
            return result
        if (value := _parsed(result) if found else original) is not _NOT_JSON:
            unescaped = self._json(value)  # escapes may have hidden more
            return result if unescaped is value else to_json(unescaped)
        rewritten = to_json(Scrubber(self.finders)._json(original))
        return result if self.find(rewritten) else rewritten

    def _json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._mapping(value, self.text, lambda _, item: self._json(item))
        if isinstance(value, list):
            return same_or_new(value, [self._json(item) for item in value])
        text = value if isinstance(value, str) else to_json(value)
        return value if (scrubbed := self.text(text)) is text else scrubbed

    def data(self, data: bytes) -> bytes:
        """Keeps the length, so that a serialised value which counts its bytes still loads."""
        text = data.decode("utf-8", "surrogateescape")
        if not (found := self.find(text)):
            return data
        self._announce_all(text, found)
        pieces, at = [], 0
        for one in found:
            size = len(text[one.start : one.end].encode("utf-8", "surrogateescape"))
            label = self.placeholder(one.kind)
            label = next((mask for mask in (label, "[REDACTED]") if len(mask) <= min(size, len(label))), "")
            pieces += [text[at : one.start], label.ljust(size, "*")]
            at = one.end
        return "".join([*pieces, text[at:]]).encode("utf-8", "surrogateescape")

    def name(self, name: str) -> str:
        """A key or a label. One that code may look up by name is kept."""
        if not (found := self.find(name)) or is_structural(name):
            return name
        if is_field_name(name):
            self._on_kept()
            return name
        return self.replaced([name], found)[0]

    def value(self, value: Any) -> Any:
        """A stored value of any type, in its plain form."""
        if isinstance(value, str):
            return (
                value if len(value) < 32 and self.find(value) and is_structural(value) else self.text(value)
            )
        if isinstance(value, bytes):
            return self.data(value)
        if isinstance(value, dict):
            return self._mapping(value, self.name, lambda _, item: self.value(item))
        if isinstance(value, list | tuple):
            return same_or_new(value, [self.value(item) for item in value])
        return value

    def wire(self, value: Any) -> Any:
        """A provider's own fields."""
        if isinstance(value, dict):
            return self._mapping(value, self.name, self._wire_field)
        if isinstance(value, list):
            return same_or_new(value, [self.wire(item) for item in value])
        return self.value(value)

    def _wire_field(self, key: Any, item: Any) -> Any:
        if not isinstance(item, str | bytes) or not isinstance(key, str):
            return self.wire(item)
        if any(word in key.lower() for word in _SEALED_FIELDS):
            if isinstance(item, str) and self.find(item, exact=True):
                self._on_kept()
            return item
        return self.name(item) if key in _FIXED_FIELDS and isinstance(item, str) else self.value(item)

    @staticmethod
    def _mapping(
        mapping: dict[Any, Any], scrub_key: Callable[[str], str], scrub_item: Callable[[Any, Any], Any]
    ) -> dict[Any, Any]:
        result, is_changed = {}, False
        for key, item in mapping.items():
            new_key, new_item = scrub_key(key) if isinstance(key, str) else key, scrub_item(key, item)
            while new_key is not key and (new_key in mapping or new_key in result):
                new_key += "+"
            result[new_key] = new_item
            is_changed = is_changed or new_key is not key or new_item is not item
        return result if is_changed else mapping


def same_or_new(old: Sequence[Any], new: list[Any]) -> Any:
    return old if len(old) == len(new) and all(a is b for a, b in zip(old, new, strict=True)) else new


def is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _parsed(text: str) -> Any:
    try:
        return from_json(text) if text[:100].lstrip().startswith(("{", "[", '"')) else _NOT_JSON
    except ValueError:
        return _NOT_JSON
