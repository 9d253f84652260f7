"""Which lines of the CLI's transcript are messages."""

from typing import Any

import turnkeep
from turnkeep import InvalidInput, Message, Origin

_FORMAT = "anthropic"


def message_in(line: Any, *, is_main: bool) -> Message | None:
    """None for bookkeeping, and for whatever is not understood. Such a line is stored whole."""
    body = line.get("message")
    if line.get("type") not in ("user", "assistant") or not isinstance(body, dict):
        return None
    if is_main and line.get("isSidechain"):
        return None
    try:
        [message] = turnkeep.parse([{"role": line["type"], "content": body.get("content")}], _FORMAT)
    except InvalidInput:
        return None
    message.synthetic = bool(line.get("isMeta") or line.get("isCompactSummary"))
    if line.get("isApiErrorMessage"):
        message.audience = "display"
    if message.role == "assistant":
        message.fragment = True  # a reply is written one block to a line
        message.origin = Origin(_FORMAT, str(body.get("model") or ""))
        for call in message.tool_calls:
            call.status = "unknown"  # the mirror does not say when a tool starts
    return message
