"""A query: words and "quoted phrases", all of which a message must hold. No query is a syntax error."""

import re
from collections.abc import Iterator

from turnkeep.model.errors import InvalidInput, LimitExceeded
from turnkeep.model.values import printable
from turnkeep.search import words
from turnkeep.storage.search_index import Choice, Condition

MAX_QUERY_LENGTH = 10_000
# The words past these narrow the field no further, and the check against the text covers them.
_INDEXED_WORDS = 32
_MATCHES_COUNTED = 50
_NAME_SIGNS = re.compile(r"(?<=[^\W_])(\+\+|#)$")  # as in C++ and F#
_PHRASE_OR_WORD = re.compile(r'["“”]([^"“”]*)["“”]|[^\s"“”]+')


class Term:
    """Words that must follow each other. With `is_prefix`, the last may go on; `signs` must follow it."""

    def __init__(self, found: list[str], is_prefix: bool, signs: str = "") -> None:
        self._words, self._is_prefix, self._signs = found, is_prefix, signs
        groups = (f"({re.escape(word.lower())})" for word in found)
        self._pattern = re.compile(r"[\W_]*?".join(groups) + re.escape(signs))
        self.is_phrase, self.longest_word = len(found) > 1, max(found, key=len, default="").lower()
        # In JSON, an escape such as \n may lie between two words.
        self.may_be_in = re.compile(r"(?:\\[nrtbf]|[\W_])*?".join(re.escape(w.lower()) for w in found)).search

    @property
    def is_one_key(self) -> bool:
        """Whether a message has it exactly if the index says so."""
        if self._signs:
            return False
        [word, *rest] = self._words
        if rest or words.is_unspaced(word):
            return not rest and len(word) <= 2
        return len(word) < words.WORD_LENGTH and len(words.parts_of(word)) == 1

    def choices(self) -> Iterator[Choice]:
        for index, word in enumerate(self._words, 1):
            if words.is_unspaced(word):
                yield [words.pairs_of(word)[:-1][:_INDEXED_WORDS] or [word + "*"]]
                continue
            star = "*" if self._is_prefix and index == len(self._words) else ""
            *first, last = map(words.key_of, words.parts_of(word))
            yield [[words.key_of(word) + star], *([[*first, last + star]] if first else [])]

    def spans(self, text: str, lowered: str) -> list[tuple[int, int]]:
        """Where it occurs in this folded text."""
        spans: list[tuple[int, int]] = []
        start = 0
        while len(spans) < _MATCHES_COUNTED and (match := self._pattern.search(lowered, start)):
            edges = [edge for group in range(len(self._words)) for edge in match.span(group + 1)]
            if all(words.is_edge(text, edge) for edge in (edges[:-1] if self._is_prefix else edges)):
                spans.append(match.span())
                start = match.end()
            else:
                start = match.start() + 1
        return spans


class Query:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidInput(f"a query is text, not a {type(text).__name__}")
        if len(text) > MAX_QUERY_LENGTH:
            raise LimitExceeded(f"the query has {len(text):,} characters; use at most {MAX_QUERY_LENGTH:,}")
        text = words.composed(printable(text))
        tokens = [words.folded(match[0]) for match in _PHRASE_OR_WORD.finditer(text)]
        self.terms = [term for token in tokens if (term := _term(token, is_alone=len(tokens) == 1))]
        # Messages that hold the words in the order given rank higher.
        all_words = words.WORD.findall(words.folded(text))
        self.whole = Term(all_words, False) if all_words and len(self.terms) > 1 else None
        self.condition: Condition = [choice for term in self.terms for choice in term.choices()]
        self.is_decided_by_index = len(self.condition) <= _INDEXED_WORDS and all(
            term.is_one_key for term in self.terms
        )
        del self.condition[_INDEXED_WORDS:]
        self.has_prefix = any(key[-1] == "*" for choice in self.condition for keys in choice for key in keys)
        self.phrases = [term for term in self.terms if term.is_phrase]

    def may_match(self, text: str) -> bool:
        """A quick look for the phrases, which the index cannot vouch for, in text that is not yet cleaned."""
        if "\\u" in text or "\x1b" in text:
            return True
        lowered = (text if text.isascii() else words.folded(words.composed(text))).lower()
        for phrase in self.phrases:  # noqa: SIM110  # a generator would cost as much as the search
            if not phrase.may_be_in(lowered):
                return False
        return True


def _term(token: str, *, is_alone: bool) -> Term | None:
    """Signs with no word, such as ->, are looked for as they are, unless they may just be punctuation."""
    bare = token.strip('"“” ')
    if found := words.WORD.findall(token):
        signs = _NAME_SIGNS.search(bare)
        return Term(found, token.endswith("*"), signs[0] if signs else "")
    return Term([], False, bare) if bare.strip("*") and (is_alone or token != bare) else None


def satisfies(keys: set[str], condition: Condition) -> bool:
    """What the index would say of a message with these keys."""

    def has(key: str) -> bool:
        return any(held.startswith(key[:-1]) for held in keys) if key.endswith("*") else key in keys

    return all(any(all(map(has, option)) for option in choice) for choice in condition)
