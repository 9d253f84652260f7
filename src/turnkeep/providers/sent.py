"""A digest of a request: enough to tell whether a later one extends it, and if not, why."""

from struct import pack, unpack
from typing import TYPE_CHECKING, Any
from zlib import crc32

import msgspec
from msgspec import Struct

from turnkeep.history.context import Context
from turnkeep.history.safety import FAITHFUL, Safety

if TYPE_CHECKING:
    from hashlib import blake2b

_encode = msgspec.json.Encoder().encode
SUM_BYTES = 4
# Goes up with each release that renders some stored history differently.
RULES = 1


def checksum(value: Any) -> bytes:
    """Guards against accidents only, so a short, fast sum will do."""
    return crc32(_encode(value)).to_bytes(SUM_BYTES)


def sums_of(values: list[Any]) -> list[int]:
    return list(map(crc32, map(_encode, values)))


def joined(sums: list[int]) -> bytes:
    """As the `checksum` of each value, one after another."""
    return pack(f">{len(sums)}I", *sums)


def parted(sums: bytes) -> list[int]:
    return list(unpack(f">{len(sums) // SUM_BYTES}I", sums))


def fingerprinter(sums: bytes) -> "blake2b":
    """Its digest is the fingerprint of a request with these checksums."""
    from hashlib import blake2b  # slow to import, and needed only once a reply begins

    return blake2b(sums, digest_size=8)


class SentRequest(Struct, array_like=True, frozen=True):
    """Stored with the session, so add new fields at the end, with a default."""

    format: str
    model: str
    system: bytes
    tools: bytes
    messages: bytes  # one checksum after another
    head: int = 0
    revision: int = 0
    safety: Safety = FAITHFUL
    scope: bytes = b""
    quirks: bytes = b""
    window: bytes = b""  # empty if nothing was cut
    media: bytes = b""  # of the repairs made for media limits
    live_from: int = 0
    rendered: int = 0  # how many repaired messages it was made of
    recipe: bytes = b""
    rules: int = 0

    def inherited(self, base: int) -> "SentRequest":
        """For a fork that shares the entries up to `base`: how they are rendered, and nothing to compare."""
        first, second, third = (min(covered, base + 1) for covered in self.safety)
        safety, live_from = (first, second, third), min(self.live_from, base + 1)
        return SentRequest(self.format, "", b"", b"", b"", base, safety=safety, live_from=live_from)


class Divergence(Struct, frozen=True):
    """Where a request first departs from the last one sent, and why.

    `where` is "format", "model", "tools", "system" or "messages"; for the last, `index` is the position of
    the first message that differs.
    """

    where: str
    reason: str
    index: int | None = None

    def __str__(self) -> str:
        place = self.where if self.index is None else f"messages[{self.index}]"
        return f"differs from the last request at {place}: {self.reason}"


def divergence(last: SentRequest, now: SentRequest, context: Context) -> Divergence | None:
    if not last.messages:
        return None
    for field in ("format", "model", "tools", "system"):
        if getattr(last, field) != getattr(now, field):
            return Divergence(field, field)
    if now.messages.startswith(last.messages):
        return None
    pairs = enumerate(zip(last.messages, now.messages, strict=False))
    offset = next((at for at, (old, new) in pairs if old != new), len(now.messages))
    return Divergence("messages", _reason(last, now, context), offset // SUM_BYTES)


def _reason(last: SentRequest, now: SentRequest, context: Context) -> str:
    acts = [name for number, name in context.acts if number > last.head]
    causes = (
        (acts, acts[-1] if acts else ""),
        (last.revision != now.revision, "redaction"),
        (last.safety != now.safety, "safer"),
        (last.window != now.window, "window"),
        (last.scope != now.scope, "scope"),
        (last.rules != now.rules, "upgrade"),
        (last.quirks != now.quirks, "quirks"),
        (last.media != now.media, "media_limit"),
        (any(name == "damage" for _, name in context.acts), "damage"),
    )
    return next((name for applies, name in causes if applies), "content")
