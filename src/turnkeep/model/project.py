"""How a project stood when a session started, and what has changed since."""

from datetime import datetime

from msgspec import Struct


class FolderState(Struct, frozen=True, kw_only=True):
    """Outside a git repository, all but `path` is None. `error` says why git could not tell."""

    path: str
    remote: str | None = None
    branch: str | None = None
    head: str | None = None
    diff: str | None = None
    error: str | None = None


class ProjectSnapshot(Struct, frozen=True, kw_only=True):
    """`buffers` is the text of unsaved files, by path."""

    taken_at: datetime
    folders: list[FolderState]
    buffers: dict[str, str] = {}
    environment: dict[str, str] = {}


class Drift(Struct, frozen=True):
    """`what` is a field of the `FolderState` of `folder`, or with no folder a key of the environment."""

    what: str
    was: str | None
    now: str | None
    folder: str | None = None
