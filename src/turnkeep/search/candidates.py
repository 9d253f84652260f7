"""The logs that may hold a match, last written first, each with the entries that the index names."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from turnkeep.engine.view import Scope
from turnkeep.search import indexing
from turnkeep.storage import search_index
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS
from turnkeep.storage.search_index import Backlog, Condition, Standing

# With more candidates than this, the newest sessions are asked first, in these steps: they may have enough.
_FEW = 2000
_NEWEST_SESSIONS = (1000, 10_000)
_PAGE = 1_000_000


class Candidates(NamedTuple):
    standing: Standing
    numbers: list[int]  # newest first
    pending: Backlog | None  # what the index lacks


def by_recency(
    scope: Scope, condition: Condition, equal_to: dict[str, str | None], *, all_wanted: bool = False
) -> Iterator[Candidates]:
    db, namespace = scope.db, scope.namespace
    # Read ahead of the index, so that what another process indexes meanwhile is seen in one or the other.
    backlog = {
        one.log: one for one in indexing.backlog(db, namespace) if one.streaming or one.indexed < one.head
    }

    def ask(size: int, written_since: int | None = None) -> Iterator[list[int]]:
        return search_index.candidates(db, scope.codec, condition, size, written_since, **equal_to)

    def tiers() -> Iterator[tuple[Iterator[list[int]], int | None]]:
        if not all_wanted and not any(equal_to.values()):
            if len(first := next(ask(_FEW), [])) < _FEW:
                yield iter([first]), None
                return
            for count in _NEWEST_SESSIONS:
                if (since := search_index.time_of_nth_newest(db, namespace, count)) is not None:
                    yield ask(_PAGE, since), since
        yield ask(_PAGE), None

    seen: set[int] = set()
    for pages, since in tiers():
        by_log = groupby(chain.from_iterable(pages), lambda at: at >> NUMBER_BITS)
        numbers = {log: [at & MAX_NUMBER for at in own] for log, own in by_log if log not in seen}
        standings = search_index.standings(db, namespace, list((numbers.keys() | backlog.keys()) - seen))
        for standing in sorted(standings, reverse=True):
            if since is None or standing.sorted_at >= since:
                seen.add(standing.log)
                own, pending = numbers.get(standing.log, []), backlog.get(standing.log)
                yield Candidates(standing, [n for n in own if not pending or n <= pending.indexed], pending)
