"""Arranges messages for display: one card a message, with each tool result folded into its call."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnkeep import SessionReader
from turnkeep.inspection import SessionFacts
from turnkeep.interchange.html.diffs import Diff, diff_of_file, diffs_of_call
from turnkeep.interchange.html.media import DOWNLOAD, files_of, served_type
from turnkeep.model.entries import number_of
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.model.text import one_line

# The argument that says most about a call, in the order looked for.
_GIST_ARGUMENTS = (
    "command",
    "cmd",
    "pattern",
    "query",
    "file_path",
    "filePath",
    "path",
    "url",
    "description",
)
_LANGUAGE_OF_ARGUMENT = {"command": "bash", "cmd": "bash", "sql": "sql"}
_GIST_WIDTH = 160


class Links(ABC):
    """Where a page finds messages and attachments."""

    is_live = False  # whether the page goes on with a reply that is under way

    @staticmethod
    def anchor(message: Message) -> str:
        return f"m{number_of(message.id)}"

    @abstractmethod
    def message(self, message: Message) -> str: ...

    def raw(self, message: Message) -> str | None:
        """The page that shows it as it is stored, if there is one."""
        return None

    @abstractmethod
    def file(self, message: Message, index: int, file: File) -> str:
        """`index` is the file's place in `files_of(message)`."""


class Block(NamedTuple):
    """A part of a card. `kind` names the macro that draws `value`."""

    kind: str
    value: Any


class Attachment(NamedTuple):
    file: File
    url: str | None
    is_image: bool


class Argument(NamedTuple):
    name: str
    text: str
    language: str


@dataclass
class Card:
    message: Message
    kind: str
    anchor: str
    url: str
    is_chosen: bool
    limit: int | None  # the most characters shown of one text
    raw_url: str | None = None
    is_streaming: bool = False
    is_unfinished: bool = False  # under way, on a page that will not go on with it
    error: str = ""
    alternatives: list[str | None] = field(default_factory=list)  # their addresses, and None for this one
    blocks: list[Block] = field(default_factory=list)


@dataclass
class Result:
    part: ToolResult
    card: Card  # of the message that holds it
    blocks: list[Block]
    anchor: str = ""  # set if that card is not drawn, so that links to it lead here


@dataclass
class Call:
    part: ToolCall
    gist: str
    arguments: list[Argument]
    diffs: list[Diff]
    status: str
    result: Result | None = None
    duration_ms: float | None = None


def cards_of(
    reader: SessionReader,
    messages: list[Message],
    links: Links,
    *,
    chosen: int = 0,
    limit: int | None = None,
) -> list[Card]:
    """The message numbered `chosen` is unfolded, and shown whole. Other texts end at `limit` characters."""
    facts = SessionFacts(reader)
    arranger = _Arranger(links)
    cards = []
    for message in messages:
        is_chosen = number_of(message.id) == chosen
        card = Card(
            message,
            _kind(message),
            links.anchor(message),
            links.message(message),
            is_chosen,
            None if is_chosen else limit,
            links.raw(message),
            error=_error_of(message),
        )
        if arranger.fill(card):
            cards.append(card)
    if arranger.answered:
        _show_recorded_edits(facts, arranger.answered, number_of(messages[-1].id))
        _show_measured_durations(facts, arranger.answered)
    return cards


def _show_measured_durations(facts: SessionFacts, calls: dict[str, Call]) -> None:
    """The time from a call to its result, which stands in for these, includes any wait for an approval."""
    for key, seconds in facts.durations(list(calls)).items():
        calls[key].duration_ms = 1000 * seconds


def _show_recorded_edits(facts: SessionFacts, calls: dict[str, Call], until: int) -> None:
    """What a call did to files, where that was checkpointed, takes the place of what it asked for."""
    recorded: dict[str, list[Diff]] = {}
    for edit in facts.edits(min(map(number_of, calls)), until):
        if edit.call_key and edit.call_key in calls and edit.before and edit.after:
            diff = diff_of_file(edit.name, edit.before.data, edit.after.data)
            recorded.setdefault(edit.call_key, []).insert(0, diff)
    for key, diffs in recorded.items():
        calls[key].diffs = diffs


def _error_of(message: Message) -> str:
    """What the provider said of a failed request, under the names that imported sessions keep it by."""
    stored = message.metadata or {}
    for fields in (stored, *stored.values()) if message.role == "assistant" else ():
        if isinstance(fields, dict) and (error := fields.get("errorMessage") or fields.get("error")):
            return error if isinstance(error, str) else as_json(error)
    return ""


def _kind(message: Message) -> str:
    marker = (message.metadata or {}).get("marker")
    if marker in ("compaction", "clear") and message.id.endswith("-marker"):
        return str(marker)
    if message.role == "system" or (message.role == "user" and message.synthetic):
        return "notice"
    return message.role


