"""The Vercel AI SDK's UI messages and their stream, in the part that versions 6 and 7 share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from turnkeep import File, FollowEvent, Input, Text, ToolCall
from turnkeep.integrations.asgi._encoding import Encoder, url_of
from turnkeep.integrations.asgi._turns import CallState, Kind, Outcome, Piece, Step, Turn, Turns, id_of

_STATES = {
    "open": "input-available",
    "held": "approval-requested",
    "succeeded": "output-available",
    "failed": "output-error",
    "denied": "output-denied",
}


class AiSdkEncoder(Encoder):
    """Turns the events of `store.follow(id)` into the stream of one assistant message: one turn.

    `prompt` is the key of that turn's prompt, which is waited for; by default the turn is the last one.
    `continuing` is the message that the client already has, as it posts it with an approval.
    """

    headers: ClassVar[dict[str, str]] = {**Encoder.headers, "x-vercel-ai-ui-message-stream": "v1"}

    def __init__(
        self,
        prompt: str | None = None,
        *,
        continuing: Mapping[str, Any] | None = None,
        send_reasoning: bool = False,
        send_errors: bool = False,
    ) -> None:
        super().__init__(prompt, send_reasoning, send_errors)
        # The calls that the client has, and whether it was asked to approve each.
        self._known = {
            part["toolCallId"]: bool(part.get("approval"))
            for part in (continuing["parts"] if continuing else ())
            if isinstance(part.get("toolCallId"), str)
        }
        self._open_part: tuple[Kind, str] | None = None
        self._parts_in_step = 0
        self._step_id = ""

    def _begin(self, turn: Turn) -> None:
        self._send("start", messageId=turn.id)
        counts = (count for count, step in enumerate(turn.steps, 1) if self._known.keys() & step.calls)
        # Their calls' states are sent again, since the client's copy may show a decision that did not count.
        for step in turn.steps[: max(counts, default=0)]:
            self._count_as_sent(step)

    def _begin_step(self, step: Step) -> None:
        self._leave_step()
        self._send("start-step")
        self._step_id, self._parts_in_step = step.id, 0

    def _leave_step(self) -> None:
        if self._step_id:
            self._send("finish-step")
        self._step_id = ""

    def _send_piece(self, piece: Piece) -> None:
        if self._open_part is None or self._open_part[0] != piece.kind:
            self._end_part()
            self._open_part = piece.kind, f"{self._step_id}-{self._parts_in_step}"
            self._parts_in_step += 1
            self._send(f"{piece.kind}-start", id=self._open_part[1])
        self._send(f"{piece.kind}-delta", id=self._open_part[1], delta=piece.text)

    def _end_part(self) -> None:
        if self._open_part:
            self._send(f"{self._open_part[0]}-end", id=self._open_part[1])
        self._open_part = None

    def _end_step(self, files: list[File], calls: list[ToolCall]) -> None:
        self._end_part()
        for file in files:
            self._send("file", mediaType=file.media_type, url=url_of(file))
        for call in calls:
            # Without providerExecuted, the client takes the call for its own to run, at every replay.
            self._send(
                "tool-input-available",
                toolCallId=call.key,
                toolName=call.name,
                input=_value(call.raw_arguments.strip() or "{}"),
                providerExecuted=True,
            )

    def _send_call_state(self, key: str, state: CallState, before: str) -> None:
        was_asked = before == "held" or self._known.get(key)
        if state.name == "held" or (state.name == "denied" and not was_asked):
            self._send("tool-approval-request", toolCallId=key, approvalId=key)
        if state.name in ("succeeded", "failed", "denied"):
            self._send(f"tool-{_STATES[state.name]}", toolCallId=key, **_output(state))

    def _end(self, outcome: Outcome, failure: str) -> None:
        self._leave_step()
        if self._turn and outcome in ("stopped", "failed"):
            self._send("message-metadata", messageMetadata={"status": outcome})
        if outcome == "failed":
            self._send("error", errorText=failure)
        elif outcome == "stopped":
            self._send("abort")
        else:
            self._send("finish", finishReason="tool-calls" if outcome == "waiting" else "stop")
        self._lines.append("data: [DONE]\n\n")


def ui_messages(
    events: Iterable[FollowEvent],
    queued: Sequence[Input] = (),
    *,
    send_reasoning: bool = False,
    send_errors: bool = False,
) -> list[dict[str, Any]]:
    """A session as UI messages, from the events of `store.follow(id, timeout=0)` and its pending inputs."""
    turns = Turns(reasoning=send_reasoning, errors=send_errors)
    for event in events:
        turns.apply(event)
    promoted = {turn.prompt.key for turn in turns.all if turn.prompt}
    queued = [input for input in queued if input.id not in promoted]
    messages = []
    for turn in turns.all:
        if turn.prompt:
            messages.append(_prompt(id_of(turn.prompt), turn.prompt.parts))
        outcome = turns.outcome(turn)
        # An answer with no parts keeps its place, as it does in a client that saw its stream start.
        if turn.steps or (turn.prompt and turn.prompt.key and (outcome or queued)):
            parts = [part for step in turn.steps for part in _parts(turns, step, outcome)]
            messages.append({"id": turn.id, "role": "assistant", "parts": parts})
            if outcome in ("stopped", "failed"):
                messages[-1]["metadata"] = {"status": outcome}
    return messages + [{**_prompt(one.id, one.parts), "metadata": {"status": "queued"}} for one in queued]


def _prompt(id: str, parts: Sequence[object]) -> dict[str, Any]:
    shown = [
        {"type": "text", "text": part.text} if isinstance(part, Text) else _file(part)
        for part in parts
        if isinstance(part, Text | File)
    ]
    return {"id": id, "role": "user", "parts": shown or [{"type": "text", "text": ""}]}


def _file(file: File) -> dict[str, Any]:
    name = {"filename": file.name} if file.name else {}
    return {"type": "file", "mediaType": file.media_type, "url": url_of(file), **name}


def _parts(turns: Turns, step: Step, outcome: Outcome | None) -> Iterator[dict[str, Any]]:
    yield {"type": "step-start"}
    for number, (kind, pieces) in enumerate(groupby(step.pieces, lambda piece: piece.kind)):
        yield {
            "type": kind,
            **({"id": f"{step.id}-{number}"} if kind == "reasoning" else {}),
            "text": "".join(piece.text for piece in pieces),
            "state": "done" if step.is_stored or outcome else "streaming",
        }
    yield from map(_file, step.files)
    for key in step.calls:
        call, state = turns.calls[key], turns.state_of(key, outcome)
        part = {
            "type": f"tool-{call.name}",
            "toolCallId": key,
            "state": _STATES[state.name],
            "input": _value(call.raw_arguments.strip() or "{}"),
            "providerExecuted": True,
            **_output(state),
        }
        if state.name == "held":
            part["approval"] = {"id": key}
        elif state.name == "denied" or (call.approved and state.name != "open"):
            part["approval"] = {"id": key, "approved": state.name != "denied"}
        yield part


def _output(state: CallState) -> dict[str, Any]:
    if state.name == "succeeded":
        return {"output": _value(state.text) if state.is_json else state.text}
    return {"errorText": state.text} if state.name == "failed" else {}


def _value(text: str) -> object:
    """JSON as a value, or as text if it has a key for which the client's parser would end the stream."""

    def checked(fields: dict[str, Any]) -> dict[str, Any]:
        constructor = fields.get("constructor")
        if "__proto__" in fields or (isinstance(constructor, dict) and "prototype" in constructor):
            raise ValueError
        return fields

    try:
        return json.loads(text, object_hook=checked)
    except ValueError:
        return text
