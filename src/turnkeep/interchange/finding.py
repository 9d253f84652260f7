"""Finds the files to import: under the paths given, or where the installed tools keep them."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from turnkeep.interchange.reading.database import SIDECARS
from turnkeep.interchange.registry import importers
from turnkeep.model.errors import InvalidInput

PathName = str | os.PathLike[str]

_NOT_ENTERED = frozenset({".git", "node_modules", "__pycache__"})


class Found(NamedTuple):
    path: str
    size: int
    named: bool
    trouble: str = ""


def default_locations() -> list[tuple[str, Path]]:
    """The format and path of each place where an installed tool keeps its sessions."""
    return [
        (name, place)
        for name, module in importers().items()
        for place in module.locations()
        if place.exists()
    ]


def find_files(paths: Iterable[PathName], on_folder: Callable[[str], object] = str) -> Iterator[Found]:
    """Each file once. Links are followed when they are named, and not when a folder holds them."""
    seen: set[str] = set()
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise InvalidInput(f"a path is text or a Path, not {given!r:.60}")
        path = os.path.expanduser(os.fsdecode(given))
        try:
            status = os.stat(path)
        except (OSError, ValueError) as error:
            yield Found(path, 0, True, why_unreadable(error))
            continue
        if stat.S_ISDIR(status.st_mode):
            files = _walk(path, on_folder, named=True)
        else:
            trouble = "" if stat.S_ISREG(status.st_mode) else "it is no regular file; save it to one first"
            files = iter([Found(path, status.st_size, True, trouble)])
        for file in files:
            if (absolute := os.path.abspath(file.path)) not in seen:
                seen.add(absolute)
                yield file


def _walk(folder: str, on_folder: Callable[[str], object], *, named: bool) -> Iterator[Found]:
    on_folder(folder)
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: (entry.is_dir(follow_symlinks=False), entry.name))
    except OSError as error:
        yield Found(folder, 0, named, why_unreadable(error))
        return
    names = {entry.name for entry in entries}
    for entry in entries:
        if entry.is_symlink():
            yield Found(entry.path, 0, False, "it is a link; name it on its own to follow it")
        elif entry.is_dir():
            yield from () if entry.name in _NOT_ENTERED else _walk(entry.path, on_folder, named=False)
        elif entry.is_file() and not (
            entry.name.endswith(SIDECARS) and entry.name.rpartition("-")[0] in names
        ):
            try:
                yield Found(entry.path, entry.stat().st_size, False)
            except OSError as error:
                yield Found(entry.path, 0, False, why_unreadable(error))


def why_unreadable(error: Exception) -> str:
    return f"it cannot be read: {getattr(error, 'strerror', None) or error}"
