"""What another agent's program told its model about itself: its instructions, tools and environment."""

from turnkeep.history.repairs import Report
from turnkeep.model.messages import Message


def is_harness(message: Message) -> bool:
    # Format 1 had no mark for it, and only its Codex importer stored such system messages.
    return message.harness or (
        message.role == "system" and message.audience == "model" and message.format == "openai-responses"
    )


def without_harness(messages: list[Message], report: Report) -> list[Message]:
    return [message for message in messages if not (message.synthetic and is_harness(message))]
