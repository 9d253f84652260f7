"""turnkeep as a session manager of Strands Agents."""

from turnkeep.integrations.kit._versions import require

require("strands-agents", "1.70", "2", extra="strands")

from turnkeep.integrations.strands._manager import TurnkeepSessionManager  # noqa: E402

__all__ = ["TurnkeepSessionManager"]
