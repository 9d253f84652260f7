"""Splits text into the words that the index holds. A change here needs a migration that empties the index."""

import re
import unicodedata
from itertools import accumulate, chain

WORD_LENGTH = 40
# Scripts written without spaces, or with particles joined on: Thai, Lao, Myanmar, Khmer, kana, Han, Hangul.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
)
_LETTER = rf"[^\W_{_UNSPACED}]"
WORD = re.compile(rf"{_LETTER}+|[{_UNSPACED}]+")
_is_letter = re.compile(_LETTER).match
is_unspaced = re.compile(f"[{_UNSPACED}]").match
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z0-9]+|[0-9]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_ACCENTS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f]")
_SEPARATORS = bytes(code if code > 127 or chr(code).isalnum() else ord(" ") for code in range(256))
_TOKENS_REMEMBERED = 2**15


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        bare = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code))))
        # ASCII keeps its case, which shows where the parts of an identifier meet.
        self[code] = folded = bare if bare.isascii() else bare.casefold()
        return folded


_FOLDING = _Folding(str.maketrans(dict(zip("øØłŁđĐı’", "oOlLdDi'", strict=True))))
_FOLDING.update(str.maketrans({"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe"}))


def composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """Composed text without accents or width variants. `lower()` keeps the result's length."""
    return text if text.isascii() else _NOT_ASCII.sub(lambda run: run[0].translate(_FOLDING), text)


def folded_ends(text: str) -> list[int]:
    """For each character of `text`, where it ends in `folded(text)`."""
    return list(accumulate(len(_FOLDING[ord(character)]) for character in text))


def parts_of(word: str) -> list[str]:
    """The parts of an identifier such as parseHTTPHeader or sha256. A hash has none but itself."""
    parts = _PART.findall(word)
    return [word] if sum(map(str.isdigit, parts)) > 2 or len(word) > 2 * WORD_LENGTH else parts


def pairs_of(run: str) -> list[str]:
    """Unspaced text is indexed as overlapping pairs of characters, and its last one alone."""
    return [run[start : start + 2] for start in range(len(run))]


def key_of(word: str) -> str:
    return word[:WORD_LENGTH].lower()


class _KeysOfTokens(dict[bytes, tuple[str, ...]]):
    """A token is what lies between ASCII separators. Most recur, so their keys are remembered."""

    def __missing__(self, token: bytes) -> tuple[str, ...]:
        keys: list[str] = []
        for word in WORD.findall(token.decode()):
            if is_unspaced(word):
                keys += pairs_of(word)
            else:
                word = word[: 3 * WORD_LENGTH]
                keys += map(key_of, {word, *parts_of(word)})
        if len(token) > WORD_LENGTH:
            return tuple(keys)
        if len(self) >= _TOKENS_REMEMBERED:
            self.clear()
        return self.setdefault(token, tuple(keys))


_KEYS_OF_TOKENS = _KeysOfTokens()


def keys_in(text: str) -> set[str]:
    """What the index holds for this folded text."""
    tokens = set(text.encode().translate(_SEPARATORS).split())
    return set(chain.from_iterable(map(_KEYS_OF_TOKENS.__getitem__, tokens)))


def is_edge(text: str, at: int) -> bool:
    """Whether a word, or a part of one, begins or ends here in this folded text."""
    if at == 0 or not (_is_letter(text, at - 1) and _is_letter(text, at)):
        return True
    start = at - 1
    while start and at - start <= 2 * WORD_LENGTH and _is_letter(text, start - 1):
        start -= 1
    word = WORD.findall(text, start, at + 2 * WORD_LENGTH)[0]  # a longer one has no parts
    return at - start in accumulate(map(len, parts_of(word)))
