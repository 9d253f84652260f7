"""turnkeep as a session service of Google's Agent Development Kit."""

from turnkeep.integrations.kit._versions import require

require("google-adk", "2.17", "3", extra="google-adk")

from turnkeep.integrations.google_adk._service import TurnkeepSessionService  # noqa: E402

__all__ = ["TurnkeepSessionService"]
