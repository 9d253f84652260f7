"""Whole tool rounds: every call is followed at once by exactly one result."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.call_ids import CallIds
from turnkeep.history.passes import Pass, ReachesBack
from turnkeep.history.repairs import Repair, Report
from turnkeep.history.screening import Target
from turnkeep.model.messages import Message, Part, Text, ToolCall, ToolResult

_MISSING = {
    notices.CUT_OFF: "its arguments were cut off",
    notices.NEVER_STARTED: "it never started",
    notices.OUTCOME_UNKNOWN: "its outcome is unknown",
}


def join_fragments(messages: list[Message]) -> list[Message]:
    """One message for each reply whose items were given one by one."""
    if not any([message.fragment for message in messages]):  # noqa: C419 (twice as fast as a generator)
        return messages
    joined: list[Message] = []
    for message in messages:
        if message.fragment and joined and joined[-1].fragment and joined[-1].format == message.format:
            first = joined[-1]
            joined[-1] = replace(
                first,
                parts=first.parts + message.parts,
                irregular=first.irregular or message.irregular,
                interrupted=message.interrupted,
            )
        else:
            joined.append(message)
    return joined


def result_as_parts(result: ToolResult) -> list[Part]:
    """A result as ordinary user content."""
    heading = notices.result_heading(result)
    if isinstance(result.content, str):
        return [Text(f"{heading}\n{result.content}")]
    return [Text(heading), *(Text(part.text) if type(part) is Text else part for part in result.content)]


class Rounds(Pass[Message]):
    """One pass that pairs calls with results.

    A call still open when its round ends gets a stand-in result. If the real one turns up further on, it
    takes the stand-in's place.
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
                if call is not None and call.id == part.call_id:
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

    def unanswered(self) -> Iterable[Repair]:
        """One for each stand-in that has stayed."""
        return self._unanswered.values()

    def _admit(self, call: ToolCall, message: Message) -> Message:
        admitted = self._open[call.key] = self._ids.admit(call, message)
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
                answers.append(replace(part, call_id=call.id))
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

    def _stray(self, result: ToolResult, message: Message) -> list[Part]:
        """Deal with a result outside its round. Returns what stays where it stood."""
        id = result.call_id
        if result.late:
            self._report.add("late_result", f"showed the late result of {id} as a note", message)
        elif result.call_key in self._unanswered:
            raise ReachesBack
        elif result.call_key in self._stand_ins:
            index, call = self._stand_ins.pop(result.call_key)
            self._out[index] = replace(message, role="tool", parts=[replace(result, call_id=call.id)])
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
            result = ToolResult(call.id, notices.missing_result(call), is_error=True, call_key=key)
            self._stand_ins[key] = (len(self._out), call)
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
