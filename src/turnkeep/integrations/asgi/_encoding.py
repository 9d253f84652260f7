"""What both protocols share: find one turn among a follower's events, and send each thing in it once."""

import base64
import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from turnkeep import File, FollowEvent, ToolCall
from turnkeep.integrations.asgi._turns import CallState, Kind, Outcome, Piece, Step, Turn, Turns, id_of

CHANGED = "The answer has changed since it was sent. Load the conversation again."


def to_json(value: object) -> str:
    """ASCII, so that lone surrogates get through, and with null for the numbers that JSON lacks."""
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return to_json(json.loads(json.dumps(value), parse_constant=lambda _: None))


def url_of(file: File) -> str:
    if file.data is None:
        return file.url or ""
    return f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"


class Encoder(ABC):
    headers: ClassVar[dict[str, str]] = {
        "content-type": "text/event-stream; charset=utf-8",
        "cache-control": "no-store, no-transform",
        "x-accel-buffering": "no",
    }

    def __init__(self, prompt: str | None, reasoning: bool, errors: bool) -> None:
        self._prompt = prompt
        self._turns = Turns(reasoning=reasoning, errors=errors)
        self._turn: Turn | None = None
        self._has_only_grown = self._done = False
        self._lines: list[str] = []
        self._finished_steps: list[str] = []
        self._open_step: Step | None = None
        self._sent: list[Piece] = []  # of the open step
        self._taken = 0  # how many of its pieces that accounts for
        self._call_states: dict[str, str] = {}

    @property
    def started(self) -> bool:
        """Whether the turn has begun. Until then its prompt is still in the queue."""
        return self._turn is not None

    @property
    def done(self) -> bool:
        """Whether the stream's last event has been given."""
        return self._done

    def encode(self, event: FollowEvent) -> str:
        """The server-sent events for one event of `store.follow(id)`; often none."""
        if self._done:
            return ""
        self._turns.apply(event)
        if event.type not in ("text", "reasoning") or event.at_rest:
            self._has_only_grown = False
        # Before that, the last turn may be an old one, and a result may be apart from its call's new state.
        if event.caught_up and self._turn and self._has_only_grown:
            self._send_steps(self._turn, None)
        elif event.caught_up:
            self._catch_up()
        return self._flush()

    def close(self, *, dropped: bool = False) -> str:
        """End the stream properly without waiting for its turn. A `dropped` prompt will never get one."""
        if not self._done:
            self._finish("stopped" if self._turn or (dropped and self._prompt) else "finished")
        return self._flush()

    def _flush(self) -> str:
        lines, self._lines = self._lines, []
        return "".join(lines)

    def _send(self, type: str, **fields: Any) -> None:
        self._lines.append(f"data: {to_json({'type': type, **fields})}\n\n")

    def _catch_up(self) -> None:
        turn = self._find()
        if turn is None:
            if self._turn or self._prompt is None:
                self._finish("stopped" if self._turn else "finished")
            return
        if self._turn is None:
            self._begin(turn)
        self._turn, self._has_only_grown = turn, True
        ids, count = [step.id for step in turn.steps], len(self._finished_steps)
        outcome = self._turns.outcome(turn)
        if ids[:count] != self._finished_steps or (outcome and self._open_step and len(ids) == count):
            self._finish("failed", CHANGED)
            return
        self._send_steps(turn, outcome)
        if outcome and not self._done:
            self._finish(outcome, self._turns.failure(turn))

    def _find(self) -> Turn | None:
        for turn in reversed(self._turns.all):
            if self._turn is not None:
                if turn.id == self._turn.id:
                    return turn
            elif self._prompt is None or (turn.prompt and id_of(turn.prompt) == self._prompt):
                return turn
        return None

    def _send_steps(self, turn: Turn, outcome: Outcome | None) -> None:
        steps = turn.steps[len(self._finished_steps) :]
        if not steps or steps[0] is not self._open_step:
            self._send_call_states(outcome)
        for step in steps:
            if self._open_step is None:
                self._begin_step(step)
            unsent = step.pieces[self._taken :] if step is self._open_step else _after(self._sent, step)
            if unsent is None:
                # A server that crashed may have lost the last deltas, which their writer then stores again.
                sent = Step(step.id, self._sent).text("text")
                if step.is_stored or outcome or not sent.startswith(step.text("text")):
                    self._finish("failed", CHANGED)
                return
            for piece in unsent:
                self._send_piece(piece)
            self._sent += unsent
            self._open_step, self._taken = step, len(step.pieces)
            if step.is_stored or outcome or step is not steps[-1]:
                self._end_step(step.files, [self._turns.calls[key] for key in step.calls])
                self._count_as_sent(step)
                self._send_call_states(outcome)

    def _count_as_sent(self, step: Step) -> None:
        self._finished_steps.append(step.id)
        self._call_states |= dict.fromkeys(step.calls, "open")
        self._open_step, self._sent = None, []

    def _send_call_states(self, outcome: Outcome | None) -> None:
        for key, sent in self._call_states.items():
            state = self._turns.state_of(key, outcome)
            if state.name != sent:
                self._send_call_state(key, state, sent)
                self._call_states[key] = state.name

    def _finish(self, outcome: Outcome, failure: str = "") -> None:
        if self._open_step:
            self._end_step([], [])
        self._end(outcome, failure)
        self._done = True

    @abstractmethod
    def _begin(self, turn: Turn) -> None: ...

    @abstractmethod
    def _begin_step(self, step: Step) -> None: ...

    @abstractmethod
    def _send_piece(self, piece: Piece) -> None: ...

    @abstractmethod
    def _end_step(self, files: list[File], calls: list[ToolCall]) -> None: ...

    @abstractmethod
    def _send_call_state(self, key: str, state: CallState, before: str) -> None: ...

    @abstractmethod
    def _end(self, outcome: Outcome, failure: str) -> None: ...


def _after(sent: list[Piece], step: Step) -> list[Piece] | None:
    """What a step holds beyond what was sent of it, or None if it does not go on from there."""
    skip: dict[Kind, int] = {}
    for kind in {piece.kind for piece in sent}:
        known = "".join(piece.text for piece in sent if piece.kind == kind)
        if step.text(kind).startswith(known):
            skip[kind] = len(known)
        elif kind == "text":
            return None
        else:  # a store may drop reasoning that it has streamed, which is no cause to break off the answer
            skip[kind] = len(step.text(kind))
    unsent = []
    for kind, text in step.pieces:
        if rest := text[skip.get(kind, 0) :]:
            unsent.append(Piece(kind, rest))
        skip[kind] = max(0, skip.get(kind, 0) - len(text))
    return unsent
