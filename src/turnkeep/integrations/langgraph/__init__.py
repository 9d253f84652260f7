"""turnkeep as a checkpoint saver of LangGraph."""

from turnkeep.integrations._versions import require

require("langgraph", "1.3", "2", extra="langgraph")
require("langgraph-checkpoint", "4.4", "5", extra="langgraph")

from turnkeep.integrations.langgraph._saver import TurnkeepSaver  # noqa: E402

__all__ = ["TurnkeepSaver"]
