"""Names the git repository around a folder in a way that survives a move. It reads files and runs no git."""

import hashlib
import os
import re
import time
from functools import lru_cache

_REMEMBER_SECONDS = 2
_READ_LIMIT = 2**16


def identity_of(directory: str) -> str:
    """Two digests, "<remote>:<birth>", of which one may be empty. Outside a repository, no text."""
    return _identity(directory, time.monotonic() // _REMEMBER_SECONDS)


@lru_cache(maxsize=256)
def _identity(directory: str, _period: float) -> str:
    if (git := git_folder(directory)) is None:
        return ""
    remote = _remote_in(_text(git, "config"))
    # The first line of the reflog tells a repository with no remote from every other.
    birth = _text(git, "logs", "HEAD").partition("\n")[0]
    return f"{_digest(_place_of(remote))}:{_digest(birth)}" if remote or birth else ""


def git_folder(directory: str) -> str | None:
    while not os.path.exists(git := os.path.join(directory, ".git")):
        if (parent := os.path.dirname(directory)) == directory:
            return None
        directory = parent
    if os.path.isdir(git):
        return git
    linked = os.path.join(directory, _text(git).removeprefix("gitdir:").strip())  # a worktree or submodule
    return os.path.join(linked, _text(linked, "commondir").strip())


def _text(*parts: str) -> str:
    try:
        if not os.path.isfile(path := os.path.join(*parts)):
            return ""
        with open(path, "rb") as file:
            return file.read(_READ_LIMIT).decode(errors="replace")
    except (OSError, ValueError):
        return ""


def _remote_in(config: str) -> str:
    urls: dict[str, str] = dict(re.findall(r'(?m)^\[remote "(.*)"\][^[]*?^\s*url\s*=\s*(\S+)', config))
    return urls.get("origin") or next(iter(urls.values()), "")


def without_credentials(url: str) -> str:
    """A token can be the user, the password or a parameter, so all three go."""
    scheme, separator, rest = url.rpartition("://")
    if not separator and ":" not in rest:
        return url  # a path
    return scheme + separator + re.split("[?#]", rest.rpartition("@")[2])[0]


def _place_of(url: str) -> str:
    """The same for a remote's HTTPS and SSH forms."""
    place = without_credentials(url).rpartition("://")[2].replace(":", "/")
    return place.rstrip("/").removesuffix(".git").lower()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10] if text else ""
