"""Import and export for asyncio."""

import os
from collections.abc import Callable, Iterable

import turnkeep
from turnkeep.aio.bridge import off_loop
from turnkeep.aio.store import Store

_Path = str | os.PathLike[str]


async def import_sessions(
    store: Store,
    paths: _Path | Iterable[_Path] | None = None,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> "turnkeep.ImportReport":
    """As `turnkeep.import_sessions`. `progress` is called on a worker thread, and may raise to stop it."""
    return await off_loop(lambda: turnkeep.import_sessions(store.sync, paths, progress=progress))


async def export_session(store: Store, id: str, format: str = "json") -> str:
    """As `turnkeep.export_session`."""
    return await off_loop(lambda: turnkeep.export_session(store.sync, id, format))
