"""Which of the sessions that have work a worker takes next."""

import heapq
import itertools
from collections import Counter, deque
from collections.abc import Collection, Iterable

from turnkeep.storage.dispatch import Ready

_TENANTS_REMEMBERED = 10_000


class Chooser:
    def __init__(self, max_tries: int) -> None:
        self._max_tries = max_tries
        self._clock = itertools.count(1)
        self._last_served: dict[str, int] = {}

    def choose(self, ready: Iterable[Ready], running: Collection[Ready], room: int) -> list[Ready]:
        """Each place goes to the tenant that has the fewest; among equals, to the longest unserved."""
        queues: dict[str, deque[Ready]] = {}
        for one in self._without_too_many_suspects(ready, running):
            queues.setdefault(one.namespace, deque()).append(one)
        places = Counter(one.namespace for one in running)
        line = [
            (places[tenant], self._last_served.get(tenant, 0), arrival, tenant)
            for arrival, tenant in enumerate(queues)
        ]
        heapq.heapify(line)
        chosen: list[Ready] = []
        while line and len(chosen) < room:
            held, _, arrival, tenant = heapq.heappop(line)
            chosen.append(queues[tenant].popleft())
            served = self._note_served(tenant)
            if queues[tenant]:
                heapq.heappush(line, (held + 1, served, arrival, tenant))
        return chosen

    def _note_served(self, tenant: str) -> int:
        self._last_served.pop(tenant, None)
        if len(self._last_served) >= _TENANTS_REMEMBERED:
            del self._last_served[next(iter(self._last_served))]
        return self._last_served.setdefault(tenant, next(self._clock))

    def _without_too_many_suspects(self, ready: Iterable[Ready], running: Collection[Ready]) -> list[Ready]:
        """A turn that kills its worker takes its neighbours along, and they would all run out of tries.

        So those that have died twice run in ever smaller groups, and on their last try alone.
        """
        taken = {one.log for one in running}
        left = 1 - sum(map(self._suspicion, running))
        allowed = []
        for one in sorted((one for one in ready if one.log not in taken), key=self._suspicion, reverse=True):
            left -= (share := self._suspicion(one))
            if not share or left >= 0:
                allowed.append(one)
        return allowed

    def _suspicion(self, one: Ready) -> float:
        if not one.token or not 2 <= one.tries < self._max_tries:
            return 0
        return 0.25 ** (self._max_tries - one.tries - 1)
