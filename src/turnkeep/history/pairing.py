"""Gives messages their ids and calls their keys, and ties each result to its call."""

from collections.abc import Iterable

from turnkeep.model.messages import Message, ToolCall, ToolResult


class Pairing:
    """Provider ids repeat in real sessions, so a result answers the nearest call still unanswered."""

    def __init__(self, unanswered: Iterable[ToolCall] = ()) -> None:
        self._by_id: dict[str, list[ToolCall]] = {}
        for call in unanswered:
            self._by_id.setdefault(call.id, []).append(call)

    def link(self, message: Message, id: str) -> None:
        """Set the message's id, its calls' keys and its results' `call_key`, in place."""
        message.id = id
        for index, part in enumerate(message.parts):
            if isinstance(part, ToolCall):
                part.key = f"{id}-{index}"
                self._by_id.setdefault(part.id, []).append(part)
            elif isinstance(part, ToolResult):
                self._answer(part)

    def _answer(self, result: ToolResult) -> None:
        calls = self._by_id.get(result.call_id)
        if not calls:
            return
        if not result.call_key and len(calls) == 1:
            result.call_key = calls.pop().key
            return
        if not result.call_key:
            # Calls of one message that share an id are answered in order.
            nearest = calls[-1].key.rpartition("-")[0] + "-"
            result.call_key = next(call.key for call in calls if call.key.startswith(nearest))
        calls[:] = [call for call in calls if call.key != result.call_key]
