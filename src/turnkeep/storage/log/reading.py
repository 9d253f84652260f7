"""Reads a session's log: its own entries and those it shares with the sessions it was forked from."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count, islice, pairwise
from typing import NamedTuple

from turnkeep.model.entries import Boundary, Damage, Entry, Note
from turnkeep.storage.codec import Codec, Damaged, Escaped, decode_body, resolve, unframe
from turnkeep.storage.database import Source, placeholders
from turnkeep.storage.log import blobs

NUMBER_BITS = 32
MAX_NUMBER = 2**NUMBER_BITS - 1
SEGMENT_ENTRIES = 256
CONTEXT_MARK = "context"
_FIRST_STEPS = 4

# The first and last number of consecutive entries.
Span = tuple[int, int]
# Takes the place of an entry that is damaged or was not asked for, so that the others keep their numbers.
_BLANK = Note("", None)


class Run(NamedTuple):
    first: int
    entries: list[Entry]


class Piece(NamedTuple):
    """Entries `first` to `last` of a session are rows of `log`."""

    log: int
    first: int
    last: int


def position(log: int, number: int) -> int:
    return log << NUMBER_BITS | number


def key_mark(key: str) -> str:
    return "key:" + key


def note_mark(name: str) -> str:
    return "note:" + name


def contains(spans: Sequence[Span], number: int) -> bool:
    index = bisect_right(spans, (number, MAX_NUMBER))
    return index > 0 and number <= spans[index - 1][1]


def clip(spans: Sequence[Span], first: int, last: int = MAX_NUMBER) -> list[Span]:
    return [
        (max(start, first), min(end, last)) for start, end in spans if max(start, first) <= min(end, last)
    ]


class Log:
    """Reads through `source`. Damage is passed over and collected in `damage`."""

    def __init__(self, source: Source, codec: Codec, id: int, base: int) -> None:
        self.source, self.codec, self.id, self.base = source, codec, id, base
        codec.unlock(source, id)
        self.damage: list[Damage] = []
        self.bytes_read = 0  # uncompressed
        self._line = [Piece(id, base + 1, MAX_NUMBER)]  # newest first, and as far back as was needed
        self.steps = 0  # through jumps and forks

    def pieces(self, first: int, last: int) -> list[Piece]:
        """Where entries `first` to `last` are kept, oldest first."""
        return list(self._pieces_back(first, last))[::-1]

    def _pieces_back(self, first: int, last: int) -> Iterator[Piece]:
        for index in count():
            if index == len(self._line) and not self._extend_line():
                return
            log, start, end = self._line[index]
            if max(start, first) <= min(end, last):
                yield Piece(log, max(start, first), min(end, last))
            if start <= first:
                return

    def _extend_line(self) -> bool:
        rows = self.source.query(
            "WITH RECURSIVE line(log, parent, base, depth) AS"
            " (SELECT log, parent, base, 0 FROM logs WHERE log = ?"
            " UNION ALL SELECT logs.log, logs.parent, logs.base, depth + 1 FROM line"
            " JOIN logs ON logs.log = line.parent AND logs.base < line.base WHERE depth < ?)"
            " SELECT log, base FROM line ORDER BY base DESC",
            *(self._line[-1].log, _FIRST_STEPS * len(self._line)),
        )
        self._line += [Piece(log, base + 1, end) for (_, end), (log, base) in pairwise(rows)]
        return len(rows) > 1

    def branch(self, tip: int, floor: int = 1) -> list[Span]:
        """The entries from `floor` on that lead to `tip`, oldest first. Abandoned branches cost nothing."""
        return list(self.branch_back(tip, floor, MAX_NUMBER))[::-1]

    def branch_back(self, tip: int, floor: int = 1, at_once: int = _FIRST_STEPS) -> Iterator[Span]:
        """`branch`, newest first, and read no further than it is asked for."""
        for log, first, _ in self._pieces_back(floor, tip):
            self.steps += 1
            while tip >= first:
                hops = self.source.query(
                    "WITH RECURSIVE hops(position, target, depth) AS (SELECT position, target, 1 FROM jumps"
                    " WHERE position = (SELECT max(position) FROM jumps WHERE position BETWEEN ? AND ?)"
                    " UNION ALL SELECT jumps.position, jumps.target, depth + 1 FROM hops JOIN jumps"
                    " ON jumps.position = (SELECT max(position) FROM jumps"
                    " WHERE position BETWEEN ? AND ? + hops.target) AND jumps.position < hops.position"
                    " WHERE depth < ?) SELECT position, target FROM hops ORDER BY position DESC",
                    *(position(log, first), position(log, tip), position(log, first), position(log, 0)),
                    min(at_once, 2**30),
                )
                self.steps += len(hops)
                for at, target in hops:
                    yield at & MAX_NUMBER, tip
                    tip = min(target, (at & MAX_NUMBER) - 1)
                if len(hops) >= at_once:
                    at_once *= 8
                elif tip >= first:
                    yield first, tip
                    tip = first - 1

    def jump(self, number: int) -> tuple[int, str] | None:
        """The target and reason, if that entry is a jump."""
        for log, _, _ in self._pieces_back(max(number, 1), number):
            sql = "SELECT target, reason FROM jumps WHERE position = ?"
            return next(iter(self.source.query(sql, position(log, number))), None)
        return None

    def jumps(self, head: int) -> dict[int, tuple[int, str]]:
        """The target and reason of every jump, by its number, oldest first."""
        sql = "SELECT position, target, reason FROM jumps WHERE position BETWEEN ? AND ? ORDER BY position"
        return {
            at & MAX_NUMBER: (target, reason)
            for log, first, last in self.pieces(1, head)
            for at, target, reason in self.source.query(sql, position(log, first), position(log, last))
        }

    def marked(self, mark: str, spans: Sequence[Span]) -> Iterator[int]:
        """The numbers within `spans` that carry `mark`, newest first."""
        if not spans:
            return
        name = self.codec.name(mark)
        sql = "SELECT number FROM marks WHERE log = ? AND name = ? AND number BETWEEN ? AND ?"
        sql += " ORDER BY number DESC LIMIT ?"
        for log, first, last in self._pieces_with(name, spans[0][0], spans[-1][1]):
            limit = 4
            while rows := self.source.query(sql, log, name, first, last, limit):
                yield from (number for (number,) in rows if contains(spans, number))
                if len(rows) < limit or not (below := clip(spans, first, rows[-1][0] - 1)):
                    break
                last, limit = below[-1][1], limit * 8

    def _pieces_with(self, name: str, first: int, last: int) -> Iterator[Piece]:
        """Past the first few, one query rules out many logs that lack the mark."""
        pieces = self._pieces_back(first, last)
        yield from islice(pieces, 2)
        size = 1
        while batch := list(islice(pieces, size := min(size * 8, 512))):
            self.steps += len(batch)
            sql = (
                f"SELECT log FROM logs WHERE log IN ({placeholders(batch)})"
                " AND EXISTS (SELECT 1 FROM marks WHERE marks.log = logs.log AND name = ?)"
            )
            having = {log for (log,) in self.source.query(sql, *(piece.log for piece in batch), name)}
            yield from (piece for piece in batch if piece.log in having)

    def marked_on_branch(self, mark: str, tip: int, floor: int = 1) -> Iterator[int]:
        """`marked`, on the way to `tip`. The branch is followed only as far back as the marks lie."""
        spans, first, last = self.branch_back(tip, floor), tip + 1, tip
        for number in self.marked(mark, clip([(1, tip)], floor)):
            while first > number:
                first, last = next(spans, (0, 0))
            if number <= last:
                yield number

    def last_marked(self, mark: str, tip: int, floor: int = 1) -> int:
        return next(self.marked_on_branch(mark, tip, floor), 0)

    def context_start(self, tip: int) -> int:
        """The first entry that the model's context needs on the branch ending at `tip`."""
        for number in self.marked_on_branch(CONTEXT_MARK, tip):
            if isinstance(boundary := self.entry(number), Boundary):
                return boundary.keep_from or number
        return 1

    def entry(self, number: int) -> Entry | None:
        entry = self.read([(number, number)], notes=True)[0].entries[0] if number > 0 else _BLANK
        return None if entry is _BLANK else entry

    def walk(self, spans: Sequence[Span], *, backwards: bool = False, notes: bool = False) -> Iterator[Run]:
        """`read` in bounded steps, for callers that may stop early. Each run is still oldest first."""
        step = SEGMENT_ENTRIES // 4
        while spans:
            if backwards:
                edge = spans[-1][1] - step
                yield from reversed(self.read(clip(spans, edge + 1), notes=notes))
                spans = clip(spans, 1, edge)
            else:
                edge = spans[0][0] + step
                yield from self.read(clip(spans, 1, edge - 1), notes=notes)
                spans = clip(spans, edge)
            step = min(step * 2, SEGMENT_ENTRIES * 8)

    def read(self, spans: Sequence[Span], *, notes: bool = False) -> list[Run]:
        """One run for each span. Notes that need blobs are left blank unless `notes` is set."""
        runs = []
        for group in _near_each_other(spans):
            start = group[0][0]
            stored = self._stored(start, group[-1][1])
            runs += [(first, stored[first - start : last - start + 1]) for first, last in group]
        odd = [
            (entries, index, first + index)
            for first, entries in runs
            if not {Escaped, Damaged}.isdisjoint(map(type, entries))
            for index, entry in enumerate(entries)
            if isinstance(entry, Escaped | Damaged)
        ]
        if odd:
            self._resolve(odd, notes)
        return [Run(first, entries) for first, entries in runs]  # type: ignore[arg-type]

    def _stored(self, first: int, last: int) -> list[Entry | Escaped | Damaged]:
        found: list[Entry | Escaped | Damaged] = []
        for log, start, end in self.pieces(first, last):
            rows = self.source.query_payloads(
                "SELECT position, size, data FROM entries"
                " WHERE position BETWEEN ? AND ? AND position - size < ? ORDER BY position",
                *(
                    position(log, start),
                    position(log, min(end + SEGMENT_ENTRIES, MAX_NUMBER)),
                    position(log, end),
                ),
            )
            damage = Damaged("missing")
            for at, size, data in rows:
                try:
                    row_first = first_number(at, size)
                    body = unframe(self.codec.decrypt(data, log, at & MAX_NUMBER), seed=row_first)
                    entries = decode_body(body)
                except Damaged as error:
                    damage = error
                    continue
                self.bytes_read += len(body)
                found += [damage] * (row_first - first - len(found))
                found += entries[first + len(found) - row_first : end - row_first + 1]
            found += [damage] * (end + 1 - first - len(found))
        return found + [Damaged("missing")] * (last + 1 - first - len(found))

    def _resolve(self, odd: list[tuple[list[Entry | Escaped | Damaged], int, int]], notes: bool) -> None:
        escaped = [entry for entries, index, _ in odd if isinstance(entry := entries[index], Escaped)]
        digests = [digest for entry in escaped if notes or not entry.is_note for digest in entry.digests]
        found = blobs.fetch(self.source, self.codec, digests)
        self.bytes_read += sum(len(found.get(digest, b"")) for digest in digests)
        for entries, index, number in odd:
            entry, entries[index] = entries[index], _BLANK
            if isinstance(entry, Damaged):
                self._report(number, entry.reason)
            elif isinstance(entry, Escaped) and (notes or not entry.is_note or not entry.digests):
                if not all(digest in found for digest in entry.digests):
                    self._report(number, "a blob is missing or damaged")
                try:
                    entries[index] = resolve(entry, found)
                except Damaged as error:
                    self._report(number, error.reason)

    def _report(self, number: int, reason: str) -> None:
        if self.damage and (last := self.damage[-1]).reason == reason and last.last + 1 == number:
            self.damage[-1] = Damage(last.first, number, reason)
        else:
            self.damage.append(Damage(number, number, reason))


def first_number(at: int, size: object) -> int:
    """The number of the first entry in the row at this position."""
    if not isinstance(size, int) or not 1 <= size <= min(SEGMENT_ENTRIES, at & MAX_NUMBER):
        raise Damaged("impossible row size")
    return int((at & MAX_NUMBER) - size + 1)


def _near_each_other(spans: Sequence[Span]) -> list[list[Span]]:
    """Spans that probably share a segment are read together."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and span[0] - groups[-1][-1][1] <= SEGMENT_ENTRIES // 2:
            groups[-1].append(span)
        else:
            groups.append([span])
    return groups
