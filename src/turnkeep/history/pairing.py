"""Gives messages their ids and calls their keys, and ties each result to its call."""

from collections.abc import Iterable

from turnkeep.model.entries import number_of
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
                if not part.call_key and message.format == "gemini":
                    self._answer_by_name(part)

    def _answer_by_name(self, result: ToolResult) -> None:
        """Gemini's ids are optional, so a call or its result may have one that the other lacks."""
        bodies = result.wire.values() if type(result.wire) is dict else ()
        name = next((body.get("name") for body in bodies if type(body) is dict and "response" in body), None)
        if name == result.call_id:
            calls = [call for calls in self._by_id.values() for call in calls if call.name == name]
        else:
            calls = self._by_id.get(name, []) if type(name) is str else []
        if calls:
            nearest = max(number_of(call.key) for call in calls)
            call = next(call for call in calls if number_of(call.key) == nearest)
            result.call_key = call.key
            self._by_id[call.id] = [other for other in self._by_id[call.id] if other is not call]

    def _answer(self, result: ToolResult) -> None:
        calls = self._by_id.get(result.call_id)
        if not calls:
            return
        if not result.call_key and len(calls) == 1 and not result.interim:
            result.call_key = calls.pop().key
            return
        if not result.call_key:
            # Calls of one message that share an id are answered in order.
            nearest = calls[-1].key.rpartition("-")[0] + "-"
            result.call_key = next(call.key for call in calls if call.key.startswith(nearest))
        if not result.interim:
            calls[:] = [call for call in calls if call.key != result.call_key]
