"""The record of what had to change for a provider to accept a history."""

from msgspec import Struct

from turnkeep.model.messages import Message


class Repair(Struct, frozen=True, gc=False):
    """One change to the rendered copy. `rule` is stable; `message` is for people."""

    rule: str
    message: str
    message_id: str = ""

    def __str__(self) -> str:
        where = f" (message {self.message_id})" if self.message_id else ""
        return f"{self.rule}: {self.message}{where}"


class Report:
    """Collects the repairs of one request."""

    def __init__(self) -> None:
        self.repairs: list[Repair] = []

    def add(self, rule: str, text: str, message: Message | None = None) -> None:
        self.repairs.append(Repair(rule, text, message.id if message else ""))
