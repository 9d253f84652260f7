"""What a Codex rollout keeps in other files: the history that it goes on from, and its name."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from turnkeep.interchange.fields import Json, as_count, as_object, as_text, json_column
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.reading.source import Memo, Source, file_within

_FOLDERS = ("sessions", "archived_sessions")
# A revert starts a second file, whose name has an id of its own after the thread's.
_NAME = re.compile(r"rollout-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-([^._]+)(?:_([^.]+))?\.jsonl")
INDEX = "session_index.jsonl"


class Home:
    """Codex's folder, or for a rollout that was copied out of it, the folder that it lies in."""

    def __init__(self, root: Path, patterns: tuple[str, ...]) -> None:
        self._root, self._patterns = root, patterns

    @staticmethod
    def of(path: Path, memo: Memo) -> "Home":
        folder = root = path.absolute().parent
        if ("codex", folder) not in memo:
            while root.name.isdigit():
                root = root.parent
            patterns: tuple[str, ...] = ("rollout-*", "*/*/*/rollout-*")[: 1 + (root != folder)]
            if root.name in _FOLDERS:
                root, patterns = root.parent, tuple(f"{name}/**/rollout-*" for name in _FOLDERS)
            memo["codex", folder] = memo.setdefault(("codex", root, patterns), Home(root, patterns))
        home: Home = memo["codex", folder]
        return home

    @cached_property
    def _rollouts(self) -> dict[str, list[Path]]:
        """By each id in their names, oldest first."""
        found: dict[str, list[Path]] = {}
        paths = [path for pattern in self._patterns for path in self._root.glob(pattern)]
        named = [(match[2] or "", path, match) for path in paths if (match := _NAME.match(path.name))]
        for _, path, match in sorted(named, key=lambda one: (bool(one[0]), one[1].name)):
            for id in filter(None, match.groups()):
                found.setdefault(id, []).append(path)
        return found

    @cached_property
    def names(self) -> dict[str, str]:
        if not (path := file_within(self._root, INDEX)):
            return {}
        with Source(path) as source:
            return {
                as_text(one.get("id")): as_text(one.get("thread_name")) for _, one in json_objects(source)
            }

    def is_superseded(self, path: Path) -> bool:
        """Whether its thread went on in another file."""
        files = self._rollouts.get(thread_of(path), [])
        return len(files) > 1 and _NAME.findall(files[-1].name) != _NAME.findall(path.name)

    def lineage(self, header: Json, path: Path) -> tuple[list[tuple[Path, int]], Json | None]:
        """The files that come before, oldest first, each with the ordinal at which it ends.

        Also the pointer at which the way back broke off, if it did.
        """
        pieces: list[tuple[Path, int]] = []
        seen = {path.name}
        while pointer := as_object(header.get("history_base")):
            end = as_count(pointer.get("end_ordinal_exclusive"))
            found = [
                (_ends_there(file, pointer), -rank, file, first)
                for rank, candidate in enumerate(self._rollouts.get(as_text(pointer.get("thread_id")), []))
                if candidate.name not in seen and (file := file_within(self._root, str(candidate)))
                if (first := _first_record(file)) and as_count(first.get("ordinal")) < end
                if not _is_later(candidate, path)
            ]
            if not found:
                return pieces[::-1], pointer
            *_, file, first = max(found, key=lambda one: one[:2])
            pieces.append((file, end))
            seen.add(file.name)
            header, path = as_object(first.get("payload")), file
        return pieces[::-1], None


def thread_of(path: Path) -> str:
    return match[1] if (match := _NAME.match(path.name)) else ""


def records_before(path: Path, end: int, into: Source) -> Iterator[Json]:
    """By ordinal, which unlike the byte offset survives other line ends and compression."""
    last = -1
    with Source(path) as source:
        for _, record in json_objects(source):
            if (last := as_count(record.get("ordinal")) or last + 1) >= end:
                break
            yield record
    if last < end - 1:
        into.report("", f"its earlier history in {path.name} breaks off after record {last} of {end - 1}")


def _is_later(one: Path, other: Path) -> bool:
    return thread_of(one) == thread_of(other) and "_" in one.name and one.name > other.name


def _first_record(path: Path) -> Json:
    with Source(path) as source:
        return next(iter(source.objects), {})


def _ends_there(path: Path, pointer: Json) -> bool:
    """Tells the files of one thread apart: the record at the offset has the next ordinal, or none follows."""
    offset = as_count(pointer.get("end_byte_offset"))
    with path.open("rb") as file:
        file.seek(offset)
        following = as_object(json_column(file.readline(2**24)))
    return path.stat().st_size == offset or following.get("ordinal") == pointer.get("end_ordinal_exclusive")
