"""The one order of a search's hits, whatever the limit, and the cursors into it.

Titles come first. Then come the messages in windows, newest first, and each window is ranked by score. So a
page of a common word reads one window, not every match.
"""

from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from turnkeep.model.errors import InvalidInput
from turnkeep.search.passages import Document
from turnkeep.search.ranking import Match

WINDOW = 500

# Milliseconds, then the position in the store.
Age = tuple[int, int]
Rank = tuple[int, int, int]
_TITLES = (2**62, 0)


class Found(NamedTuple):
    age: Age
    log: int
    document: Document
    match: Match

    @property
    def rank(self) -> Rank:
        return round(self.match.score * 10_000), *self.age


class Cursor(NamedTuple):
    """It names its window's ends, so that what is written or deleted meanwhile moves no other hit."""

    newest: Age
    oldest: Age
    rank: Rank

    def __str__(self) -> str:
        return ":".join(map(str, chain(*self)))

    @classmethod
    def parse(cls, text: object) -> "Cursor":
        try:
            a, b, c, d, e, f, g = map(int, text.split(":") if isinstance(text, str) else ())
        except ValueError:
            raise InvalidInput(
                f"{text!r:.60} is no cursor; give the last hit of a page, or its `cursor`"
            ) from None
        return cls((a, b), (c, d), (e, f, g))


def in_order(
    titles: Iterator[Found], messages: Iterator[Found], after: Cursor | None
) -> Iterator[tuple[Found, Cursor]]:
    """`titles` come by rank and `messages` by age. Neither is read further than it must be."""
    if after is None or after.newest == _TITLES:
        for one in titles:
            if after is None or one.rank < after.rank:
                yield one, Cursor(_TITLES, _TITLES, one.rank)
    else:
        window = []
        for one in dropwhile(lambda one: one.age > after.newest, messages):
            if one.age < after.oldest:
                messages = chain([one], messages)
                break
            if one.rank < after.rank:
                window.append(one)
        yield from _ranked(window, after.newest, after.oldest)
    while window := list(islice(messages, WINDOW)):
        yield from _ranked(window, window[0].age, window[-1].age)


def _ranked(window: list[Found], newest: Age, oldest: Age) -> Iterator[tuple[Found, Cursor]]:
    for one in sorted(window, key=lambda one: one.rank, reverse=True):
        yield one, Cursor(newest, oldest, one.rank)
