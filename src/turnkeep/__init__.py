"""turnkeep: the durable session store for AI agents.

Public are the names in `__all__`, `turnkeep.aio`, `turnkeep.testing` and `turnkeep.integrations.*`.
"""

from turnkeep.model.entries import Damage
from turnkeep.model.errors import (
    InvalidInput,
    InvalidState,
    LeaseLost,
    LimitExceeded,
    MissingExtra,
    NotFound,
    OutcomeUnknown,
    SessionBusy,
    SessionNotFound,
    StorageError,
    TurnkeepError,
)
from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import (
    File,
    Message,
    Opaque,
    Origin,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from turnkeep.providers import Divergence, History, Repair, RestorePolicy, check, convert
from turnkeep.sessions.branching import Branch
from turnkeep.sessions.files.handles import FileEdit
from turnkeep.sessions.files.restoring import FileChange
from turnkeep.sessions.reader import SessionReader
from turnkeep.sessions.recovery import Recovery
from turnkeep.sessions.reply import Reply
from turnkeep.sessions.session import Session
from turnkeep.sessions.shared_context import SharedContext
from turnkeep.sessions.state.faces import Control
from turnkeep.sessions.store import Store, open
from turnkeep.storage.migrate import Progress

__all__ = [
    "Branch",
    "Control",
    "Damage",
    "Divergence",
    "File",
    "FileChange",
    "FileEdit",
    "History",
    "InvalidInput",
    "InvalidState",
    "LeaseLost",
    "LimitExceeded",
    "Message",
    "MissingExtra",
    "NotFound",
    "Opaque",
    "Origin",
    "OutcomeUnknown",
    "Progress",
    "Reasoning",
    "Recovery",
    "Repair",
    "Reply",
    "RestorePolicy",
    "Session",
    "SessionBusy",
    "SessionInfo",
    "SessionNotFound",
    "SessionReader",
    "SharedContext",
    "StorageError",
    "Store",
    "Text",
    "ToolCall",
    "ToolResult",
    "TurnkeepError",
    "Usage",
    "check",
    "convert",
    "open",
]
