"""File operations, each open to fault injection and each failing with a `StorageError`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from turnkeep.storage import faults
from turnkeep.storage.failures import from_os_error

# WAL needs memory shared between all users of a file, which these cannot promise.
_SHARED_FILESYSTEMS = re.compile(
    r"nfs\d?|cifs|smb\w*|afpfs|webdav|9p|virtiofs|vboxsf|vmhgfs|prl_fs|drvfs|ceph|lustre|gpfs|afs|fakeowner"
    r"|glusterfs|fuse(\..*)?"
)


@contextmanager
def operation(name: str, path: str) -> Iterator[None]:
    try:
        faults.check(name, path)
        yield
    except OSError as error:
        raise from_os_error(error, path) from error


def make_folders(path: str, mode: int = 0o700) -> None:
    """Create `path` and its missing parents. Unlike `os.makedirs`, all of them get `mode`."""
    if os.path.isdir(path) or os.path.dirname(path) == path:
        return
    make_folders(os.path.dirname(path), mode)
    with operation("mkdir", path):
        os.makedirs(path, mode, exist_ok=True)


def create_private(path: str) -> None:
    """Create an empty file for this user alone. An existing file is never opened: see `sqlite.py`."""
    if not os.path.lexists(path):
        with operation("write", path), suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def write(path: str, data: bytes, mode: int = 0o600) -> None:
    """Write a new file, through to the disk."""
    with (
        operation("write", path),
        open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        file.write(data)
        file.flush()
        os.chmod(path, mode)
        os.fsync(file.fileno())


def rename(source: str, target: str) -> None:
    with operation("rename", target):
        os.replace(source, target)
        _sync_folder_of(target)


def remove(path: str) -> None:
    """Remove a file if it is there."""
    with operation("remove", path), suppress(FileNotFoundError):
        os.remove(path)
        _sync_folder_of(path)


def _sync_folder_of(path: str) -> None:
    if sys.platform != "win32":
        folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def filesystem_of(path: str) -> str:
    """The type of the filesystem that holds the absolute `path`, or "" if there is no telling."""
    if path.startswith("\\\\"):
        return "smb"
    found, longest = "", -1
    for mount, kind in _mounts():
        if len(mount) >= longest and (path + "/").startswith(mount.rstrip("/") + "/"):
            found, longest = kind, len(mount)
    return found


def is_shared(filesystem: str) -> bool:
    """Whether this is a network or shared-folder filesystem."""
    return _SHARED_FILESYSTEMS.fullmatch(filesystem) is not None


def _mounts() -> list[tuple[str, str]]:
    with suppress(OSError):
        if sys.platform == "darwin":
            import subprocess

            listing = subprocess.run(["/sbin/mount"], capture_output=True, text=True, check=False).stdout
            return re.findall(r" on (.+) \((\w+)", listing)
        with open("/proc/self/mounts", errors="surrogateescape") as table:
            return [(fields[1].replace("\\040", " "), fields[2]) for fields in map(str.split, table)]
    return []
