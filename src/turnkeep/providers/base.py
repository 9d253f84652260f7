"""What a format module provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from turnkeep.history.cleaning import cleaned
from turnkeep.history.passes import Forkable, Passes
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.history.screening import Target
from turnkeep.model.deltas import Delta, PutHead, PutPart
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message, Opaque, Part, Reasoning, ToolCall, ToolResult, is_cut
from turnkeep.model.values import from_json, plain, to_json
from turnkeep.providers.shapes import Json, Malformed
from turnkeep.providers.strangers import error_in, format_of, not_understood

ModelQuirks = tuple[tuple[str, Json], ...]

# OpenAI's own service. Its open models are served by other hosts, with other rules.
OPENAI_MODELS = r"\b(gpt-(?!oss)|chatgpt|codex|computer-use|o\d\b)"
# Google's documented stand-in for the signature of a call that Gemini did not make.
SKIP_SIGNATURE = "skip_thought_signature_validator"

strict_json = msgspec.json.Decoder().decode
_validate_json = msgspec.json.Decoder(msgspec.Raw).decode
_ALWAYS_VALID = frozenset({str, bool, int, bytes, type(None)})


class Setting(msgspec.Struct):
    """What a format's own rules may depend on."""

    target: Target
    report: Report
    passes: Passes
    tools: list[Json]
    called: set[str]  # the names of the tools in the messages
    has_opaque: bool
    has_files: bool
    # The entry from which every turn has been the current one of a request in this format.
    live_from: int


class Renderer(Forkable, ABC):
    """Turns neutral messages into a provider's. With no `report`, nothing is repaired."""

    def __init__(self, format: "Format", quirks: Quirks, report: Report | None) -> None:
        self.formats = format.formats
        self.quirks = quirks
        self.report = report

    @abstractmethod
    def render(self, messages: list[Message]) -> list[Json]:
        """Fresh dicts. A list may be rendered in pieces, if no cut falls within a tool round."""

    def finish(self, request: Json) -> None:
        """Last changes, of a kind that no cache or signature depends on, to a copy of all it rendered."""

    def copy(self, value: Any, message: Message) -> Any:
        """A copy of stored wire data that the caller may change. Its text is already sound."""
        kind = type(value)
        if kind is dict:
            copy = value.copy()
            for key, item in value.items():
                if type(item) not in _ALWAYS_VALID:
                    copy[key] = self.copy(item, message)
            return copy
        if kind is list:
            return [self.copy(item, message) for item in value]
        return cleaned(value, self.report, message) if kind is float and self.report is not None else value

    def note(self, rule: str, text: str, message: Message | None = None) -> None:
        if self.report is not None:
            self.report.add(rule, text, message)

    def arguments(self, call: ToolCall, message: Message) -> Any:
        """A call's arguments as an object."""
        if not call.complete or not call.raw_arguments.strip():
            return {}
        return self.json_value(call.raw_arguments, message)

    def json_value(self, text: str, message: Message) -> Any:
        try:
            return strict_json(text)
        except (msgspec.DecodeError, UnicodeError):
            value = from_json(text)
            return value if self.report is None else cleaned(value, self.report, message)

    def json_or_text(self, text: str, message: Message) -> Any:
        """Text that was stored as JSON. An eviction or a redaction may have left something else."""
        try:
            return self.json_value(text, message)
        except ValueError:
            return text

    def joins_round(self, message: Message) -> bool:
        """Whether the message's results belong in the one message that holds its round's earlier ones."""
        if message.role == "assistant" or (self.report is None and message.format in self.formats):
            return False
        joins = type(message.parts[0]) is ToolResult
        if joins and message.format in self.formats:
            self.note("split_results", "joined the results of one round in one message", message)
        return joins

    def arguments_text(self, call: ToolCall, message: Message) -> str:
        """A call's arguments as text, which some hosts parse strictly."""
        text = call.raw_arguments
        if self.report is None:
            return text
        try:
            _validate_json(text)
        except (msgspec.DecodeError, UnicodeError):
            if not text.strip():
                self.note("empty_arguments", f"sent {{}} for the blank arguments of {call.id}", message)
            return to_json(self.arguments(call, message))
        return text


