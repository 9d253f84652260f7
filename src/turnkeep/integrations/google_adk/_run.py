"""One run under the lease: where it goes on from, and what it waits for."""

from typing import Any
from uuid import uuid4

from google.adk.events import Event, EventActions
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.genai import types

from turnkeep import Message, ToolCall
from turnkeep.integrations.google_adk import _events
from turnkeep.integrations.google_adk._events import CONFIRMATION
from turnkeep.integrations.google_adk._stored import Stored
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._interrupts import Interrupts
from turnkeep.integrations.kit._recorder import turn_in

_NEEDS_CONFIRMATION = "This tool call requires confirmation, please approve or reject."


class AgentRun:
    def __init__(self, recorder: Recorder, stored: Stored, root_agent: str) -> None:
        self.recorder, self.stored, self._root_agent = recorder, stored, root_agent
        self._interrupts = Interrupts(recorder)
        self.loaded: list[Any] | None = list(stored.items.load().values())
        self.invocation_id: str | None = self.loaded[-1].get("invocation_id") if self.loaded else None
        # With nothing to do, the runner is given this in place of a run, and nothing is stored.
        self.stored_answer: types.Content | None = None

    def message(self, given: types.Content | None) -> types.Content | None:
        """The runner's new message. First gives ADK what the session has and it lacks."""
        recorder = self.recorder
        given = None if recorder.is_retry else given
        if given and any(part.function_response for part in given.parts or ()):
            return given
        unseen = self.stored.items.unseen(moving_on=given is not None)
        if given is None and unseen and unseen[-1].is_prompt:
            given = _events.content_of(unseen.pop(), {})
        if given is None and (unasked := self._unasked()):
            self._take_in(unseen)
            self._ask_to_confirm(unasked)
            unseen = []
        if given is None and (answers := self._answers()):
            return types.Content(role="user", parts=answers)
        self._take_in(unseen)
        if given is not None:
            self._interrupts.pause({})
        elif recorder.session.status != "running":
            recorder.check()
            reply = [message for message in turn_in(recorder.log)[-1:] if not recorder.session.needs_reply]
            self.stored_answer = types.Content(
                role="model", parts=[types.Part(text=one.text) for one in reply]
            )
        return given

    def _answers(self) -> list[types.Part]:
        """Confirmations, and the results of long-running tools, whose interrupts have their calls' ids."""
        recorder, parts = self.recorder, []
        for id, decision in self._interrupts.answers().items():
            [call_id] = self._interrupts.paused[id]
            if id != call_id:
                parts.append(_events.answer(id, CONFIRMATION, {"confirmed": decision is not False}))
            elif call := recorder.call(id):
                result = recorder.result(id)
                parts.append(
                    _events.answer(
                        id, call.name, _events.response_of(result) if result else {"approved": True}
                    )
                )
        return parts

    def _unasked(self) -> list[ToolCall]:
        """Held calls whose round was cut off. ADK asks for confirmations only when a round ends."""
        asked = {id for ids in self._interrupts.paused.values() for id in ids}
        calls = [call for call in self.recorder.session.open_calls if call.id not in asked]
        return [
            call for call in calls if call.status == "waiting" or (call.approved and call.status == "pending")
        ]

    def _ask_to_confirm(self, calls: list[ToolCall]) -> None:
        """Add the two events that ADK would have."""
        ids, requests = {f"adk-{uuid4()}": call for call in calls}, []
        for id, call in ids.items():
            original = {"id": call.id, "name": call.name, "args": call.arguments}
            arguments = {"originalFunctionCall": original, "toolConfirmation": {"confirmed": False}}
            requests.append(
                types.Part(function_call=types.FunctionCall(id=id, name=CONFIRMATION, args=arguments))
            )
        notices = [_events.answer(call.id, call.name, {"error": _NEEDS_CONFIRMATION}) for call in calls]
        actions = EventActions(requested_tool_confirmations={call.id: ToolConfirmation() for call in calls})
        place = self._place()
        events = [
            Event(content=types.Content(role="user", parts=notices), actions=actions, **place),
            Event(content=types.Content(role="model", parts=requests), long_running_tool_ids={*ids}, **place),
        ]
        self._add([(event, []) for event in events])
        self._interrupts.add({id: [call.id] for id, call in ids.items()})

    def _place(self) -> dict[str, Any]:
        """The author, invocation and branch of the agent that spoke last."""
        last: dict[str, Any] = next(
            (one for one in reversed(self.loaded or ()) if one.get("author") != "user"), {}
        )
        place = {key: last[key] for key in ("invocation_id", "branch", "isolation_scope") if key in last}
        return place | {"author": last.get("author", self._root_agent)}

    def _add(self, events: list[tuple[Event, list[Message]]]) -> None:
        assert self.loaded is not None
        self.stored.append(events, holds=False)
        self.loaded += [_events.dump(event) for event, _ in events]

    def _take_in(self, unseen: list[Message]) -> None:
        if not unseen:
            return
        place = self._place()
        names = {call.id: call.name for message in self.recorder.log.context() for call in message.tool_calls}
        events = []
        for message in unseen:
            content = _events.content_of(message, names)
            if message.role in ("tool", "assistant"):
                event = Event(content=content, **place)
            else:
                event = Event(author="user", content=content, invocation_id=Event.new_id())
            events.append((event, [message]))
        self._add(events)

    def appended(self, event: Event) -> None:
        recorder = self.recorder
        asked = {
            call.id: [call.args["originalFunctionCall"]["id"]]
            for call in event.get_function_calls()
            if call.name == CONFIRMATION and call.id and call.args
        }
        answered = {one.id for one in event.get_function_responses()} if event.author == "user" else set()
        if asked or answered:
            self.pause(asked, answered)
        elif event.author != "user" and event.content and event.is_final_response():
            recorder.end_turn()

    def pause(self, asked: dict[str, list[str]], answered: Any = ()) -> None:
        still = {id: calls for id, calls in self._interrupts.paused.items() if id not in answered}
        self._interrupts.pause(still | asked)
