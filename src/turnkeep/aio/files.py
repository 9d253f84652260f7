"""`session.files` and `session.shared_context` for asyncio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

from turnkeep.aio.bridge import Twin, awaited, off_loop
from turnkeep.files import handles
from turnkeep.files.workspace import Path
from turnkeep.state import shared_context

H = TypeVar("H", bound=handles.FileHistory)


class FileHistory(Twin[H]):
    edits = awaited(handles.FileHistory.edits)
    preview = awaited(handles.FileHistory.preview)
    is_fresh = awaited(handles.FileHistory.is_fresh)


class Files(FileHistory[handles.Files]):
    write = awaited(handles.Files.write)
    delete = awaited(handles.Files.delete)
    mark_read = awaited(handles.Files.mark_read)
    rewind = awaited(handles.Files.rewind)

    @asynccontextmanager
    async def edit(self, path: Path) -> AsyncIterator[None]:
        """Checkpoint a file around a block that changes it by other means, such as a formatter."""
        editing = self.sync.edit(path)
        await off_loop(editing.__enter__, undo=lambda _: editing.__exit__(None, None, None))
        try:
            yield
        except BaseException as error:
            failure = error
            await off_loop(lambda: editing.__exit__(type(failure), failure, failure.__traceback__))
            raise
        await off_loop(lambda: editing.__exit__(None, None, None))


class SharedContexts(Twin[shared_context.SharedContexts]):
    add = awaited(shared_context.SharedContexts.add)
    get = awaited(shared_context.SharedContexts.get)
    pending = awaited(shared_context.SharedContexts.pending)
    discard = awaited(shared_context.SharedContexts.discard)
