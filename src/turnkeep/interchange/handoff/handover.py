"""A session reduced to what every agent's file can hold: prompts, and replies with their answered calls."""

import json
import os
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from turnkeep import File, InvalidInput, Message, Reasoning, SessionReader, Text, ToolCall, ToolResult
from turnkeep.history import notices
from turnkeep.inspection import SessionFacts, repaired_messages
from turnkeep.interchange.exporters.outline import strict, text_for
from turnkeep.interchange.fields import Json
from turnkeep.interchange.marker import FIELD, Marker, distinct_times
from turnkeep.model.entries import Boundary, now_ms, number_of
from turnkeep.model.messages import Part

Content = list[Text | File]


@dataclass
class Exchange:
    call: ToolCall
    output: Content
    is_error: bool
    time_ms: int


@dataclass
class Step:
    """A prompt, or a reply with its calls."""

    is_reply: bool
    content: Content
    time_ms: int
    exchanges: list[Exchange] = field(default_factory=list)


class Handover:
    def __init__(self, reader: SessionReader, id: str, media_types: tuple[str, ...]) -> None:
        """`id` is the one that the tool will know it by; `media_types` are those that its file can hold."""
        info, facts = reader.info(), SessionFacts(reader)
        self.id, self.title, self.now_ms = id, info.title or "Continued session", now_ms()
        self.remarks: list[str] = []
        self.steps: list[Step] = []
        self._media_types, self._lost = media_types, Counter[str]()
        self.directory = self._usable(info.directory)
        head = -1
        while head != facts.state.head:  # a writer may be at work
            head = facts.state.head
            (messages, repairs), (branch, _) = repaired_messages(reader), facts.active_branch()
        said = [e.summary if isinstance(e, Boundary) else e for _, e in branch]
        self.originals = [one for one in said if isinstance(one, Message)]
        times = _times(messages, distinct_times(branch, self.now_ms), self.now_ms)
        for message, time_ms in zip(messages, times, strict=True):
            self._add(message, time_ms)
        if not self.steps or not self.originals:
            raise InvalidInput(f"session {reader.id!r} has no conversation to carry over; choose another")
        marker = Marker(reader.id, self.originals[-1].id, head, id, self.now_ms, times[-1])
        self.marker: Json = {FIELD: msgspec.to_builtins(marker)}
        self._tally(reader, any(isinstance(entry, Boundary) for _, entry in branch), repairs)

    def _usable(self, directory: str | None) -> str:
        # Even looking at a UNC path would contact the host that it names.
        if directory and not directory.startswith(("//", "\\\\")) and os.path.isdir(directory):
            return os.path.realpath(directory)
        if directory:
            self.remarks.append(f"its folder {directory} is not on this machine, so it goes on in this one")
        return os.path.realpath(os.curdir)

    def _add(self, message: Message, time_ms: int) -> None:
        for result in (part for part in message.parts if isinstance(part, ToolResult)):
            exchange = next(one for one in self.steps[-1].exchanges if one.call.id == result.call_id)
            parts = [Text(result.content)] if isinstance(result.content, str) else result.content
            exchange.output, exchange.is_error, exchange.time_ms = (
                self._content(parts),
                result.is_error,
                time_ms,
            )
        step = Step(message.role == "assistant", self._content(message.parts), time_ms)
        step.exchanges = [Exchange(call, [], False, time_ms) for call in message.tool_calls]
        if step.content or step.exchanges:
            self.steps.append(step)

    def _content(self, parts: Sequence[Part]) -> Content:
        content: Content = []
        for part in parts:
            if isinstance(part, File) and part.data and part.media_type.startswith(self._media_types):
                content.append(part)
            elif isinstance(part, File):
                self._lost[f"attachments of type {part.media_type}"] += 1
                content.append(Text(notices.file_left_out(part, "it could not be carried over")))
            elif not isinstance(part, Reasoning | ToolCall | ToolResult):
                if not isinstance(part, Text):
                    self._lost["blocks that only one provider knows"] += 1
                content += [Text(text)] if (text := text_for(part)) else []
        return content

    def _tally(self, reader: SessionReader, is_compacted: bool, repairs: list[str]) -> None:
        context, lost = reader.context(), self._lost
        lost["pieces of reasoning"] = sum(isinstance(p, Reasoning) for one in context for p in one.parts)
        lost["instructions to the earlier agent"] = sum(
            one.role == "system" or one.harness for one in context
        )
        lost["other branches"] = max(0, len(reader.branches()) - 1)
        lost["subagents' own sessions"] = len(list(SessionFacts(reader).subagents(recursive=False)))
        lost["todos"] = len(reader.todos.get())
        lost["inputs that still wait"] = SessionFacts(reader).state.pending_inputs
        left = [f"{what} ({count:,})" for what, count in lost.items() if count]
        if left := left + ["what came before its last compaction"] * is_compacted:
            self.remarks.append(f"not carried over, and still in turnkeep: {', '.join(left)}")
        if repairs:
            self.remarks.append(f"repaired: {'; '.join(repairs[:5])}" + "; and more" * (len(repairs) > 5))


def _times(messages: list[Message], by_number: dict[int, int], now: int) -> list[int]:
    """A message that a repair added has the time of the one before it; a summary, of the one after."""
    times, last = [], min(by_number.values(), default=now)
    for message in messages:
        own = by_number.get(number_of(message.id), last)
        times.append(last := max(own, last) if message.role == "tool" else own)
    for index in reversed(range(len(times) - 1)):
        times[index] = min(times[index], times[index + 1])
    return times


def text_in(content: Content) -> str:
    return "\n".join(part.text for part in content if isinstance(part, Text))


def files_in(content: Content) -> list[File]:
    return [part for part in content if isinstance(part, File)]


def base64_of(file: File) -> str:
    return b64encode(file.data or b"").decode()


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64_of(file)}"


def json_lines(records: Iterable[Any]) -> str:
    # Claude Code finds fields by searching for their text, with no space after the colon.
    return "".join(json.dumps(strict(record), separators=(",", ":")) + "\n" for record in records)


def file_time(time_ms: int, pattern: str) -> str:
    return time.strftime(pattern, time.gmtime(time_ms / 1000))
