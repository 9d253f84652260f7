"""turnkeep for asyncio: the same API, with all that can touch the database awaited.

Each call runs the one synchronous core on a worker thread. A cancelled task waits for its write to end
first, so cancellation never leaves half of one.
"""

from turnkeep.aio.bridge import off_loop
from turnkeep.aio.control import Control
from turnkeep.aio.interchange import export_session, import_sessions
from turnkeep.aio.log import SessionLog
from turnkeep.aio.serving.worker import Worker
from turnkeep.aio.session import Reply, Session, SessionReader
from turnkeep.aio.store import Store, open
from turnkeep.aio.workflows import WorkflowRun

__all__ = [
    "Control",
    "Reply",
    "Session",
    "SessionLog",
    "SessionReader",
    "Store",
    "Worker",
    "WorkflowRun",
    "export_session",
    "import_sessions",
    "off_loop",
    "open",
]
