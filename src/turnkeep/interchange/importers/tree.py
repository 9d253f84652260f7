"""For formats whose records name their parent."""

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
    ahead: list[_Line] = []
    seen: set[object] = set()
    while item := (ahead.pop(0) if ahead else next(lines, None)):
        parent = item[1].get(parent_key)
        if type(parent) is str and parent not in seen:
            ahead += islice(lines, _LOOK_AHEAD - len(ahead))
            for ancestor in _ancestors(item[1], ahead, id_key, parent_key):
                ahead.remove(ancestor)
                seen.add(ancestor[1][id_key])
                yield ancestor
        if type(id := item[1].get(id_key)) is str:
            seen.add(id)
        yield item


def _ancestors(record: Json, candidates: list[_Line], id_key: str, parent_key: str) -> list[_Line]:
    """Oldest first. In a cycle there are none: file order stands, and the first record is reported."""
    by_id = {as_text(item[1].get(id_key)): item for item in reversed(candidates)}
    by_id.pop("", None)
    lineage: list[_Line] = []
    parent = record[parent_key]
    while item := by_id.pop(parent, None):
        lineage.append(item)
        parent = as_text(item[1].get(parent_key))
    return [] if parent == record.get(id_key) else lineage[::-1]


def report_gap(source: Source, line: int, parent: object, at_start: bool) -> Json:
    """Report a parent that is missing or part of a cycle. Returns a marker to keep in the log."""
    outcome = "the session starts here" if at_start else "it was joined to the record before it"
    source.report(line, f"its parent {parent!s:.60} is missing or forms a cycle; {outcome}")
    return {"type": "gap", "missing_parent": parent}
