"""What the user has allowed a session's tools to do. This records decisions; it enforces none."""

import os
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from turnkeep.engine.view import View
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import checked_id
from turnkeep.state import checks, details, hosts
from turnkeep.state.checks import Directory
from turnkeep.storage.codec import Codec, fingerprint
from turnkeep.storage.database import Transaction
from turnkeep.storage.records import Records

Kind = Literal["write", "write_anywhere", "host", "unsandboxed", "temp_directory"]

GRANT = "grant"


class Grant(Struct, frozen=True):
    """One decision. `target` is a resolved path or a host pattern; `requested` is the path as given.

    A grant that an import brought is not `active`: it allows nothing until it is granted again.
    """

    kind: Kind
    target: str = ""
    requested: str = ""
    active: bool = True


def store_grants(tx: Transaction, codec: Codec, log: int, grants: Iterable[Grant]) -> None:
    """Write grants as they are, active or not."""
    for grant in grants:
        Records(codec, log, GRANT, Grant).put(tx, _key(grant), grant)


def _key(grant: Grant) -> str:
    if grant.kind == "temp_directory":  # a session has one
        return grant.kind
    return f"{grant.kind}:{fingerprint(grant.target).hex()[:32]}"


class Grants:
    """`session.grants`. Each check reads the store, so a revocation by another worker holds at once.

    A rewind leaves grants alone, and a fork starts with none.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._records = view.records(GRANT, Grant)

    def all(self) -> list[Grant]:
        """Every grant, active or not."""
        grants = (grant for _, grant in self._records.items(self._view.db))
        return sorted(grants, key=lambda grant: (grant.kind, grant.target))

    def allow_write(self, path: Directory) -> Grant:
        """Allow writes to a file, or a folder and all under it. A relative path starts at the session's."""
        return self._allow(self._for_path("write", path))

    def can_write(self, path: Directory) -> bool:
        """Whether a grant covers the place that `path` leads to now."""
        if (place := _resolved(self._absolute(path))) is None:
            return False
        grants = self._active("write", "temp_directory", "write_anywhere")
        return any(
            grant.kind == "write_anywhere" or checks.is_within(place, grant.target) for grant in grants
        )

    def allow_host(self, pattern: str) -> Grant:
        """Allow a host, all under one (`*.example.com`), or any (`*`)."""
        return self._allow(_for_host(pattern))

    def can_reach(self, host: str) -> bool:
        """Whether a grant covers this name or address. A URL, or a name with a port, is never covered."""
        name = hosts.normal_host(checks.of_type(host, str, "a host"))
        return name is not None and any(hosts.covers(grant.target, name) for grant in self._active("host"))

    def allow_unsandboxed(self) -> Grant:
        """Allow commands to run outside the host's sandbox."""
        return self._allow(Grant("unsandboxed"))

    def can_run_unsandboxed(self) -> bool:
        return bool(self._active("unsandboxed"))

    def set_temp_directory(self, path: Directory) -> Grant:
        """Name the session's scratch folder, and allow writes in it. It is neither made nor removed."""
        return self._allow(self._for_path("temp_directory", path))

    def temp_directory(self) -> str | None:
        return next((grant.target for grant in self._active("temp_directory")), None)

    def allow_all(self, *, key: str | None = None) -> None:
        """Grant full access in one transaction: writes anywhere, any host, and no sandbox.

        A repeated `key` does nothing, so a late retry cannot bring back what has been revoked since.
        """
        receipts = self._view.records("full_access", bool)
        if key is not None:
            checked_id(key, "a key")

        def work(tx: Transaction) -> None:
            if key is not None:
                if receipts.get(tx, key):
                    return
                receipts.put(tx, key, True)
            for grant in (Grant("write_anywhere"), Grant("host", hosts.ANY_HOST), Grant("unsandboxed")):
                self._records.put(tx, _key(grant), grant)

        self._view.write("grant", work)

    def revoke(self, grant: Grant) -> bool:
        """Take back one of `all()`. Returns whether it was there. A wider grant may still cover it."""
        return self._revoke(checks.of_type(grant, Grant, "what is revoked"))

    def revoke_write(self, path: Directory) -> bool:
        """Take back `allow_write(path)`, even if a symlink in it leads elsewhere now."""
        return self._revoke(self._for_path("write", path))

    def revoke_host(self, pattern: str) -> bool:
        return self._revoke(_for_host(pattern))

    def revoke_all(self) -> None:
        self._view.write("grant", self._records.clear)

    def _allow(self, grant: Grant) -> Grant:
        self._view.write("grant", lambda tx: self._records.put(tx, _key(grant), grant))
        return grant

    def _revoke(self, wanted: Grant) -> bool:
        def work(tx: Transaction) -> bool:
            keys = [key for key, grant in self._records.items(tx) if _same(grant, wanted)]
            for key in keys:
                self._records.delete(tx, key)
            return bool(keys)

        return self._view.write("grant", work)

    def _active(self, *kinds: Kind) -> list[Grant]:
        return [grant for grant in self.all() if grant.active and grant.kind in kinds]

    def _for_path(self, kind: Kind, path: Directory) -> Grant:
        requested = self._absolute(path)
        if (target := _resolved(requested)) is None:
            raise InvalidInput(f"{path!r:.80} does not lead anywhere; give the path of a file or folder")
        return Grant(kind, target, requested)

    def _absolute(self, path: Directory) -> str:
        """Not normalised: `link/..` is the parent of the link's target, which only resolving can tell."""
        if not isinstance(path, str | os.PathLike):
            raise InvalidInput(f"a path must be text or a Path, not {path!r:.60}")
        text = os.fsdecode(path)
        if not text or "\0" in text:
            return ""
        if os.path.isabs(text := os.path.expanduser(text)):
            return text
        return os.path.join(details.info(self._view, self._view.db).directory or os.getcwd(), text)


def _resolved(path: str) -> str | None:
    try:
        place = os.path.realpath(path) if path else None
        # At a loop of links, realpath gives up and leaves the rest unresolved.
        return place if place and os.path.realpath(place) == place else None
    except (OSError, ValueError):
        return None


def _for_host(pattern: str) -> Grant:
    if (target := hosts.normal_pattern(checks.of_type(pattern, str, "a host"))) is None:
        raise InvalidInput(
            f"{pattern!r:.80} is no host; give a name or an address with no scheme or port,"
            " '*.' and a name, or '*'"
        )
    return Grant("host", target)


def _same(one: Grant, other: Grant) -> bool:
    same_request = bool(one.requested) and one.requested == other.requested
    return one.kind == other.kind and (one.target == other.target or same_request)
