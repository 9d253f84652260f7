"""A session's log for asyncio."""

from turnkeep.aio.bridge import awaited
from turnkeep.aio.state import _Attached
from turnkeep.sessions import log


class SessionLog(_Attached[log.SessionLog]):
    """A session's messages, and its `entries` of one name."""

    version = awaited(log.SessionLog.version)
    context = awaited(log.SessionLog.context)
    items = awaited(log.SessionLog.items)
    messages = awaited(log.SessionLog.messages)
    get = awaited(log.SessionLog.get)
    entries = awaited(log.SessionLog.entries)
    write = awaited(log.SessionLog.write)
    stream = awaited(log.SessionLog.stream)
    end_stream = awaited(log.SessionLog.end_stream)

    @property
    def id(self) -> str:
        return self.sync.id
