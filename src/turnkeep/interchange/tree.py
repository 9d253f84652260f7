"""For formats whose records name their parent."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from turnkeep.interchange.fields import Json, as_array, as_text
from turnkeep.interchange.reading.source import Source

_LOOK_AHEAD = 64
_Line = tuple[int, Json]


def json_objects(source: Source) -> Iterator[_Line]:
    """The records that are objects. An array of them, as `jq --slurp` makes, reads the same."""
    for line, value in source.records():
        if type(value) is dict:
            yield line, value
        elif (elements := as_array(value)) and all(isinstance(element, dict) for element in elements):
            yield from ((line, element) for element in elements)
        else:
            source.report(line, f"{value!r:.40} is not a record and was left out")


def parents_first(lines: Iterable[_Line], id_key: str, parent_key: str) -> Iterator[_Line]:
    """`lines` in file order, but for a parent written shortly after its child, which moves ahead of it."""
    lines = iter(lines)
    window: deque[_Line] = deque()
    waiting: dict[str, _Line] = {}
    moved: set[int] = set()
    seen: set[str] = set()
    while True:
        for item in islice(lines, _LOOK_AHEAD - len(window)):
            window.append(item)
            if (key := as_text(item[1].get(id_key))) and key not in seen:
                seen.add(key)
                waiting[key] = item
        if not window:
            return
        item = window.popleft()
        if id(item) in moved:
            moved.remove(id(item))
            continue
        if waiting.get(key := as_text(item[1].get(id_key))) is item:
            del waiting[key]
        lineage = [item]
        while parent := waiting.pop(as_text(lineage[-1][1].get(parent_key)), None):
            lineage.append(parent)
            moved.add(id(parent))
        if len(lineage) > 1 and lineage[-1][1].get(parent_key) == key:
            # A cycle: file order stands, and the first record is reported for its parent.
            lineage.sort(key=lambda line: -line[0])
        yield from reversed(lineage)


def report_gap(source: Source, line: int, parent: object, at_start: bool) -> Json:
    """Report a parent that is missing or part of a cycle. Returns a marker to keep in the log."""
    outcome = "the session starts here" if at_start else "it was joined to the record before it"
    source.report(line, f"its parent {parent!s:.60} is missing or forms a cycle; {outcome}")
    return {"type": "gap", "missing_parent": parent}
