"""For frameworks that pause at interrupts with ids of their own, each of which holds calls or none."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from turnkeep import Message, ToolCall
from turnkeep.integrations.kit._recorder import Recorder
from turnkeep.integrations.kit._skeletons import json_text
from turnkeep.integrations.kit._stores import digest

_QUESTION = "turnkeep_question_"
_ASKED = "asked"


class Interrupts:
    """One for each run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._lock = recorder, threading.Lock()
        self._known: dict[str, dict[str, list[str]]] | None = None

    @property
    def paused(self) -> dict[str, list[str]]:
        """The calls that each interrupt of the last `pause` holds."""
        return {id: asked["calls"] for id, asked in self._asked().items()}

    def _asked(self) -> dict[str, dict[str, list[str]]]:
        if self._known is None:
            self._known = self._recorder.log.get(_ASKED).get(_ASKED, {})
        return self._known

    def pause(
        self, interrupts: Mapping[str, Sequence[str]], questions: Mapping[str, object] | None = None
    ) -> None:
        """Hold the calls of each interrupt that the framework now waits on, by its id. Earlier ones are over.

        One with no calls gets a call named "interrupt", whose arguments are its entry in `questions`.
        """
        with self._lock:
            before, asked = self._asked(), {}
            ids = {id: [*calls] or [_QUESTION + digest(id)[:16]] for id, calls in interrupts.items()}
            held = {call_id for calls in ids.values() for call_id in calls}
            for call in self._recorder.session.open_calls:
                if call.id.startswith(_QUESTION) and call.id not in held:
                    self._recorder.session.finish_tool(
                        call, True if call.approved else "Answered in the framework."
                    )
            calls = {call.id: call for call in self._recorder.session.open_calls}
            for id, own in ids.items():
                if own[0].startswith(_QUESTION) and own[0] not in calls:
                    question = ToolCall(own[0], "interrupt", json_text({"value": (questions or {}).get(id)}))
                    message = Message("assistant", [question], synthetic=True, fragment=True)
                    self._recorder.write([message], calls={question.id: "waiting"})
                # An approval is remembered, since its call is held again until the others are decided.
                approved = {one for one in own if one in calls and calls[one].approved and len(own) > 1}
                asked[id] = {
                    "calls": own,
                    "approved": sorted({*approved, *before.get(id, {}).get("approved", ())}),
                }
            self._recorder.hold(held, **({"entries": {_ASKED: asked or None}} if asked != before else {}))
            self._known = asked

    def add(self, interrupts: Mapping[str, Sequence[str]]) -> None:
        """Note interrupts whose calls were held earlier. Decisions that have come since then stand."""
        with self._lock:
            asked = self._asked() | {
                id: {"calls": [*calls], "approved": []} for id, calls in interrupts.items()
            }
            self._recorder.write(entries={_ASKED: asked})
            self._known = asked

    def answers(self, answer: Callable[[list[ToolCall]], Any] | None = None) -> dict[str, Any]:
        """For each interrupt whose calls are decided: their `decision`, or what `answer` makes of them."""
        answers = {}
        for id, asked in self._asked().items():
            calls = [call for call_id in asked["calls"] if (call := self._recorder.call(call_id))]
            decisions = [call.id in asked["approved"] or self._recorder.decision(call.id) for call in calls]
            if calls and not any(decision is None for decision in decisions):
                answers[id] = answer(calls) if answer else decisions[0] if len(calls) == 1 else all(decisions)
        return answers


def is_question(one: Message | ToolCall) -> bool:
    """Whether `Interrupts.pause` wrote this, or it is the answer. No framework's history holds either."""
    parts = one.parts if isinstance(one, Message) else [one]
    ids = (part.id if isinstance(part, ToolCall) else getattr(part, "call_id", "") for part in parts)
    return any(id.startswith(_QUESTION) for id in ids)
