"""Short names for the directories that sessions work in."""

import re
from collections import Counter
from typing import NamedTuple

from turnkeep.inspection import Project

# Stands in an address for the sessions that have no directory.
NO_FOLDER = "(no folder)"


class Listed(NamedTuple):
    """`hint` is the parent folder that tells it from other projects of its name."""

    project: Project
    hint: str


def project_name(directory: str) -> str:
    return _folders(directory)[0]


def with_hints(projects: list[Project]) -> list[Listed]:
    paths = [_folders(project.directory) for project in projects]
    endings = Counter(path[: depth + 1] for path in paths for depth in range(len(path)))
    listed = []
    for project, path in zip(projects, paths, strict=True):
        depth = next((depth for depth in range(len(path)) if endings[path[: depth + 1]] == 1), len(path) - 1)
        listed.append(Listed(project, path[depth] if depth else ""))
    return listed


def _folders(directory: str) -> tuple[str, ...]:
    """Innermost first. An imported path may be another system's, so both separators count."""
    return tuple(reversed(re.findall(r"[^/\\]+", directory[-1000:]))) or (directory,)
