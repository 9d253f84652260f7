"""The mark in a file written for another agent, by which a later import finds the session to continue.

It is in the file and not in the store, so that an export changes nothing and works on a read-only store.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from turnkeep.model.entries import Boundary, Entry
from turnkeep.model.messages import Message

FIELD = "turnkeep"


class Marker(Struct):
    session: str
    message: str  # the id of its last message: unguessable, so a stranger's file cannot write into a session
    head: int
    written_as: str  # the tool's id. The tool's forks copy the marker under another
    written_at: int
    last_time: int = 0  # of the last message written. What the tool adds is later

    @staticmethod
    def of(record: object) -> "Marker | None":
        if not isinstance(record, dict) or FIELD not in record:
            return None
        try:
            return msgspec.convert(record[FIELD], Marker)
        except msgspec.ValidationError:
            return None


def distinct_times(branch: Iterable[tuple[int, Entry]], before_ms: int) -> dict[int, int]:
    """By entry number, the times that are written. Tools drop or change ids, but all keep times."""
    times, last = {}, 10**12
    for number, entry in branch:
        if isinstance(entry, Message | Boundary):
            times[number] = last = max(entry.time_ms, last + 1)
    for number in reversed(times):
        times[number] = before_ms = min(times[number], before_ms - 1)
    return times
