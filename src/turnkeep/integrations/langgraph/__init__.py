"""turnkeep as a checkpoint saver of LangGraph."""

from turnkeep.integrations.kit._versions import require

require("langgraph", "1.3", "2", extra="langgraph")
require("langgraph-checkpoint", "4.4", "5", extra="langgraph")

from turnkeep.integrations.langgraph._saver import TurnkeepSaver  # noqa: E402
from turnkeep.integrations.langgraph._tools import (  # noqa: E402
    awrap_tool_call,
    pending_input,
    repaired,
    wrap_tool_call,
)

__all__ = ["TurnkeepSaver", "awrap_tool_call", "pending_input", "repaired", "wrap_tool_call"]
