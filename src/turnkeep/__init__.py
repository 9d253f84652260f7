"""turnkeep: the durable session store for AI agents.

Public are the names in `__all__`, `turnkeep.aio`, `turnkeep.testing` and `turnkeep.integrations.*`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # isort: off
    from turnkeep import aio as aio
    from turnkeep.following.events import FollowEvent as FollowEvent
    from turnkeep.history.notices import missing_result as missing_result
    from turnkeep.interchange.exporting import export_session as export_session
    from turnkeep.interchange.importing import import_sessions as import_sessions
    from turnkeep.interchange.plugins import ImportedSession as ImportedSession
    from turnkeep.interchange.report import ImportReport as ImportReport
    from turnkeep.model.entries import Damage as Damage
    from turnkeep.model.errors import (
        InvalidInput as InvalidInput,
        InvalidState as InvalidState,
        LeaseLost as LeaseLost,
        LimitExceeded as LimitExceeded,
        MissingExtra as MissingExtra,
        NotFound as NotFound,
        OutcomeUnknown as OutcomeUnknown,
        SessionBusy as SessionBusy,
        SessionNotFound as SessionNotFound,
        StepFailed as StepFailed,
        Stopped as Stopped,
        StorageError as StorageError,
        TurnkeepError as TurnkeepError,
    )
    from turnkeep.model.info import SessionInfo as SessionInfo
    from turnkeep.model.messages import (
        Decision as Decision,
        File as File,
        Message as Message,
        Opaque as Opaque,
        Origin as Origin,
        Reasoning as Reasoning,
        Text as Text,
        ToolCall as ToolCall,
        ToolResult as ToolResult,
        Usage as Usage,
    )
    from turnkeep.model.project import (
        Drift as Drift,
        FolderState as FolderState,
        ProjectSnapshot as ProjectSnapshot,
    )
    from turnkeep.model.reports import (
        Checkup as Checkup,
        Erasure as Erasure,
        Finding as Finding,
        Problem as Problem,
        Pruned as Pruned,
        Pruning as Pruning,
        Redaction as Redaction,
        SearchHit as SearchHit,
    )
    from turnkeep.model.turn import Ending as Ending, TurnStatus as TurnStatus, WaitingCall as WaitingCall
    from turnkeep.model.usage import UsageFact as UsageFact, UsageTotal as UsageTotal
    from turnkeep.model.workflow import (
        WorkflowEvent as WorkflowEvent,
        WorkflowInfo as WorkflowInfo,
        WorkflowStep as WorkflowStep,
    )
    from turnkeep.providers import (
        Divergence as Divergence,
        History as History,
        Repair as Repair,
        RestorePolicy as RestorePolicy,
        check as check,
        convert as convert,
        parse as parse,
        register_format as register_format,
    )
    from turnkeep.sessions.branch_list import Branch as Branch
    from turnkeep.files.handles import FileEdit as FileEdit
    from turnkeep.files.restoring import FileChange as FileChange
    from turnkeep.sessions.log import SessionLog as SessionLog
    from turnkeep.sessions.reader import SessionReader as SessionReader
    from turnkeep.sessions.recovery import Recovery as Recovery
    from turnkeep.engine.replies.reply import Reply as Reply
    from turnkeep.sessions.session import Session as Session
    from turnkeep.state.shared_context import SharedContext as SharedContext
    from turnkeep.sessions.control import Control as Control
    from turnkeep.state.goal import Goal as Goal
    from turnkeep.state.grants import Grant as Grant
    from turnkeep.state.inputs import Input as Input
    from turnkeep.state.preferences import Preferences as Preferences
    from turnkeep.state.prompt_history import PastPrompt as PastPrompt
    from turnkeep.state.todos import Todo as Todo
    from turnkeep.sessions.workflows import WorkflowRun as WorkflowRun
    from turnkeep.sessions.opening import open as open
    from turnkeep.sessions.store import Store as Store
    from turnkeep.storage.migrate import Progress as Progress
    # isort: on

# Each module loads when one of its names is first used, so that a program pays only for what it needs.
_NAMES_BY_MODULE = {
    "history.notices": ["missing_result"],
    "interchange.exporting": ["export_session"],
    "interchange.importing": ["import_sessions"],
    "interchange.plugins": ["ImportedSession"],
    "interchange.report": ["ImportReport"],
    "model.entries": ["Damage"],
    "model.errors": [
        "InvalidInput",
        "InvalidState",
        "LeaseLost",
        "LimitExceeded",
        "MissingExtra",
        "NotFound",
        "OutcomeUnknown",
        "SessionBusy",
        "SessionNotFound",
        "StepFailed",
        "Stopped",
        "StorageError",
        "TurnkeepError",
    ],
    "model.info": ["SessionInfo"],
    "model.messages": [
        "Decision",
        "File",
        "Message",
        "Opaque",
        "Origin",
        "Reasoning",
        "Text",
        "ToolCall",
        "ToolResult",
        "Usage",
    ],
    "model.project": ["Drift", "FolderState", "ProjectSnapshot"],
    "model.reports": [
        "Checkup",
        "Erasure",
        "Finding",
        "Problem",
        "Pruned",
        "Pruning",
        "Redaction",
        "SearchHit",
    ],
    "model.turn": ["Ending", "TurnStatus", "WaitingCall"],
    "following.events": ["FollowEvent"],
    "model.usage": ["UsageFact", "UsageTotal"],
    "model.workflow": ["WorkflowEvent", "WorkflowInfo", "WorkflowStep"],
    "providers": [
        "Divergence",
        "History",
        "Repair",
        "RestorePolicy",
        "check",
        "convert",
        "parse",
        "register_format",
    ],
    "sessions.branch_list": ["Branch"],
    "files.handles": ["FileEdit"],
    "files.restoring": ["FileChange"],
    "sessions.log": ["SessionLog"],
    "sessions.reader": ["SessionReader"],
    "sessions.recovery": ["Recovery"],
    "engine.replies.reply": ["Reply"],
    "sessions.session": ["Session"],
    "state.shared_context": ["SharedContext"],
    "sessions.control": ["Control"],
    "state.goal": ["Goal"],
    "state.grants": ["Grant"],
    "state.inputs": ["Input"],
    "state.preferences": ["Preferences"],
    "state.prompt_history": ["PastPrompt"],
    "state.todos": ["Todo"],
    "sessions.workflows": ["WorkflowRun"],
    "sessions.opening": ["open"],
    "sessions.store": ["Store"],
    "storage.migrate": ["Progress"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name == "aio":
            return import_module("turnkeep.aio")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'turnkeep' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"turnkeep.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
