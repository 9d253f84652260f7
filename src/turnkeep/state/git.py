"""Asks git about folders, on one background thread however many sessions want to know."""

import hashlib
import os
import subprocess
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from turnkeep.model.locks import new_lock
from turnkeep.model.project import FolderState
from turnkeep.state.repository import git_folder, without_credentials

MAX_DIFF_BYTES = 2**20
_TIMEOUT_SECONDS = 10
# These would point git at another repository, as they do inside a hook.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Background:
    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="turnkeep-git")
        self._queued: dict[str, Future[FolderState]] = {}
        self._lock = new_lock()

    def look_at(self, folder: str) -> Future[FolderState]:
        """Callers share a look that has not begun, so none gets an answer older than its question."""
        with self._lock:
            if folder not in self._queued:
                self._queued[folder] = self.thread.submit(self._look, folder)
            return self._queued[folder]

    def _look(self, folder: str) -> FolderState:
        with self._lock:
            del self._queued[folder]
        return state_of(folder)


def background() -> Background:
    return _background_of(os.getpid())


@cache
def _background_of(pid: int) -> Background:
    return Background()


def state_of(folder: str) -> FolderState:
    if not os.path.isdir(folder):
        return FolderState(path=folder, error="the folder does not exist")
    try:
        remotes = _git(folder, "remote")
        if remotes is None:
            refused = git_folder(folder) is not None  # as it does one that another user owns
            return FolderState(path=folder, error="git refused to read the repository" if refused else None)
        names = remotes.split()
        url = names and _git(folder, "config", f"remote.{'origin' if 'origin' in names else names[0]}.url")
        head = _git(folder, "rev-parse", "--quiet", "--verify", "HEAD")
        branch = _git(folder, "symbolic-ref", "--quiet", "--short", "HEAD")
        plainly = ("--no-color", "--no-ext-diff", "--no-textconv")
        return FolderState(
            path=folder,
            remote=without_credentials(url.strip()) if url else None,
            branch=branch and branch.strip(),
            head=head and head.strip(),
            diff=_git(folder, "diff", *plainly, "HEAD" if head else "--cached", "--", "."),
        )
    except subprocess.TimeoutExpired:
        return FolderState(path=folder, error=f"git took over {_TIMEOUT_SECONDS} seconds")
    except OSError as error:
        return FolderState(path=folder, error=f"git could not be run: {error.strerror}")


def _git(folder: str, *arguments: str) -> str | None:
    """The output, or None if git has no answer. It takes no lock that the user's own git could trip on."""
    environment = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    options = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "diff.autoRefreshIndex=false")
    with tempfile.TemporaryFile() as output:  # a diff can be larger than memory
        status = subprocess.call(
            ["git", "-C", folder, *options, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=environment,
            timeout=_TIMEOUT_SECONDS,
        )
        output.seek(0)
        text = output.read(MAX_DIFF_BYTES).decode(errors="replace")
        if output.peek(1):  # the digest lets drift show in what was cut
            text += (
                f"\n[Cut off; the rest has the digest {hashlib.file_digest(output, 'sha256').hexdigest()}]"
            )
    return None if status else text
