"""turnkeep: the durable session store for AI agents.

Public are the names in `__all__`, `turnkeep.aio`, `turnkeep.testing` and `turnkeep.integrations.*`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from turnkeep.history.notices import missing_result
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
    StepFailed,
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
from turnkeep.model.project import Drift, FolderState, ProjectSnapshot
from turnkeep.model.reports import Checkup, Finding, Problem, Pruned, Pruning, Redaction, SearchHit
from turnkeep.model.usage import UsageFact, UsageTotal
from turnkeep.model.workflow import WorkflowEvent, WorkflowInfo, WorkflowStep
from turnkeep.providers import Divergence, History, Repair, RestorePolicy, check, convert, parse
from turnkeep.sessions.branching import Branch
from turnkeep.sessions.files.handles import FileEdit
from turnkeep.sessions.files.restoring import FileChange
from turnkeep.sessions.log import SessionLog
from turnkeep.sessions.reader import SessionReader
from turnkeep.sessions.recovery import Recovery
from turnkeep.sessions.reply import Reply
from turnkeep.sessions.session import Session
from turnkeep.sessions.shared_context import SharedContext
from turnkeep.sessions.state.faces import Control
from turnkeep.sessions.state.goal import Goal
from turnkeep.sessions.state.grants import Grant
from turnkeep.sessions.state.inputs import Input
from turnkeep.sessions.state.preferences import Preferences
from turnkeep.sessions.state.prompt_history import PastPrompt
from turnkeep.sessions.state.todos import Todo
from turnkeep.sessions.store import Store, open
from turnkeep.storage.migrate import Progress

if TYPE_CHECKING:
    from turnkeep.interchange.exporting import export_session
    from turnkeep.interchange.importing import import_sessions
    from turnkeep.interchange.report import ImportReport
    from turnkeep.sessions.state.workflows import WorkflowRun

# Loaded on first use, to keep `import turnkeep` fast.
_LAZY = {
    "WorkflowRun": "sessions.state.workflows",
    "ImportReport": "interchange.report",
    "export_session": "interchange.exporting",
    "import_sessions": "interchange.importing",
}

__all__ = [
    "Branch",
    "Checkup",
    "Control",
    "Damage",
    "Divergence",
    "Drift",
    "File",
    "FileChange",
    "FileEdit",
    "Finding",
    "FolderState",
    "Goal",
    "Grant",
    "History",
    "ImportReport",
    "Input",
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
    "PastPrompt",
    "Preferences",
    "Problem",
    "Progress",
    "ProjectSnapshot",
    "Pruned",
    "Pruning",
    "Reasoning",
    "Recovery",
    "Redaction",
    "Repair",
    "Reply",
    "RestorePolicy",
    "SearchHit",
    "Session",
    "SessionBusy",
    "SessionInfo",
    "SessionLog",
    "SessionNotFound",
    "SessionReader",
    "SharedContext",
    "StepFailed",
    "StorageError",
    "Store",
    "Text",
    "Todo",
    "ToolCall",
    "ToolResult",
    "TurnkeepError",
    "Usage",
    "UsageFact",
    "UsageTotal",
    "WorkflowEvent",
    "WorkflowInfo",
    "WorkflowRun",
    "WorkflowStep",
    "check",
    "convert",
    "export_session",
    "import_sessions",
    "missing_result",
    "open",
    "parse",
]

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'turnkeep' has no attribute {name!r}")
        return getattr(import_module(f"turnkeep.{_LAZY[name]}"), name)
