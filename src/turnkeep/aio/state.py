"""The state objects for asyncio."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from turnkeep.aio.bridge import Twin, awaited
from turnkeep.sessions.state import entries, faces

T = TypeVar("T")
S = TypeVar("S")
Shared = TypeVar("Shared", bound=faces.SharedState)
Readable = TypeVar("Readable", bound=faces.ReadableState)


class _Attached(Twin[S]):
    """Can add messages, so it runs through its session, whose `needs_reply` then stays current."""

    def __init__(self, sync: S, run: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        super().__init__(sync)
        self._run_in_owner = run

    async def _run(self, action: Callable[[], T]) -> T:
        result: T = await self._run_in_owner(action)
        return result


class Entries(_Attached[entries.Entries]):
    async def get(self, name: str, key: str = "", *, type: Any = Any) -> Any:
        """The value, as `type` if one is given, or None."""
        return await self._run(lambda: self.sync.get(name, key, type=type))

    items = awaited(entries.Entries.items)
    keys = awaited(entries.Entries.keys)
    names = awaited(entries.Entries.names)
    put = awaited(entries.Entries.put)
    delete = awaited(entries.Entries.delete)
    write = awaited(entries.Entries.write)


class SharedState(Twin[Shared]):
    @property
    def entries(self) -> Entries:
        return Entries(self.sync.entries, self._run)


class ReadableState(SharedState[Readable]):
    pass


class Control(SharedState[faces.Control]):
    """What any worker may do to a session with no lease."""

    info = awaited(faces.Control.info)
    update = awaited(faces.Control.update)

    @property
    def id(self) -> str:
        return self.sync.id
