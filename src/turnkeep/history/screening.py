"""Repairs within one message: empty content, foreign blocks, and reasoning that is not valid here."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.cleaning import cleaned
from turnkeep.history.passes import Pass
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Origin, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.model.values import printable

_SNAPSHOT = re.compile(r"^models/|[-@](\d{8}|\d{4}-\d\d-\d\d|latest|\d{3})$")


class Target(Struct, frozen=True):
    """Who will read the request."""

    formats: frozenset[str]  # whose `wire` and opaque parts it understands
    issuers: frozenset[str]  # the values of `Origin.provider` that mean itself
    model: str
    scope: str
    quirks: Quirks
    has_own_form: Callable[[Reasoning], bool]  # whether enough is stored to write it in this format
    # Given what is left of a reply that lost its reasoning, removes whatever depended on it.
    detach: Callable[[list[Part]], list[Part]]
    needs_no_signature: Callable[[Reasoning, Message, Quirks], bool]

    def is_another(self, origin: Origin | None) -> bool:
        """Whether a reply is known to come from another host, model or account."""
        if origin is None:
            return False
        is_other_host = origin.provider and origin.provider not in self.issuers
        is_other_account = origin.scope and self.scope and origin.scope != self.scope
        return bool(is_other_host or is_other_account) or not same_model(origin.model, self.model)

    def issued(self, message: Message) -> bool:
        """Whether it is known to have made this reply itself, so that it takes the ids in it."""
        origin = message.origin
        is_named = bool(origin and origin.model and self.model)
        return is_named and message.format in self.formats and not self.is_another(origin)


def same_model(one: str, other: str) -> bool:
    """An alias and its dated snapshot are one model. An unnamed model matches any."""
    return one == other or not one or not other or _SNAPSHOT.sub("", one) == _SNAPSHOT.sub("", other)


class Screening(Pass[Message]):
    """One pass over the messages. Its `has_*` flags let later passes be skipped."""

    def __init__(self, target: Target, report: Report) -> None:
        self._target = target
        self._quirks = target.quirks
        self._report = report
        self.has_files = False
        self.has_opaque = False
        self.has_reasoning = False

    def run(self, messages: list[Message]) -> list[Message]:
        kept = []
        for message in messages:
            # Nearly every message is sound, and this loop is most of what such a message costs.
            sound = False
            part: Any
            for part in message.parts:
                kind = type(part)
                if kind is ToolResult:
                    text = part.content
                    if type(text) is list:
                        text = text[0].text if len(text) == 1 and type(text[0]) is Text else ""
                    sound = text != "" and not text.isspace()
                elif kind is ToolCall:
                    sound = part.complete and message.role == "assistant"
                else:
                    sound = kind is Text and part.text != "" and not part.text.isspace()
                if not sound:
                    break
            if sound and not message.irregular:
                kept.append(message)
            elif repaired := self._repair(message):
                kept.append(repaired)
        return kept

    def _repair(self, message: Message) -> Message | None:
        parts = self._with_valid_reasoning(message)
        if message.irregular:
            message = cleaned(replace(message, parts=parts, metadata=None), self._report, message)
            parts = message.parts
        screened = self._with_spaces_kept(parts, [self._part(part, message) for part in parts], message)
        parts = self._without_stranded_reasoning(self._close_gaps(screened, message), message)
        if not parts:
            self._report.add("empty_message", f"left out an empty {message.role} message", message)
            return None
        return replace(message, parts=parts)

    def _with_valid_reasoning(self, message: Message) -> list[Part]:
        """One invalid block takes the rest along: a provider checks their order and neighbours too."""
        for part in message.parts:
            if type(part) is Reasoning and (objection := self._objection(part, message)):
                self._report.add(objection[0], f"left out reasoning {objection[1]}", message)
                return self._without_reasoning(message.parts, message)
        return message.parts

    def _objection(self, part: Reasoning, message: Message) -> tuple[str, str] | None:
        target, origin = self._target, message.origin
        provider = origin.provider if origin else ""
        if not self._quirks.replay_reasoning or message.role != "assistant":
            return "foreign_reasoning", "that this model does not take"
        if (message.format and message.format not in target.formats) or (
            (provider or message.format) not in target.issuers
        ):
            return "foreign_reasoning", f"from {provider or message.format or 'an unknown provider'}"
        if origin and not same_model(origin.model, target.model):
            return "foreign_reasoning", f"from the model {origin.model}"
        if origin and origin.scope and target.scope and origin.scope != target.scope:
            return "foreign_reasoning", "from another account"
        is_proven = part.signature or target.needs_no_signature(part, message, self._quirks)
        if not (is_proven and target.has_own_form(part)):
            return "unsigned_reasoning", "that lacks its signature"
        if message.irregular and part.signature and printable(part.text) != part.text:
            return "lone_surrogate", "that is signed and holds half a Unicode character"
        return None

    def _without_reasoning(self, parts: list[Part], message: Message) -> list[Part]:
        rest: list[Part] = [part for part in parts if type(part) is not Reasoning]
        return self._target.detach(rest) if message.format in self._target.formats else rest

    def _with_spaces_kept(
        self, parts: list[Part], screened: list[Part | None], message: Message
    ) -> list[Part | None]:
        """A provider cuts a reply's text at each citation, which can leave a space in a block of its own."""
        for index in range(1, len(parts) - 1):
            space, before, after = parts[index], screened[index - 1], parts[index + 1]
            if (
                screened[index] is None
                and type(space) is Text
                and type(before) is Text
                and type(after) is Text
            ):
                screened[index - 1] = replace(before, text=before.text + space.text)
        return screened

    def _close_gaps(self, screened: list[Part | None], message: Message) -> list[Part]:
        """Reasoning may depend on a neighbour that was just left out."""
        parts = [part for part in screened if part]
        kept = 0
        for part in screened:
            if part:
                kept += 1
            elif 0 < kept < len(parts) and type(parts[kept - 1]) is Reasoning:
                if self._quirks.reasoning_needs_follower:
                    kept = 0
                elif type(parts[kept]) is not Reasoning or self._quirks.unsigned_reasoning:
                    continue
                self._report.add("stranded_reasoning", "left out reasoning that lost its neighbour", message)
                return parts[:kept] + self._without_reasoning(parts[kept:], message)
        return parts

    def _without_stranded_reasoning(self, parts: list[Part], message: Message) -> list[Part]:
        end = len(parts)
        while end and type(parts[end - 1]) is Reasoning:
            end -= 1
        if end == len(parts) or (end and self._quirks.reasoning_last):
            return parts
        self._report.add("stranded_reasoning", "left out reasoning that nothing follows", message)
        return parts[:end]

    def _part(self, part: Part, message: Message) -> Part | None:
        if isinstance(part, ToolResult):
            return self._result(part, message)
        if isinstance(part, ToolCall):
            return self._call(part, message)
        if isinstance(part, Reasoning):
            self.has_reasoning = True
            return part
        if isinstance(part, Text) and part.text.isspace() and self._takes_space(part, message):
            return part
        return self._content(part, message)

    def _takes_space(self, space: Text, message: Message) -> bool:
        """Only between texts does it say anything."""
        if not (self._quirks.blank_beside_text and message.format in self._target.formats):
            return False
        for parts in (message.parts, reversed(message.parts)):
            texts = (part for part in parts if type(part) is Text and (part is space or part.text.strip()))
            if next(texts, space) is space:
                return False
        return True

    def _content(self, part: Text | File | Opaque, message: Message) -> Text | File | Opaque | None:
        if isinstance(part, File):
            self.has_files = True
        elif isinstance(part, Text):
            if not part.text or (part.text.isspace() and not self._quirks.blank_text):
                self._report.add("empty_text", "left out a blank text block", message)
                return None
        elif message.format in self._target.formats:
            self.has_opaque = True
        else:
            action = "turned into text" if part.text.strip() else "left out"
            source = message.format or "another program"
            self._report.add("foreign_block", f"{action} a block that only {source} understands", message)
            return Text(part.text) if part.text.strip() else None
        return part

    def _call(self, call: ToolCall, message: Message) -> Part:
        if message.role != "assistant":
            self._report.add("misplaced_call", f"turned a {message.role}'s tool call into text", message)
            return Text(notices.call_as_text(call))
        if call.complete:
            return call
        self._report.add("cut_arguments", f"sent {{}} for the unreadable arguments of {call.id}", message)
        return replace(call, raw_arguments="{}")

    def _result(self, result: ToolResult, message: Message) -> ToolResult:
        content = result.content
        if isinstance(content, list):
            content = [kept for part in content if (kept := self._content(part, message))]
            if result.content and not content:
                content = ""
        blank = not (content.strip() if isinstance(content, str) else content)
        if blank and (result.is_error or not self._quirks.empty_results):
            self._report.add("empty_result", f"gave the empty result of {result.call_id} a text", message)
            content = notices.FAILED_SILENTLY if result.is_error else notices.NO_OUTPUT
        return replace(result, content=content)
