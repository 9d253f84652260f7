"""The session's folders: the only place where checkpoints read and write."""

import os
import stat
from collections.abc import Sequence

from msgspec import Struct

from turnkeep.model.errors import InvalidInput, LimitExceeded
from turnkeep.storage import disk
from turnkeep.storage.codec import digest_of

MAX_FILE_BYTES = 100 * 2**20
Path = str | os.PathLike[str]


class Snapshot(Struct, frozen=True):
    """A file's state. With no `digest`, there was no file."""

    digest: bytes = b""
    mode: int = 0
    data: bytes | None = None

    @classmethod
    def of(cls, data: bytes, mode: int) -> "Snapshot":
        _check_size(len(data))
        return cls(digest_of(data), mode, data)

    def same_as(self, other: "Snapshot") -> bool:
        return (self.digest, self.mode) == (other.digest, other.mode)

    @property
    def is_intact(self) -> bool:
        """False once the bytes have been redacted or damaged."""
        return not self.digest or (self.data is not None and digest_of(self.data) == self.digest)


class Workspace:
    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._root = folders[0]

    def name_of(self, path: Path) -> str:
        """How a path is stored: resolved, and relative to the session's directory, which may move."""
        try:
            real = os.path.realpath(os.path.join(self._root, os.fsdecode(path)))
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"{path!r:.80} is not a path: {error}") from None
        return os.path.relpath(real, self._root) if _is_inside(real, self._root) else real

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._root, name))

    def checked(self, name: str) -> str:
        """The file's path, if it lies inside the folders and no link on the way leads elsewhere."""
        path = self.path_of(name)
        if "\0" in path or not any(_is_inside(path, folder) for folder in self._folders):
            raise InvalidInput(
                f"{path} is outside the session's folders; add its folder to the session first",
                code="outside_folders",
            )
        if os.path.realpath(path) != path:
            raise InvalidInput(
                f"{path} now goes through a symbolic link; remove the link", code="outside_folders"
            )
        return path

    def look(self, name: str) -> Snapshot:
        path = self.checked(name)
        with disk.operation("read", path):
            try:
                status = os.lstat(path)
            except FileNotFoundError:
                return Snapshot()
            if not stat.S_ISREG(status.st_mode):
                raise InvalidInput(f"{path} is not a regular file, so it cannot be checkpointed")
            _check_size(status.st_size)
            with open(path, "rb") as file:
                return Snapshot.of(file.read(), stat.S_IMODE(status.st_mode))

    def put(self, name: str, snapshot: Snapshot) -> None:
        """Make the file match, in one step."""
        path = self.checked(name)
        if not snapshot.digest:
            disk.remove(path)
            return
        assert snapshot.data is not None
        self.tidy(name)
        disk.make_folders(os.path.dirname(path), 0o777)
        try:
            disk.write(_temporary(path), snapshot.data, snapshot.mode)
            disk.rename(_temporary(path), path)
        except BaseException:
            self.tidy(name)
            raise

    def tidy(self, name: str) -> None:
        """Remove what an interrupted `put` left."""
        if os.path.lexists(temporary := _temporary(self.checked(name))):
            disk.remove(temporary)


def _temporary(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".turnkeep-{digest_of(os.fsencode(name)).hex()[:16]}")


def _is_inside(path: str, folder: str) -> bool:
    return bool(folder) and path.startswith(os.path.join(folder, ""))


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitExceeded(f"a file of {size:,} bytes is past the checkpoint limit of {MAX_FILE_BYTES:,}")
