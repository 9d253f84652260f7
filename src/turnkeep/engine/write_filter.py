"""The filter that writes pass through: the one given to `open`, plus what redactions have told a writer."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from turnkeep.model.entries import Entry
from turnkeep.model.errors import InvalidInput
from turnkeep.scrubbing.entries import scrubbed
from turnkeep.scrubbing.finders import Digest, Finder, GivenText
from turnkeep.scrubbing.known import KnownSecrets
from turnkeep.scrubbing.scrubber import Scrubber
from turnkeep.storage.codec import NOTICE, Codec, Filter
from turnkeep.storage.database import Source
from turnkeep.storage.records import Records


class Notice(msgspec.Struct, array_like=True):
    """Tells a live writer what to leave out, without the text itself. It goes when the lease is released."""

    digests: list[Digest]
    known_kinds: bool

    @classmethod
    def of(cls, finders: Sequence[Finder]) -> "Notice":
        texts = [text for finder in finders if isinstance(finder, GivenText) for text in finder.spellings]
        return cls([Digest.of(text) for text in texts], any(not finder.is_exact for finder in finders))


class WriteFilter(Scrubber):
    def entry(self, entry: Entry) -> Entry:
        return scrubbed(self, entry)

    def stored(self, value: Any) -> Any:
        try:
            plain = msgspec.to_builtins(value, builtin_types=(bytes,))
        except (TypeError, RecursionError):
            return value  # the codec refuses it, and says why
        return value if (new := self.value(plain)) is plain else new


def finders_for(texts: object, secrets: object) -> list[Finder]:
    if not isinstance(texts, str | list | tuple | set | frozenset | None):
        raise InvalidInput(f"what to redact is text or a list of texts, not a {type(texts).__name__}")
    given: Iterable[str] = [texts] if isinstance(texts, str) else texts or ()
    return [*map(GivenText, given), *([KnownSecrets()] if secrets else [])]


def write_filter(texts: object, secrets: object) -> WriteFilter | None:
    finders = finders_for(texts, secrets)
    return WriteFilter(finders) if finders else None


def with_notices(codec: Codec, source: Source, log: int) -> Filter | None:
    """The codec's filter, or a new one if the session's notices add to it."""
    current = codec.filter
    finders: list[Finder] = list(current.finders) if isinstance(current, WriteFilter) else []
    known = len(finders)
    for _, notice in Records(codec, log, NOTICE, Notice).items(source):
        finders += [digest for digest in notice.digests if digest not in finders]
        if notice.known_kinds and all(finder.is_exact for finder in finders):
            finders.append(KnownSecrets())
    return WriteFilter(finders) if len(finders) > known else current
