"""Whole tool rounds: every call is followed at once by exactly one result."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.call_ids import CallIds
from turnkeep.history.passes import Pass, ReachesBack
from turnkeep.history.repairs import Repair, Report
from turnkeep.history.screening import Target
from turnkeep.model.messages import Message, Part, Text, ToolCall, ToolResult, is_cut

CONTINUATION = "continuation_token"  # its key in a reply's metadata
_MISSING = {
    notices.CUT_OFF: "its arguments were cut off",
    notices.NEVER_STARTED: "it never started",
    notices.OUTCOME_UNKNOWN: "its outcome is unknown",
}


def join_fragments(messages: list[Message]) -> list[Message]:
    """One message for each reply whose items were given one by one, or that took several requests."""
    if not any([one.fragment or one.paused for one in messages]):  # noqa: C419 (twice as fast as a generator)
        return messages
    joined: list[Message] = []
    for message in messages:
        if message.fragment and joined and joined[-1].fragment and joined[-1].format == message.format:
            first = joined[-1]
            joined[-1] = replace(
                first,
                parts=first.parts + message.parts,
                irregular=first.irregular or message.irregular,
                interrupted=is_cut(message),
            )
        elif joined and continuation_token(first := joined[-1]) and _is_reply_to(message, first):
            irregular = first.irregular or message.irregular
            joined[-1] = replace(message, id=first.id, parts=first.parts + message.parts, irregular=irregular)
        else:
            joined.append(message)
    return joined


def continuation_token(message: Message) -> str:
    """What asks a provider for the rest of this reply, in answer to the same request again."""
    token = message.metadata.get(CONTINUATION) if message.paused and message.metadata else None
    return token if type(token) is str else ""


def _is_reply_to(message: Message, paused: Message) -> bool:
    return message.role == "assistant" and (message.format, message.origin) == (paused.format, paused.origin)


def result_as_parts(result: ToolResult) -> list[Part]:
    """A result as ordinary user content."""
    heading = notices.result_heading(result)
    if isinstance(result.content, str):
        return [Text(f"{heading}\n{result.content}")]
    return [Text(heading), *(Text(part.text) if type(part) is Text else part for part in result.content)]


class Rounds(Pass[Message]):
    """One pass that pairs calls with results.

    A call still open when its round ends gets a stand-in result. If the real one turns up further on, it
    takes the stand-in's place. A background call's results stay where they came: as results if the target
    has such calls, else as notes.
    """

    def __init__(self, target: Target, report: Report) -> None:
        self._target = target
        self._report = report
        self._ids = CallIds(target.quirks, report)
        self._out: list[Message] = []
        self._open: dict[str, ToolCall] = {}
        self._caller = Message("assistant", [])
        self._stand_ins: dict[str, tuple[int, ToolCall]] = {}  # of this piece, with their positions
        self._unanswered: dict[str, Repair] = {}  # of the pieces before it
        # For each call that outlives its round, its id if the target still takes a result, else None.
        self._background: dict[str, str | None] = {}

    def run(self, messages: list[Message]) -> list[Message]:
        out, open_calls = self._out, self._open
        used, good_names, is_legal = self._ids.used, self._ids.good_names, self._ids.is_legal
        part: Any
        for message in messages:
            parts = message.parts
            if message.role == "assistant":
                if open_calls:
                    self._end_round()
                for part in parts:
                    kind = type(part)
                    if kind is ToolCall:
                        if part.name in good_names and part.id not in used and is_legal(part.id):
                            used.add(part.id)
                            open_calls[part.key] = part
                        else:
                            message = self._admit(part, message)
                    elif kind is ToolResult:
                        message = self._swap(part, result_as_parts(part), message)
                        self._report.add("orphan_result", "turned an assistant's result into text", message)
                self._caller = message
                out.append(message)
                continue
            part = parts[0]
            if len(parts) == 1 and message.role == "tool" and type(part) is ToolResult and not part.late:
                call = open_calls.get(part.call_key)
                if call is not None and call.id == part.call_id and not part.interim:
                    del open_calls[part.call_key]
                    out.append(message)
                    continue
            self._place(message)
        self._end_round()
        for key, (index, call) in self._stand_ins.items():
            text = f"told the model of {call.name} ({call.id}) that {_MISSING[notices.missing_result(call)]}"
            self._unanswered[key] = Repair("unanswered_call", text, out[index].id)
        self._out, self._stand_ins = [], {}
        return out

    @property
    def names(self) -> set[str]:
        """The legal names among those of the calls."""
        return self._ids.good_names

    def unanswered(self) -> Iterable[Repair]:
        """One for each stand-in that has stayed."""
        return self._unanswered.values()

    def _admit(self, call: ToolCall, message: Message) -> Message:
        admitted = self._ids.admit(call, message, is_issued=self._target.issued(message))
        self._open[call.key] = admitted
        return message if admitted is call else self._swap(call, [admitted], message)

    @staticmethod
    def _swap(old: Part, new: list[Part], message: Message) -> Message:
        return replace(
            message, parts=[one for part in message.parts for one in (new if part is old else [part])]
        )

    def _place(self, message: Message) -> None:
        """Put a message's results with their calls, and the rest of it after the current round."""
        answers: list[Part] = []
        rest: list[Part] = []
        has_results = False
        for part in message.parts:
            if not isinstance(part, ToolResult):
                rest.append(part)
                continue
            has_results = True
            if not part.late and (call := self._open.pop(part.call_key, None)):
                if rest:
                    self._report.add("misplaced_result", f"moved the result of {call.id} forward", message)
                answers.append(self._first_result(replace(part, call_id=call.id), message))
            elif id := self._background.get(part.call_key):
                answers.append(replace(part, call_id=id))
                if not part.interim:
                    del self._background[part.call_key]
            else:
                rest += self._stray(part, message)
        native = message.format in self._target.formats
        if answers and rest and not self._open and native and self._target.quirks.text_beside_results:
            self._out.append(replace(message, role="user", parts=answers + rest))
            return
        if answers and rest and native:
            self._report.add("mixed_results", "sent results apart from the rest of their message", message)
        if answers:
            self._out.append(replace(message, role="tool", parts=answers))
        if rest:
            self._end_round()
            is_whole = not has_results and message.role != "tool"
            self._out.append(message if is_whole else replace(message, role="user", parts=rest, wire=None))

    def _takes_background(self, message: Message) -> bool:
        return self._target.quirks.background_calls and message.format in self._target.formats

    def _first_result(self, result: ToolResult, message: Message) -> ToolResult:
        if not result.interim:
            return result
        if self._takes_background(message):
            self._background[result.call_key] = result.call_id
            return result
        self._background[result.call_key] = None
        self._report.add(
            "background_call", f"sent the first report of {result.call_id} as its result", message
        )
        return replace(result, wire=None, interim=False)

    def _stray(self, result: ToolResult, message: Message) -> list[Part]:
        """Deal with a result outside its round. Returns what stays where it stood."""
        id = result.call_id
        if result.late or result.call_key in self._background:
            self._report.add("late_result", f"showed the late result of {id} as a note", message)
            result = replace(result, late=True)
        elif result.call_key in self._unanswered:
            raise ReachesBack
        elif result.call_key in self._stand_ins:
            index, call = self._stand_ins.pop(result.call_key)
            moved = self._first_result(replace(result, call_id=call.id), message)
            self._out[index] = replace(message, role="tool", parts=[moved])
            self._report.add("misplaced_result", f"moved the result of {id} to its call", message)
            return []
        elif self._ids.was_seen(id):
            self._report.add("repeated_result", f"left out a second result of {id}", message)
            return []
        else:
            self._report.add("orphan_result", f"showed the result of {id} as text: it has no call", message)
        return result_as_parts(result)

    def _end_round(self) -> None:
        for key, call in self._open.items():
            if not (call.background and call.complete) or call.status == "skipped" or call.was_skipped:
                result = ToolResult(call.id, notices.missing_result(call), is_error=True, call_key=key)
                self._stand_ins[key] = (len(self._out), call)
            elif self._takes_background(self._caller):
                self._background[key] = call.id
                continue
            else:
                result, self._background[key] = ToolResult(call.id, notices.IN_BACKGROUND, call_key=key), None
                why = f"told the model of {call.name} ({call.id}) that its result will come later"
                self._report.add("background_call", why, self._caller)
            self._out.append(Message("tool", [result], self._caller.id, synthetic=True))
        self._open.clear()


def in_call_order(messages: list[Message], report: Report) -> list[Message]:
    """Sort the results of each round, for a provider that pairs them by position."""
    ordered: list[Message] = []
    keys: list[str] = []
    found: dict[str, tuple[Part, Message]] = {}
    held: list[Message] = []
    for message in messages:
        if not isinstance(message.parts[0], ToolResult):
            keys = [call.key for call in message.tool_calls]
            ordered.append(message)
            continue
        held.append(message)
        found |= {part.call_key: (part, message) for part in message.parts if type(part) is ToolResult}
        if len(found) < len(keys):
            continue
        if list(found) != keys:
            rest = [part for part in message.parts if type(part) is not ToolResult]
            held = [replace(found[key][1], role="tool", parts=[found[key][0]]) for key in keys]
            held += [replace(message, parts=rest)] if rest else []
            report.add("result_order", "put results in the order of their calls", message)
        ordered += held
        found, held = {}, []
    return ordered
