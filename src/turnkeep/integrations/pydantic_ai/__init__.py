"""turnkeep as a conversation store of Pydantic AI."""

from turnkeep.integrations.kit._versions import require

require("pydantic-ai-slim", "2.82", "3", extra="pydantic-ai")

from turnkeep.integrations.pydantic_ai._store import TurnkeepConversationStore  # noqa: E402

__all__ = ["TurnkeepConversationStore"]
