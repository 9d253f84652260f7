"""The order of roles. Gaps are filled, never merged away: merging would change what was already sent."""

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import Message, Role, Text, ToolResult


def synthetic(role: Role, text: str) -> Message:
    return Message(role, [Text(text)], synthetic=True, audience="model")


def split_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The system messages that open the conversation, and all after them."""
    count = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    return messages[:count], messages[count:]


def in_legal_order(messages: list[Message], quirks: Quirks, report: Report) -> list[Message]:
    """`messages` are those after the opening system messages."""
    if not quirks.system_later:
        messages = [
            _as_user(message, report) if message.role == "system" else message for message in messages
        ]
    if messages and messages[0].role == "assistant" and not quirks.assistant_first:
        report.add("role_order", "added a user turn before the assistant's first", messages[0])
        messages = [synthetic("user", notices.OPENING), *messages]
    banned = set()
    if not quirks.assistant_twice:
        banned.add(("assistant", "assistant"))
    if not quirks.user_twice:
        banned.add(("user", "user"))
    if not quirks.user_after_results:
        banned.add(("tool", "user"))
    return _with_fillers(messages, banned, report) if banned else messages


def _as_user(message: Message, report: Report) -> Message:
    report.add("late_system", "sent a system message from mid-conversation as user text", message)
    return replace(message, role="user", wire=None)


def _with_fillers(messages: list[Message], banned: set[tuple[str, str]], report: Report) -> list[Message]:
    filled = []
    previous = ""
    for message in messages:
        # A user message that opens with results continues its round.
        if (previous, message.role) in banned and type(message.parts[0]) is not ToolResult:
            if message.role == "assistant":
                filled.append(synthetic("user", notices.USER_FILLER))
            else:
                filled.append(synthetic("assistant", notices.ASSISTANT_FILLER))
            report.add("role_order", f"added a filler between {previous} and {message.role} turns", message)
        filled.append(message)
        previous = message.role
    return filled
