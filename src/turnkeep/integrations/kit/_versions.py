"""Checks that a framework is installed, in a version that its adapter knows."""

import re
from importlib import metadata

from turnkeep import MissingExtra


def require(distribution: str, lowest: str, below: str, *, extra: str | None = None) -> None:
    """Raise `MissingExtra` unless the version is in that range. `extra` is turnkeep's, if one installs it."""
    wanted = f"turnkeep[{extra}]" if extra else f"{distribution}>={lowest},<{below}"
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise MissingExtra(f"this adapter needs {distribution}; run: pip install '{wanted}'") from None
    if not _numbers(lowest) <= _numbers(found) < _numbers(below):
        raise MissingExtra(
            f"the adapter works with {distribution} from {lowest} to below {below}, and {found} is installed;"
            f" run: pip install --upgrade '{wanted}'",
            code="unsupported_version",
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
