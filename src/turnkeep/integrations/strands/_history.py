"""An agent's messages and state in its session.

Every message is an item. A conversation manager trims, summarises and edits the agent's list, so a layout
says how that list is made up: of spans of items, and of messages that are in no transcript.
"""

from typing import Any

from strands import Agent
from strands.types._snapshot import Snapshot

from turnkeep import Message, SessionLog, UsageFact
from turnkeep.integrations.kit import Items, Recorder
from turnkeep.integrations.kit._memos import copy_of
from turnkeep.integrations.strands._messages import calls_in, from_neutral, neutral

_STATE = "state"
_LAYOUT = "layout"
_FIELDS: list[Any] = [
    "state",
    "conversation_manager_state",
    "interrupt_state",
    "system_prompt",
    "model_state",
]


class History:
    def __init__(self, agent: Agent, log: SessionLog) -> None:
        self._agent, self._log, self._has_journal = agent, log, False
        self._items = Items(log)
        self._saved: dict[str, tuple[int | None, Any]] = {}  # by tracking id: the item, and a copy
        self._state: Any = None
        self._layout: list[Any] = []
        self._newest = -1
        self._load()

    def use(self, log: SessionLog, recorder: Recorder | None) -> None:
        """Write through this log from now on, and load again if someone else has written."""
        version, self._log = self._items.version, log
        self._items, self._has_journal = Items(recorder or log), recorder is not None
        if recorder and (self.is_stale or self._items.version != version):
            self._load()

    def _load(self) -> None:
        found, self.is_stale = self._log.get(_STATE, _LAYOUT), False
        layout = found.get(_LAYOUT, {"through": -1, "parts": []})
        through, parts = layout["through"], layout["parts"]
        items = self._items.load(
            min([part[0] for part in parts if isinstance(part, list)] + [max(through, 0)])
        )
        if through >= 0 and through not in items:  # a rewind has gone back past it
            items, through, parts = self._items.load(), -1, []
        numbered: list[tuple[int | None, Any]] = []
        for part in [*parts, [through + 1, max(items, default=0) + 1]]:
            numbered += (
                [(n, items[n]) for n in range(*part) if n in items]
                if isinstance(part, list)
                else [(None, part)]
            )
        self._newest, self._layout = max(items, default=-1), _spans(numbered)
        self._saved = {
            one.get("tracking_id"): (n, copy)
            for (n, one), copy in zip(numbered, copy_of([one for _, one in numbered]), strict=True)
        }
        if state := found.get(_STATE):
            self._agent.load_snapshot(Snapshot("agent", state["version"], state["data"], {}))
        self._state = state
        if state or numbered:
            self._agent.messages = [] if self._agent.model.stateful else [one for _, one in numbered]

    def state(self) -> Any:
        snapshot = self._agent.take_snapshot(include=_FIELDS)
        return {"version": snapshot.schema_version, "data": snapshot.data}

    def interrupts(self) -> Any:
        return self._agent.take_snapshot(include=["interrupt_state"]).data["interrupt_state"]

    def reset_interrupts(self, answers: dict[str, Any]) -> None:
        """No interrupt is open any more. One of these that is raised again has its answer at once."""
        known = {id: {"id": id, "name": id, "response": answer} for id, answer in answers.items()}
        data = {"interrupt_state": {"interrupts": known, "context": {}, "activated": False}}
        self._agent.load_snapshot(Snapshot("agent", self.state()["version"], data, {}))

    def forget(self) -> None:
        """The agent holds what is not to be stored, so the next run loads it again."""
        self.is_stale = True

    def unseen(self, *, moving_on: bool = False) -> list[Message]:
        return self._items.unseen(moving_on=moving_on)

    def held(self, result: Any) -> dict[str, str]:
        """The calls that an agent with no journal has paused for."""
        ids = [one.id for one in (result.interrupts or ())] if result else []
        reply = (
            next((one for one in reversed(self._log.context()) if one.role != "tool"), None) if ids else None
        )
        calls = [call.id for call in reply.tool_calls if call.status == "unknown"] if reply else []
        return {
            id: "waiting" for id in calls if any(f":{id}:" in one or ":before_tools:" in one for one in ids)
        }

    def take_in(self, unseen: list[Message]) -> None:
        """Tell the agent what the session has and it lacks."""
        messages = self._agent.messages
        pairs = list(from_neutral(unseen, calls_in(messages[-1]) if messages else []))
        messages += [message for message, _ in pairs]  # type: ignore[misc]
        self._add(pairs, {})

    def save_new(self, usage: list[UsageFact], synthetic: bool = False) -> None:
        """Store the messages at the end of the agent's list that are new, and its state."""
        messages = self._agent.messages
        start = len(messages)
        while start and messages[start - 1].get("tracking_id") not in self._saved:
            start -= 1
        pairs = [(message, neutral(message)) for message in messages[start:]]
        for message in (one for _, group in pairs for one in group if synthetic and one.role == "user"):
            message.synthetic = True
        for call in (call for _, group in pairs for one in group for call in one.tool_calls):
            call.status = "pending" if self._has_journal else "unknown"  # else nothing says when it starts
        self._add(pairs, {}, usage=usage)

    def replace_prompt(self, message: Any) -> None:
        """A guardrail has blanked it, so it leaves the conversation."""
        prompt = next((one for one in reversed(self._log.context()) if one.role != "assistant"), None)
        if prompt and prompt.is_prompt and message is self._agent.messages[-1]:
            self._saved.pop(message.get("tracking_id", ""), None)
            self._add([(message, neutral(message))], {}, replacing=prompt.id)
        self.save_all()

    def save_all(self, **options: Any) -> None:
        """Also store what has been done to the earlier messages."""
        numbered = []
        for message in self._agent.messages:
            number, copy = self._saved.get(message.get("tracking_id", ""), (None, None))
            numbered.append((number if copy == message else None, message))
        changes = {}
        if (layout := _spans(numbered)) != self._layout:
            changes[_LAYOUT] = {"through": self._newest, "parts": layout}
        self._add([], changes, **options)
        self._layout = copy_of(layout)
        self._saved = {
            one.get("tracking_id", ""): (None, None) if n is None else self._saved[one["tracking_id"]]
            for n, one in numbered
        }

    def _add(self, pairs: list[tuple[Any, list[Message]]], changes: dict[str, Any], **options: Any) -> None:
        if (state := self.state()) != self._state:
            changes[_STATE] = state
        if not (pairs or changes or any(options.values())):
            return
        numbers = self._items.add(pairs, entries=changes, **options)
        self._state = state
        for number, (message, _) in zip(numbers, pairs, strict=True):
            self._saved[message.get("tracking_id")], self._newest = (number, copy_of(message)), number
            _extend(self._layout, number, message)


def _spans(numbered: list[tuple[int | None, Any]]) -> list[Any]:
    parts: list[Any] = []
    for number, message in numbered:
        _extend(parts, number, message)
    return parts


def _extend(parts: list[Any], number: int | None, message: Any) -> None:
    if number is None:
        parts.append(message)
    elif parts and isinstance(parts[-1], list) and parts[-1][1] == number:
        parts[-1][1] += 1
    else:
        parts.append([number, number + 1])
