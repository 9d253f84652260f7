"""One run of a graph under the lease: its config, its interrupts, and the journal of its tools."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Interrupt

from turnkeep import InvalidState, ToolCall, missing_result
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._interrupts import Interrupts, is_question
from turnkeep.integrations.langgraph import _private
from turnkeep.integrations.langgraph._listener import Ending, Listener
from turnkeep.integrations.langgraph._messages import from_neutral, neutral, result_message
from turnkeep.integrations.langgraph._thread import Thread, journal_key

Answer = Callable[[list[ToolCall]], Any]

_STARTED = "started"
RUN = "__turnkeep_run"


class GraphRun:
    def __init__(self, recorder: Recorder, thread: Thread, serde: SerializerProtocol, channel: str) -> None:
        self.recorder, self.thread, self._serde, self._channel = recorder, thread, serde, channel
        self._listener, self._ending = Listener(recorder, thread, self._tool_begins), Ending()
        self._raised: dict[str, list[str]] = {}  # the call in whose tool each interrupt was raised
        self._interrupts: dict[str, Interrupt] = {}
        self._pauses = Interrupts(recorder)
        self._started: set[str] = set()
        self.rounds: dict[str, list[asyncio.Event]] = {}
        self._input = thread.beyond_the_graph()

    def config(self, thread_id: Any, answer: Answer | None) -> RunnableConfig:
        settings = {"thread_id": thread_id, _private.DURABILITY: "sync", RUN: self}
        if self.recorder.is_retry:
            settings[_private.RESUMING] = True
        self._answer, self._answers = answer, self._pauses.answers(answer)
        if self._answers:
            settings[_private.RESUME_MAP] = self._answers
        return {"configurable": settings, "callbacks": [self._listener, self._ending]}

    def pending_input(self, config: RunnableConfig) -> dict[str, list[BaseMessage]] | None:
        messages, checkpoint_id = self._input
        if checkpoint_id:
            config["configurable"]["checkpoint_id"] = checkpoint_id
        return {self._channel: [from_neutral(message) for message in messages]} if messages else None

    def interrupted(self, interrupts: Iterable[Interrupt]) -> None:
        self._interrupts |= {interrupt.id: interrupt for interrupt in interrupts}

    def end(self) -> None:
        """Hold what the graph has paused for. An interrupt that no tool raised holds every open call."""
        recorder = self.recorder
        if not self._ending.has_ended or recorder.session.status == "stopped":
            return
        recorder.log.end_stream(keep=False)
        calls = [call.id for call in recorder.session.open_calls if not is_question(call)]
        unstarted = [] if self._raised else [id for id in calls if id not in self._started]
        paused = dict.fromkeys(self._interrupts, unstarted) | self._raised
        self._pauses.pause(paused, {id: interrupt.value for id, interrupt in self._interrupts.items()})
        recorder.hold(unstarted)  # as with `interrupt_before`, or tools that a client runs
        for one in () if paused else (recorder, *self._listener.children):
            one.end_turn()

    def _tool_begins(self, id: str) -> None:
        """For a `ToolNode` with no journal, which cannot be given a stored result."""
        if id in self._started or (call := self.recorder.call(id)) is None:
            return
        if call.decision and call.status == "finished":
            raise InvalidState(
                f"the call {id!r} to {call.name!r} has been denied or answered from outside, so it must not"
                " run; give the ToolNode turnkeep's wrap_tool_call, which hands the graph that answer",
                code="call_finished",
            )
        self.recorder.check()
        self._started.add(id)
        if call.status not in ("running", "finished"):
            self.thread.note(calls={id: "running"})

    def answers_for(self, ns: str, id: str) -> list[Any]:
        """What the interrupts of a call's tool return: those so far, and the last if it has been answered."""
        noted = self.thread.journal_entry(journal_key(ns, id))
        if not isinstance(noted, dict) or "asked" not in noted:
            return []
        answers, given = self.thread.decode(self._serde, noted["answers"]), self._ending.resume
        if isinstance(given, dict) and noted["asked"] in given:
            answer = given[noted["asked"]]
        elif given is not None and noted["asked"] in self.thread.shown_interrupts and not _is_by_id(given):
            answer = given
        elif noted["asked"] in self._answers:
            answer = self._answers[noted["asked"]]
        else:
            answer = None if ns else self._approval(id)
        return [*answers] if answer is None else [*answers, answer]

    def _approval(self, id: str) -> Any:
        """For a call that was held by a run which was cut off before it could pause."""
        call = self.recorder.call(id)
        if call is None or not call.approved or call.status != "pending":
            return None
        return self._answer([call]) if self._answer else True

    def claim(self, ns: str, id: str, name: str) -> Any:
        """Start the call and return None, or return what stands for its output."""
        self.recorder.check()
        key, call = journal_key(ns, id), None if ns else self.recorder.call(id)
        noted = self.thread.journal_entry(key)
        if isinstance(noted, dict) and "output" in noted:
            return self.thread.decode(self._serde, noted["output"], noted["message"])
        if call and (result := self.recorder.result(id)):
            return result_message(result, name)
        # A retry policy may run a tool again that raised in this very run.
        if noted == _STARTED and key not in self._started:
            notice = missing_result(ToolCall(id, name, status="unknown"))
            return ToolMessage(notice, tool_call_id=id, name=name, status="error")
        self._started |= {key} if ns else {key, id}
        self.thread.note(
            journal={key: _STARTED}, calls={id: "running"} if call and call.status != "running" else {}
        )
        return None

    def finish(self, ns: str, id: str, output: Any) -> None:
        update = getattr(output, "update", None)  # a `Command` carries its message there
        candidates = update.get(self._channel, ()) if isinstance(update, dict) else [output]
        answers = (one for one in candidates if isinstance(one, ToolMessage) and one.tool_call_id == id)
        answer = next(answers, None) if not ns and self.recorder.call(id) else None
        self.thread.note_output(self._serde, journal_key(ns, id), output, neutral(answer) if answer else None)

    def hold(self, ns: str, id: str, interrupts: Sequence[Interrupt], answers: list[Any] | None) -> None:
        """The tool will start again from its beginning, as every interrupted task does.

        `answers` is None if it is a graph inside the tool that asks, which keeps its own.
        """
        noted = (
            None
            if answers is None
            else {"asked": interrupts[0].id, "answers": self.thread.encode(self._serde, answers)}
        )
        is_known = not ns and self.recorder.call(id) is not None
        self.thread.note(journal={journal_key(ns, id): noted}, calls={id: "waiting"} if is_known else {})
        if is_known:
            self._raised |= {interrupt.id: [id] for interrupt in interrupts}


def _is_by_id(resume: Any) -> bool:
    """As LangGraph tells a map of answers from one answer that is a dict."""
    return isinstance(resume, dict) and all(
        isinstance(k, str) and re.fullmatch("[0-9a-f]{32}", k) for k in resume
    )
