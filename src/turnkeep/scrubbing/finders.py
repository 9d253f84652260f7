"""Ways to find a secret in text: by the text itself, or by a digest of it."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from itertools import accumulate
from operator import sub
from typing import NamedTuple, Protocol
from urllib.parse import quote

from msgspec import Struct

from turnkeep.model.errors import InvalidInput, LimitExceeded

GIVEN_TEXT = "text"
SHORTEST, LONGEST = 4, 20_000
_JSON_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "\\": "\\"}
_SCAN_STEP = 2**20


class Found(NamedTuple):
    """The secret is `start` to `end`. What shows it to be one, such as "password=", begins at `lead`."""

    start: int
    end: int
    kind: str
    lead: int


class Finder(Protocol):
    @property
    def is_exact(self) -> bool:
        """Whether a match is certain, and not a guess from its shape."""

    @property
    def reach(self) -> int:
        """How many characters it may take to recognise a secret that has begun."""

    def find(self, text: str) -> Iterator[Found]: ...


class GivenText:
    """The text as it is, escaped for JSON any number of times, or percent-encoded."""

    is_exact = True

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidInput(f"what to redact is text, not a {type(text).__name__}")
        if len(text.strip()) < SHORTEST:
            raise InvalidInput(f"text to redact needs {SHORTEST} characters or more; give the whole secret")
        if len(text) > LONGEST:
            raise LimitExceeded(f"text to redact may have {LONGEST:,} characters; redact it in parts")
        once = json.dumps(text)[1:-1]
        self.spellings = {text, once, json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(once)[1:-1]}
        self.reach = max(map(len, [*self.spellings, _percent_encoded(text)]))
        self._pattern = re.compile("".join(map(_any_spelling, text)))

    def find(self, text: str) -> Iterator[Found]:
        for match in self._pattern.finditer(text):
            yield Found(*match.span(), GIVEN_TEXT, match.start())


def _percent_encoded(text: str) -> str:
    return quote(text, safe="", errors="surrogatepass")


def _any_spelling(character: str) -> str:
    if character.isascii() and (character.isalnum() or character in "-_."):
        return re.escape(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    forms = ["".join(rf"\\{{1,4}}u(?i:{unit})" for unit in units), f"(?i:{_percent_encoded(character)})"]
    if character in _JSON_ESCAPES:
        forms.append(r"\\{1,7}" + re.escape(_JSON_ESCAPES[character]))
    if character == "\n":
        forms.append(r"\r\n")
    return f"(?:{'|'.join([re.escape(character), *forms])})"


class Digest(Struct, frozen=True, array_like=True):
    """Finds a text without holding it. The sum of its characters picks the few places worth hashing."""

    reach: int
    total: int
    salt: bytes
    digest: bytes

    @classmethod
    def of(cls, text: str) -> "Digest":
        salt = os.urandom(16)
        return cls(len(text), sum(map(ord, text)), salt, _salted(salt, text))

    @property
    def is_exact(self) -> bool:
        return True

    def find(self, text: str) -> Iterator[Found]:
        for offset in range(0, len(text) - self.reach + 1, _SCAN_STEP):
            sums = list(accumulate(map(ord, text[offset : offset + _SCAN_STEP + self.reach - 1]), initial=0))
            totals = map(sub, sums[self.reach :], sums)
            for start in [at for at, total in enumerate(totals, offset) if total == self.total]:
                if _salted(self.salt, text[start : start + self.reach]) == self.digest:
                    yield Found(start, start + self.reach, GIVEN_TEXT, start)


def _salted(salt: bytes, text: str) -> bytes:
    return hashlib.sha256(salt + text.encode("utf-8", "surrogatepass")).digest()
