"""turnkeep as a session store of the Claude Agent SDK."""

from turnkeep.integrations.kit._versions import require

require("claude-agent-sdk", "0.2.205", "1", extra="claude-agent-sdk")

from turnkeep.integrations.claude_agent_sdk._store import TurnkeepSessionStore  # noqa: E402

__all__ = ["TurnkeepSessionStore"]
