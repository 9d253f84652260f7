"""Scores a message against a query, and cuts the snippet that shows why it matched."""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from turnkeep.search import words
from turnkeep.search.passages import Passage
from turnkeep.search.query import Query

Spans = list[tuple[int, int]]

SNIPPET_LENGTH = 200
_LEAD = 60
# BM25, with a fixed typical length: statistics of the store would tell one tenant about another.
_SATURATION, _LENGTH_EFFECT, _TYPICAL_LENGTH = 1.2, 0.5, 500
_IN_ORDER_BONUS = 1.5
_WEIGHT_OF_ROLE = {"user": 3.0, "assistant": 2.0}
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


class Match(NamedTuple):
    """`spans` holds, for each term, where it occurs in the folded text of the best passage."""

    score: float
    passage: Passage
    spans: list[Spans]


def match(query: Query, passages: list[Passage]) -> Match | None:
    """None unless each term occurs in one of the passages."""
    matches = []
    for passage in passages:
        text = words.folded(passage.text)
        lowered = text.lower()
        spans = [term.spans(text, lowered) for term in query.terms]
        if not any(spans):
            continue
        damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(text) / _TYPICAL_LENGTH)
        score = sum(len(found) / (len(found) + damping) for found in spans)
        if query.whole and all(spans) and query.whole.spans(text, lowered):
            score *= _IN_ORDER_BONUS
        weight = 1 if passage.tool else _WEIGHT_OF_ROLE.get(passage.role, 1)
        matches.append(Match(score * weight, passage, spans))
    if not matches or not all(map(any, zip(*(found.spans for found in matches), strict=True))):
        return None
    return max(matches, key=lambda found: found.score)


def snippet(found: Match) -> tuple[str, Spans]:
    """One line around the place where most terms meet, and the matches within it."""
    text = found.passage.text
    marks = sorted((start, end, term) for term, spans in enumerate(found.spans) for start, end in spans)
    if not text.isascii():
        ends = words.folded_ends(text)
        marks = [(bisect_right(ends, start), bisect_left(ends, end) + 1, term) for start, end, term in marks]

    def terms_near(mark: tuple[int, int, int]) -> int:
        return len({term for start, _, term in marks if 0 <= start - mark[0] < SNIPPET_LENGTH - _LEAD})

    anchor, anchor_end, _ = max(marks[:200], key=terms_near)
    first = max(0, min(anchor - _LEAD, len(text) - SNIPPET_LENGTH))
    last = max(first + SNIPPET_LENGTH, min(anchor_end, anchor + 2 * SNIPPET_LENGTH))
    if first and (space := text.find(" ", first, min(first + 20, anchor))) > 0:
        first = space + 1
    if last < len(text) and (space := text.rfind(" ", max(last - 20, anchor_end), last)) > 0:
        last = space

    line, at = "…" if first else "", first
    highlights: Spans = []
    for start, end, _ in marks:
        start, end = max(start, at), min(end, last)
        if start < end:
            line = (line + _BLANKS.sub(" ", text[at:start])).lstrip()
            marked = _BLANKS.sub(" ", text[start:end])
            highlights.append((len(line), len(line) + len(marked)))
            line, at = line + marked, end
    return line + _BLANKS.sub(" ", text[at:last]).rstrip() + ("…" if last < len(text) else ""), highlights
