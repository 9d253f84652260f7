"""AG-UI's messages and events."""

import base64
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from turnkeep import File, Message, Text, ToolCall
from turnkeep.integrations.asgi._encoding import Encoder
from turnkeep.integrations.asgi._turns import CallState, Kind, Outcome, Piece, Step, Turn, id_of

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUiEncoder(Encoder):
    """Turns the events of `store.follow(id)` into one AG-UI run: a snapshot of the past, then one turn.

    `prompt` is the key of that turn's prompt, which is waited for; by default the turn is the last one.
    `known` holds the ids of the client's messages, in its order.
    """

    def __init__(
        self,
        thread_id: str,
        run_id: str,
        prompt: str | None = None,
        *,
        known: Sequence[str] = (),
        send_reasoning: bool = False,
        send_errors: bool = False,
    ) -> None:
        super().__init__(prompt, send_reasoning, send_errors)
        self._run, self._known = {"threadId": thread_id, "runId": run_id}, known
        self._open_kind: Kind | None = None
        self._send("RUN_STARTED", **self._run)

    def _begin(self, turn: Turn) -> None:
        turns, known, snapshot = self._turns, set(self._known), list[dict[str, Any]]()
        for earlier in takewhile(lambda one: one is not turn, turns.all):
            snapshot += _prompt(earlier.prompt)
            for step in earlier.steps:
                snapshot += self._messages(step, turns.outcome(earlier))
        snapshot += _prompt(turn.prompt)
        # Events add to what a client has, so a step is either whole in the snapshot or not in it.
        for step in takewhile(lambda step: step.is_stored and _ids(step) & known, turn.steps):
            snapshot += self._messages(step, None, results=False)
            self._count_as_sent(step)
            for key in step.calls:
                state = turns.state_of(key, turns.outcome(turn))
                if _result_id(key) in known and (result := _result(key, state)):
                    snapshot += result
                    self._call_states[key] = state.name
        for step in turn.steps[len(self._finished_steps) :][:1]:
            if _reasoning_id(step) in known:  # a client keeps reasoning that a snapshot leaves out
                snapshot.append({"id": _reasoning_id(step), "role": "reasoning", "content": ""})
        # A client also keeps its own order, and puts what is new to it at the end.
        ids = [message["id"] for message in snapshot]
        wanted = set(ids)
        kept = [id for id in self._known if id in wanted]
        if kept != ids[: len(kept)]:
            agreed = next(at for at, id in enumerate(kept) if ids[at : at + 1] != [id])
            self._send("MESSAGES_SNAPSHOT", messages=snapshot[:agreed])
        self._send("MESSAGES_SNAPSHOT", messages=snapshot)

    def _messages(
        self, step: Step, outcome: Outcome | None, *, results: bool = True
    ) -> Iterator[dict[str, Any]]:
        if reasoning := step.text("reasoning"):
            yield {"id": _reasoning_id(step), "role": "reasoning", "content": reasoning}
        reply: dict[str, Any] = {"content": text} if (text := step.text("text")) else {}
        for call in map(self._turns.calls.__getitem__, step.calls):
            function = {"name": call.name, "arguments": call.raw_arguments.strip() or "{}"}
            reply.setdefault("toolCalls", []).append(
                {"id": call.key, "type": "function", "function": function}
            )
        if reply:
            yield {"id": step.id, "role": "assistant", **reply}
        for key in step.calls if results else ():
            yield from _result(key, self._turns.state_of(key, outcome))

    def _begin_step(self, step: Step) -> None:
        self._step = step  # its id stays, even if the reply is stored under another

    def _send_piece(self, piece: Piece) -> None:
        step, is_text = self._step, piece.kind == "text"
        id, prefix = (step.id, "TEXT") if is_text else (_reasoning_id(step), "REASONING")
        if self._open_kind != piece.kind:
            self._end_message(step)
            self._open_kind = piece.kind
            if not is_text:
                self._send("REASONING_START", messageId=id)
            self._send(f"{prefix}_MESSAGE_START", messageId=id, role="assistant" if is_text else "reasoning")
        self._send(f"{prefix}_MESSAGE_CONTENT", messageId=id, delta=piece.text)

    def _end_message(self, step: Step) -> None:
        if self._open_kind == "text":
            self._send("TEXT_MESSAGE_END", messageId=step.id)
        elif self._open_kind == "reasoning":
            self._send("REASONING_MESSAGE_END", messageId=_reasoning_id(step))
            self._send("REASONING_END", messageId=_reasoning_id(step))
        self._open_kind = None

    def _end_step(self, files: list[File], calls: list[ToolCall]) -> None:
        step = self._step
        self._end_message(step)
        for call in calls:
            self._send(
                "TOOL_CALL_START", toolCallId=call.key, toolCallName=call.name, parentMessageId=step.id
            )
            self._send("TOOL_CALL_ARGS", toolCallId=call.key, delta=call.raw_arguments.strip() or "{}")
            self._send("TOOL_CALL_END", toolCallId=call.key)

    def _send_call_state(self, key: str, state: CallState, before: str) -> None:
        for result in _result(key, state):
            self._send(
                "TOOL_CALL_RESULT", messageId=result["id"], toolCallId=key, content=state.text, role="tool"
            )

    def _end(self, outcome: Outcome, failure: str) -> None:
        if outcome == "failed":
            return self._send("RUN_ERROR", message=failure)
        ending: dict[str, Any] = {"type": "cancelled" if outcome == "stopped" else "success"}
        held = [key for key, state in self._call_states.items() if state == "held"]
        if outcome == "waiting" and held:
            interrupts = [
                {"id": key, "reason": "tool_call", "toolCallId": key, "responseSchema": _APPROVAL}
                for key in held
            ]
            ending = {"type": "interrupt", "interrupts": interrupts}
        return self._send("RUN_FINISHED", **self._run, outcome=ending)


def _reasoning_id(step: Step) -> str:
    return f"{step.id}-reasoning"


def _result_id(key: str) -> str:
    return f"{key}-result"


def _ids(step: Step) -> set[str]:
    return {step.id, _reasoning_id(step)}


def _result(key: str, state: CallState) -> list[dict[str, Any]]:
    if state.name in ("open", "held"):
        return []
    return [{"id": _result_id(key), "role": "tool", "toolCallId": key, "content": state.text}]


def _prompt(prompt: Message | None) -> list[dict[str, Any]]:
    if prompt is None:
        return []
    content: str | list[dict[str, Any]] = prompt.text
    if any(isinstance(part, File) for part in prompt.parts):
        content = [_part(part) for part in prompt.parts if isinstance(part, Text | File)]
    return [{"id": id_of(prompt), "role": "user", "content": content}]


def _part(part: Text | File) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind = part.media_type.partition("/")[0]
    source = {"type": "url", "value": part.url or "", "mimeType": part.media_type}
    if part.data is not None:
        source |= {"type": "data", "value": base64.b64encode(part.data).decode()}
    return {"type": kind if kind in ("image", "audio", "video") else "document", "source": source}
