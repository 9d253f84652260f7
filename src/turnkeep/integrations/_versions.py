"""Checks that a framework is installed, in a version that its adapter knows."""

import re
from importlib import metadata

from turnkeep import MissingExtra


def require(distribution: str, lowest: str, below: str, *, extra: str) -> None:
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise MissingExtra.needed_by(f"the adapter for {distribution}", extra) from None
    if not _numbers(lowest) <= _numbers(found) < _numbers(below):
        raise MissingExtra(
            f"turnkeep works with {distribution} from {lowest} to below {below}, and {found} is installed;"
            f" run: pip install --upgrade 'turnkeep[{extra}]'",
            code="unsupported_version",
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