class _Arranger:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._unanswered: dict[str, tuple[Call, Message]] = {}
        self.answered: dict[str, Call] = {}

    def fill(self, card: Card) -> bool:
        """Give the card its blocks. False means that all of them went into earlier cards."""
        card.is_streaming = card.message.live and self._links.is_live
        card.is_unfinished = card.message.live and not self._links.is_live
        folded = []
        for part in _with_text_joined(card.message):
            if not isinstance(part, ToolResult):
                card.blocks += self._blocks(card, part)
                continue
            content = [Text(part.content)] if isinstance(part.content, str) else part.content
            blocks = [block for inner in content for block in self._blocks(card, inner, is_output=True)]
            result = Result(part, card, blocks)
            if self._fold(result):
                folded.append(result)
            else:
                card.blocks.append(Block("result", result))
        if folded and not card.blocks:
            folded[0].anchor = card.anchor
            return False
        return True

    def _fold(self, result: Result) -> bool:
        if result.part.call_key not in self._unanswered:
            return False
        call, asked = self._unanswered.pop(result.part.call_key)
        call.result, call.status = result, "failed" if result.part.is_error else "finished"
        call.status = "denied" if call.part.denied else call.status
        self.answered[call.part.key] = call
        answered = result.card.message
        if 0 < asked.time_ms < answered.time_ms:
            call.duration_ms = answered.time_ms - asked.time_ms
        return True

    def _blocks(self, card: Card, part: Part, *, is_output: bool = False) -> list[Block]:
        if isinstance(part, Text):
            kind = "output" if is_output else "prose" if card.kind in ("assistant", "compaction") else "typed"
            return [Block(kind, part.text)] if part.text.strip() or (kind == "typed" and part.text) else []
        if isinstance(part, Reasoning):
            return [Block("reasoning", part)]
        if isinstance(part, File):
            return [Block("attachment", self._attachment(card.message, part))]
        if isinstance(part, Opaque):
            name = part.data.get("type") if isinstance(part.data, dict) else None
            return [Block("opaque", (name, part.text, as_json(part.data)))]
        assert isinstance(part, ToolCall)
        call = _call(part, card.message.live)
        self._unanswered[part.key] = call, card.message
        return [Block("call", call)]

    def _attachment(self, message: Message, file: File) -> Attachment:
        if file.data is None:
            return Attachment(file, None, False)
        index = next(index for index, other in enumerate(files_of(message)) if other is file)
        return Attachment(file, self._links.file(message, index, file), served_type(file.data) != DOWNLOAD)


def _with_text_joined(message: Message) -> list[Part]:
    """A reply with citations comes in pieces that may end in the middle of a sentence."""
    if message.role != "assistant":
        return message.parts
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, Text) and parts and isinstance(parts[-1], Text):
            parts[-1] = Text(parts[-1].text + part.text)
        else:
            parts.append(part)
    return parts


def _call(part: ToolCall, is_streaming: bool) -> Call:
    try:
        arguments = part.arguments
    except ValueError:
        arguments = {}
    if not arguments or not isinstance(arguments, dict):
        text = "" if part.raw_arguments.strip() in ("", "{}") else part.raw_arguments
        status = part.status if part.complete else "streaming" if is_streaming else "cut"
        raw = [Argument("arguments", text, "")] if text else []
        return Call(part, one_line(text, _GIST_WIDTH), raw, diffs_of_call(part.name, {"": text}), status)
    listed = [
        Argument(name, value, _LANGUAGE_OF_ARGUMENT.get(name, ""))
        if isinstance(value, str)
        else Argument(name, as_json(value), "json")
        for name, value in arguments.items()
    ]
    diffs = diffs_of_call(part.name, arguments)
    gist = ", ".join(diff.path for diff in diffs) or _gist(arguments)
    return Call(part, one_line(gist, _GIST_WIDTH), listed, diffs, part.status)


def _gist(arguments: dict[str, Any]) -> str:
    for value in (*map(arguments.get, _GIST_ARGUMENTS), *arguments.values()):
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = " ".join(value)
        if isinstance(value, str) and value.strip():
            return value
    return ", ".join(
        f"{name}: {len(value)} listed" if isinstance(value, list) else f"{name}: {as_json(value)}"
        for name, value in arguments.items()
    )


def as_json(value: Any) -> str:
    """JSON for reading: on one line if it is short, and with bytes only counted."""
    options: dict[str, Any] = {"ensure_ascii": False, "default": lambda data: f"({len(data):,} bytes)"}
    line = json.dumps(value, **options)
    return line if len(line) <= 80 else json.dumps(value, indent=2, **options)
