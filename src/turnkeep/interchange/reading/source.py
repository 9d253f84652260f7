"""One file offered for import."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Self

from turnkeep.interchange.reading.database import SQLITE_MAGIC, Database, is_live
from turnkeep.interchange.reading.lazy import LazyArray
from turnkeep.interchange.reading.records import Record, read_records
from turnkeep.interchange.reading.unpacking import unpack, unpacker_for
from turnkeep.model.errors import InvalidInput

_SAMPLE_RECORDS = 40
_MAX_LAYERS = 4
_MAX_PROBLEMS = 100
_WORDY_KEYS = frozenset(
    {"message", "messages", "content", "text", "parts", "prompt", "summary", "items", "history", "output"}
)

Memo = dict[object, Any]  # what importers work out once for all the files of an import


class Source:
    """A file's content, as a `database` or as JSON `records`, and the problems met in reading it."""

    def __init__(
        self, path: Path, on_progress: Callable[[int], None] | None = None, memo: Memo | None = None
    ) -> None:
        self.path = path
        self.memo: Memo = {} if memo is None else memo
        self.version = ""  # of the tool that wrote it
        self.notes: list[str] = []
        self.unknown: Counter[str] = Counter()  # what may hold conversation and was not understood
        self.time_ms = 0  # when the file was last changed
        self.looks_like_json = False
        self._on_progress = on_progress
        self.problems: list[str] = []
        self.database: Database | None = None
        # The first few values, by which importers recognise their format.
        self.sample: list[Any] = []
        self._records: Iterator[Record] = iter(())
        self._file: IO[bytes] | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._open()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.sample = self.objects = []
        self._records = iter(())
        self._cleanup.close()

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The JSON objects among the first few values, or the first few of an array."""
        values = self.sample
        if values and all(isinstance(value, list | LazyArray) for value in values):
            values = list(values[0][:_SAMPLE_RECORDS])
        return [value for value in values if isinstance(value, dict)]

    def having(self, *keys: str) -> list[dict[str, Any]]:
        """Those of `objects` with any of these keys. Each importer asks of each file, and mostly in vain."""
        if self._keys.isdisjoint(keys):
            return []
        return [value for value in self.objects if not value.keys().isdisjoint(keys)]

    @cached_property
    def _keys(self) -> set[str]:
        return set().union(*self.objects)

    def advance(self) -> None:
        """Say how far the reading has come."""
        if self._on_progress and self._file:
            self._on_progress(self._file.tell())

    def records(self) -> Iterator[Record]:
        """Each JSON value with its line. Can be read once."""
        return self._records

    def ends_mentioning(self, text: str) -> bool:
        """Whether `text` occurs near the end of the file."""
        if not self._file:
            return False
        position = self._file.tell()
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - 2**22))
        found = text.encode() in self._file.read()
        self._file.seek(position)
        return found

    def report(self, where: int | str, problem: str) -> None:
        """Note a gap or fault at a line number, or at a place named in words."""
        if len(self.problems) < _MAX_PROBLEMS:
            place = f"line {where}" if isinstance(where, int) else where
            self.problems.append(f"{place}: {problem}" if place else problem)
        elif len(self.problems) == _MAX_PROBLEMS:
            self.problems.append("further problems are not listed")

    def note(self, text: str) -> None:
        if len(self.notes) < _MAX_PROBLEMS and text not in self.notes:
            self.notes.append(text)

    def not_understood(self, what: str, value: object) -> None:
        """Count a record of an unknown kind, if it may hold conversation. Formats gain new ones monthly."""
        if _has_words(value, 4):
            self.unknown[what[:80]] += 1

    def _open(self) -> None:
        path = Path(os.path.realpath(self.path)) if self.path.is_symlink() else self.path
        self.time_ms = max(0, path.stat().st_mtime_ns // 10**6)
        # Closing a plain handle on a database would drop any lock that this process holds on it.
        if not is_live(path):
            file: IO[bytes] = self._cleanup.enter_context(path.open("rb", buffering=2**16))
            for layer in range(_MAX_LAYERS + 1):
                head = file.read(64)
                file.seek(0)
                if not (unpacker := unpacker_for(head)):
                    break
                if layer == _MAX_LAYERS:
                    raise InvalidInput("it is packed too many times over; unpack it first")
                path = self._scratch / f"layer-{layer}"
                output = self._cleanup.enter_context(path.open("w+b"))
                if problem := unpack(unpacker, file, output):
                    self.report("", problem)
                file = output
                file.seek(0)
            if not head.startswith(SQLITE_MAGIC):
                self._file = file
                self.looks_like_json = bool(re.match(rb'[\s\0\xef\xbb\xbf]*(\{\s*"|\[\s*[{\[])', head))
                records = read_records(file, self.report)
                first = list(islice(records, _SAMPLE_RECORDS))
                self.sample = [value for _, value in first]
                self._records = chain(first, records)
                return
        self.database = Database(path, self._scratch)
        self._cleanup.callback(self.database.close)

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="turnkeep-")))


def _has_words(value: object, depth: int) -> bool:
    if isinstance(value, str):
        return value.count(" ", 0, 500) > 2
    if isinstance(value, dict) and any(value.get(key) for key in _WORDY_KEYS):
        return True
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and any(_has_words(item, depth - 1) for item in inner)


def file_within(folder: Path, reference: str) -> Path | None:
    """The regular file that a transcript's `reference` names, unless it lies outside `folder`."""
    try:
        root = folder.resolve()
        target = (root / reference).resolve()
        return target if target.is_relative_to(root) and target.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None
