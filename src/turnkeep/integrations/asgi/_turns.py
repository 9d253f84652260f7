"""Folds a follower's events into what a browser may see of a session, turn by turn."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from turnkeep import Ending, File, FollowEvent, Message, Reasoning, Text, ToolCall, ToolResult

Kind = Literal["text", "reasoning"]
Outcome = Literal["finished", "waiting", "stopped", "failed"]

EDIT_SUFFIX = re.compile(r"#edit-[0-9a-f]{12}$")


def key_for_edit(id: str) -> str:
    """A browser keeps a prompt's id when it edits it, and a key can be used only once."""
    return f"{id}#edit-{os.urandom(6).hex()}"


def id_of(prompt: Message) -> str:
    """What the browser calls this prompt."""
    return EDIT_SUFFIX.sub("", prompt.key) if prompt.key else prompt.id


def answer_id(prompt: Message) -> str:
    """Known before the model has said anything, and the same on every worker."""
    return f"{prompt.id}-answer"


class Piece(NamedTuple):
    kind: Kind
    text: str


@dataclass
class Step:
    """One reply of the model. While it streams, it has only pieces."""

    id: str
    pieces: list[Piece] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    is_stored: bool = False

    def text(self, kind: Kind) -> str:
        return "".join(piece.text for piece in self.pieces if piece.kind == kind)


@dataclass
class Turn:
    prompt: Message | None  # None for what an assistant said before any prompt
    steps: list[Step] = field(default_factory=list)
    last_reply: Message | None = None
    ending: Ending | None = None  # known once the next prompt has come

    @property
    def id(self) -> str:
        return answer_id(self.prompt) if self.prompt else "0-answer"

    @property
    def is_answered(self) -> bool:
        last = self.last_reply
        if last is None or (self.steps and not self.steps[-1].is_stored):
            return False
        return not (last.tool_calls or last.interrupted or last.stopped or last.paused)


class CallState(NamedTuple):
    name: Literal["open", "held", "succeeded", "failed", "denied"]
    text: str = ""
    is_json: bool = False


class Turns:
    """Instructions and reminders never enter it. Nor do reasoning and the words of errors, unless asked."""

    def __init__(self, *, reasoning: bool, errors: bool) -> None:
        self._reasoning, self._errors = reasoning, errors
        self.all: list[Turn] = []
        self.calls: dict[str, ToolCall] = {}
        self._results: dict[str, ToolResult] = {}
        self._status, self._reason, self._at_rest = "", "", False
        self._growing: Step | None = None  # a stored reply of which more fragments may come in this batch

    def apply(self, event: FollowEvent) -> None:
        if event.type == "text" or (event.type == "reasoning" and self._reasoning):
            if event.text:
                self._step(event.message_id).pieces.append(Piece(event.type, event.text))
        elif event.type == "message":
            if event.previous_ending and self.all:
                self.all[-1].ending = event.previous_ending
            self._add(event.message)
        elif event.type == "call":
            self.calls[event.call.key] = event.call
        elif event.type == "status":
            self._status, self._reason = event.status, event.reason or ""
        elif event.type == "reset":
            self.all, self.calls, self._results, self._growing = [], {}, {}, None
        self._at_rest = event.at_rest
        if event.caught_up:
            self._growing = None

    def _add(self, message: Message) -> None:
        self._results |= {part.call_key: part for part in message.parts if isinstance(part, ToolResult)}
        if message.role == "assistant":
            self._add_reply(message)
            return
        if message.is_prompt:
            self.all.append(Turn(message))
        self._growing = None

    def _add_reply(self, reply: Message) -> None:
        step = (reply.fragment and self._growing) or Step(reply.id, is_stored=True)
        self._growing = step
        for part in reply.parts:
            if isinstance(part, Text) and part.text:
                step.pieces.append(Piece("text", part.text))
            elif isinstance(part, Reasoning) and part.text and self._reasoning and not part.redacted:
                step.pieces.append(Piece("reasoning", part.text))
            elif isinstance(part, File) and (part.data or part.url):
                step.files.append(part)
            elif isinstance(part, ToolCall) and part.complete:
                step.calls.append(part.key)
                self.calls[part.key] = part
        turn = self._last_turn()
        if turn.steps and not turn.steps[-1].is_stored:
            turn.steps.pop()
        if (step.pieces or step.files or step.calls) and not (turn.steps and turn.steps[-1] is step):
            turn.steps.append(step)
        if reply.audience == "all":
            turn.last_reply = reply

    def _last_turn(self) -> Turn:
        if not self.all:
            self.all.append(Turn(None))
        return self.all[-1]

    def _step(self, id: str) -> Step:
        steps = self._last_turn().steps
        if not steps or steps[-1].is_stored:
            steps.append(Step(id))
        return steps[-1]

    def outcome(self, turn: Turn) -> Outcome | None:
        """None while the turn is under way."""
        if turn is not self.all[-1]:
            if turn.ending:
                return "failed" if turn.ending.status == "failed" else "stopped"
            last = turn.last_reply
            return "stopped" if last is None or last.stopped or last.interrupted else "finished"
        ends: dict[str, Outcome] = {"waiting": "waiting", "stopped": "stopped", "failed": "failed"}
        if self._at_rest:
            return ends.get(self._status, "finished")
        # A session is unfinished for its next input too, which may have to wait for a worker.
        return "finished" if turn.is_answered and self._status == "unfinished" else None

    def failure(self, turn: Turn) -> str:
        reason = turn.ending.reason if turn.ending else self._reason
        return (self._errors and reason) or "The answer failed."

    def state_of(self, key: str, outcome: Outcome | None) -> CallState:
        """Once a turn has ended, none of its calls looks as if it might still run."""
        call, result = self.calls[key], self._results.get(key)
        if result is not None and call.denied:
            return CallState("denied", result.text)
        if result is not None and result.is_error:
            return CallState("failed", result.text if self._errors else "The tool failed.")
        if result is not None:
            return CallState("succeeded", result.text, result.is_json)
        if outcome in (None, "waiting") and call.status != "skipped":
            is_last = any(key in step.calls for step in self.all[-1].steps[-1:])
            # Some adapters call every started call unknown, so it counts only once the turn has gone on.
            if call.status != "unknown" or (is_last and outcome is None):
                return CallState("held" if call.status == "waiting" else "open")
        if call.status in ("unknown", "running"):
            return CallState("failed", "The tool was interrupted, and may have taken effect.")
        return CallState("failed", "The tool was not run.")
