"""turnkeep as a session of the OpenAI Agents SDK."""

from turnkeep.integrations.kit._versions import require

require("openai-agents", "0.28", "1", extra="openai-agents")

from turnkeep.integrations.openai_agents._session import TurnkeepSession  # noqa: E402

__all__ = ["TurnkeepSession"]