class StreamFolder(ABC):
    """Turns the events of one reply into deltas."""

    # Events that the SDKs' stream helpers derive from the raw ones. They hold the whole reply so far.
    derived_events: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, format: "Format") -> None:
        self.format = format
        self.error = ""  # what the host said, if it sent an error among the events
        self._is_understood = False
        self._stranger: Json | None = None

    def check_understood(self) -> None:
        """Raise if events came and none was of this format. Asking again would give the same for ever."""
        if self._stranger is not None and not self._is_understood:
            raise not_understood(self._stranger, self.format.title)

    def feed(self, event: Any) -> list[Delta]:
        """Take a stream event or a whole response. What is not understood is passed over."""
        kind = event.get("type") if type(event) is dict else getattr(event, "type", None)
        if type(kind) is str and kind in self.derived_events:
            return []
        if not isinstance(event, Mapping) and not hasattr(event, "model_dump"):
            raise InvalidInput(
                f"feed takes one stream event or a whole response, as a dict or an SDK object, not a "
                f"{type(event).__name__}; use write for plain text"
            )
        value = self.unwrap(event)
        deltas = self._deltas(value)
        if deltas:
            self._is_understood = True
        if not deltas or type(deltas[-1]) is PutHead:
            self._look_at(value)
        return deltas

    def _look_at(self, event: Json) -> None:
        error = error_in(event)
        self.error = error or self.error
        if not self._is_understood:
            self._is_understood = not error and format_of(event) == self.format.family
            self._stranger = event if error or self._stranger is None else self._stranger

    def _deltas(self, value: Json) -> list[Delta]:
        if self.format.is_response(value):
            try:
                return self.whole(self.format.parse(plain(value)), value)
            except Malformed as error:
                raise InvalidInput(f"the response's {error.field} {error.problem}") from None
        try:
            return self.fold(value)
        except Malformed:
            return []

    def unwrap(self, event: Any) -> Json:
        value: Json = self.format.copy_of(event)
        return value

    @abstractmethod
    def fold(self, event: Json) -> list[Delta]:
        """Raises `Malformed`, before any change of state, for an event to pass over."""

    def whole(self, message: Message, response: Json) -> list[Delta]:
        """The deltas of a finished reply. They replace whatever was streamed of it."""
        parts = [PutPart(index, part) for index, part in enumerate(message.parts)]
        return [*parts, PutHead(replace(message, parts=[], fragment=False), done=True)]


class Format(ABC):
    """One provider's wire format and its rules."""

    renderer: ClassVar[type[Renderer]]
    folder: ClassVar[type[StreamFolder]]
    messages_key: ClassVar[str] = "messages"
    model_key: ClassVar[str] = "model"
    default_quirks: ClassVar[Quirks]
    # Patterns searched for in the model's name, and the quirks that they change. Later ones win.
    model_quirks: ClassVar[ModelQuirks] = ()
    # Other formats whose messages it takes as they are, and other names for the provider.
    also_reads: ClassVar[tuple[str, ...]] = ()
    aliases: ClassVar[tuple[str, ...]] = ()

    family: ClassVar[str]  # the format whose events it shares

    def __init__(self, name: str, dialect: str = "", own_quirks: Json | None = None) -> None:
        self.name = name  # what its messages are stored as
        self.title = dialect or name  # what the caller calls it
        self.own_quirks = own_quirks or {}
        self.formats = frozenset({name, *self.also_reads})
        self._quirks_of = lru_cache(maxsize=64)(self._matched_quirks)

    def quirks(self, model: str) -> Quirks:
        return self._quirks_of(model)

    def _matched_quirks(self, model: str) -> Quirks:
        quirks = self.default_quirks
        for pattern, changes in self.model_quirks:
            if re.search(pattern, model, re.IGNORECASE):
                quirks = replace(quirks, **changes)
        return replace(quirks, **self.own_quirks) if self.own_quirks else quirks

    def given_tools(self, quirks: Quirks, tools: list[Json]) -> Quirks:
        """The quirks of a request that declares these tools."""
        return quirks

    def as_given(self, messages: list[Message]) -> list[Json] | None:
        """The messages with no repair, if the format has a quicker way to them than its renderer."""
        return None

    def copy_of(self, item: Any) -> Any:
        """A private, plain copy of a caller's message, response or event."""
        return plain(item)

    @abstractmethod
    def parse(self, item: Json) -> Message:
        """One message or whole response, from a private copy. Raises `Malformed`."""

    @abstractmethod
    def is_response(self, value: Json) -> bool:
        """Whether `value`, given to a reply, is the whole of it rather than a stream event."""

    @abstractmethod
    def system(self, blocks: str | list[Json]) -> Json:
        """The request's fields for a system prompt. Under `messages_key` go messages to put first."""

    @abstractmethod
    def tools(self, tools: list[Json]) -> Json:
        """The request's fields for these tools."""

    def missing_tools(self, messages: list[Message], passes: Passes, report: Report) -> list[Json]:
        """Definitions for a request that has none, if the provider cannot do without."""
        return []

    def has_own_form(self, reasoning: Reasoning) -> bool:
        return True

    def needs_no_signature(self, reasoning: Reasoning, message: Message, quirks: Quirks) -> bool:
        return quirks.unsigned_reasoning

    def carried_over(self, messages: list[Message], target: Target) -> tuple[list[Message], Json]:
        """The messages to send, and the fields that the last reply asks of the next request."""
        return messages, {}

    def detach(self, parts: list[Part]) -> list[Part]:
        """Remove from a reply's other parts whatever is valid only beside its reasoning."""
        return parts

    def without_reasoning(self, message: Message) -> Message:
        rest: list[Part] = [part for part in message.parts if type(part) is not Reasoning]
        return replace(message, parts=self.detach(rest) if message.format in self.formats else rest)

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        """Apply the rules that only this provider has. No message may come back empty."""
        return messages

    def objection_to_ending(self, last: Message, quirks: Quirks) -> str | None:
        """Why a request cannot end on this assistant message."""
        if is_cut(last) or last.paused:
            return "the last reply was not finished"
        return None if quirks.assistant_last else "this model cannot end on an assistant turn"


def opaque_type(part: Part) -> str:
    """The `type` field of an opaque block."""
    kind = part.data.get("type") if type(part) is Opaque and type(part.data) is dict else None
    return kind if type(kind) is str else ""
