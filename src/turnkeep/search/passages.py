"""The searchable text of a log's messages."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from turnkeep.history.transcript import shown
from turnkeep.model.entries import Boundary, Entry, number_of
from turnkeep.model.messages import File, Message, Text, ToolCall, ToolResult
from turnkeep.model.values import from_json, printable
from turnkeep.search import words
from turnkeep.storage.log.reading import Log, Span

# How many characters count, from the start and from the end.
TEXT_BOUNDS = (200_000, 50_000)
TOOL_OUTPUT_BOUNDS = (12_000, 4_000)
_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{60,}+(?:\r?\n|\\n)?)++(?:[\w+/-]*+=+)?", re.ASCII)
_BASE64_MASK = re.sub(rb"[\w+/-]", b"a", bytes(range(256)))
_BASE64_LINE = b"a" * 60
_CHANGE_OF_CLASS = re.compile(r"[a-z][A-Z0-9]|[0-9][A-Za-z]|[A-Z][0-9]")
# A period is about 50 days. Times outside this range share its first or last.
_PERIOD_BITS, _FIRST_PERIOD, _LAST_PERIOD = 32, 384, 511


class Passage(NamedTuple):
    """A prompt, a reply, one call's arguments or one tool's output."""

    role: str
    tool: str | None
    text: str


class Document(NamedTuple):
    number: int
    message: Message
    passages: list[Passage]

    def keys(self, namespace: str) -> set[str]:
        """Its words, and the tags that filters use. A tag starts with "_", which no word does."""
        keys = {tag("n", namespace), *period_tags(self.message.time_ms, self.message.time_ms)}
        for role, tool, text in self.passages:
            keys |= words.keys_in(words.folded(text))
            keys.add(tag("r", role))
            if tool:
                keys.add(tag("t", tool))
        return keys


def tag(kind: str, name: str) -> str:
    return f"_{kind}{zlib.crc32(name.encode('utf-8', 'surrogatepass')):x}"


def period_tags(first_ms: int, last_ms: int) -> list[str]:
    first, last = (min(max(ms >> _PERIOD_BITS, _FIRST_PERIOD), _LAST_PERIOD) for ms in (first_ms, last_ms))
    return [f"_p{period}" for period in range(first, last + 1)]


def documents(
    log: Log, spans: Sequence[Span], wanted: Callable[[int, Message], bool] | None = None
) -> list[Document]:
    """The messages within `spans` that a person can see, and the summaries of compactions."""
    messages = _messages(log, spans)
    if wanted:
        messages = {number: message for number, message in messages.items() if wanted(number, message)}
    tools = {call.key: call.name for message in messages.values() for call in message.tool_calls}
    elsewhere = {
        number_of(part.call_key)
        for message in messages.values()
        for part in message.parts
        if isinstance(part, ToolResult) and part.call_key not in tools
    }
    if elsewhere := elsewhere - {0}:
        for message in _messages(log, [(number, number) for number in sorted(elsewhere)]).values():
            tools.update((call.key, call.name) for call in message.tool_calls)
    return [
        Document(number, message, passages)
        for number, message in messages.items()
        if message.audience != "model" and (passages := passages_of(message, tools))
    ]


def _messages(log: Log, spans: Sequence[Span]) -> dict[int, Message]:
    return {
        number: message
        for first, entries in log.read(spans)
        for number, entry in enumerate(entries, first)
        if (message := message_of(number, entry))
    }


def message_of(number: int, entry: Entry) -> Message | None:
    """A compaction appears as its marker in the transcript."""
    if isinstance(entry, Boundary):
        return shown(number, [entry], markers=True)[0]
    return entry if isinstance(entry, Message) else None


def passages_of(message: Message, tools: Mapping[str, str]) -> list[Passage]:
    """`tools` names the tool of each call key."""
    said = [] if message.role == "tool" else [message.text]
    passages = []
    for part in message.parts:
        if isinstance(part, File) and part.name:
            said.append(part.name)
        elif isinstance(part, Text) and message.role == "tool":
            said.append(part.text)
        elif isinstance(part, ToolCall):
            arguments = _readable(_unescaped(part.raw_arguments, keys=False), *TEXT_BOUNDS)
            passages.append(Passage(message.role, part.name, arguments))
        elif isinstance(part, ToolResult):
            output = _readable(_unescaped(part.text, keys=True), *TOOL_OUTPUT_BOUNDS)
            passages.append(Passage("tool", tools.get(part.call_key), output))
    passages.insert(0, Passage(message.role, None, _readable("\n".join(said), *TEXT_BOUNDS)))
    return [passage for passage in passages if passage.text]


def raw_text(message: Message) -> str:
    """All that `passages_of` draws on, at a fraction of its cost."""
    if len(message.parts) == 1 and type(only := message.parts[0]) is Text:
        return only.text
    pieces = [] if message.role == "tool" else [message.text]
    for part in message.parts:
        if type(part) is ToolCall:
            pieces.append(part.raw_arguments)
        elif type(part) is ToolResult or (type(part) is Text and message.role == "tool"):
            pieces.append(part.text)
        elif type(part) is File and part.name:
            pieces.append(part.name)
    return "\n".join(pieces)


def _unescaped(text: str, *, keys: bool) -> str:
    """JSON as the text in it, since an escape such as \\n would stick to the next word."""
    if text.startswith(("{", "[", '"')) and (not keys or "\\" in text):
        with suppress(ValueError, RecursionError):
            return "\n".join(_leaves(from_json(text), keys))
    return text


def _leaves(value: Any, keys: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if keys:
                yield key
            yield from _leaves(item, keys)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys)
    elif value is not None:
        yield str(value)


def _readable(text: str, start: int, end: int) -> str:
    if len(text) > start + end:
        text = f"{text[:start]}\n…\n{text[-end:]}"
    if "\x1b" in text:
        text = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", text)  # a colour code would stick to the next word
    text = printable(text)
    if _BASE64_LINE in text.encode().translate(_BASE64_MASK):  # many times quicker than the pattern
        text = _BASE64.sub(_unless_base64, text)
    return words.composed(text)


def _unless_base64(match: re.Match[str]) -> str:
    """Paths and identifiers use the same characters, but change case far less often."""
    sample = match[0][:2000]
    if len(sample) < 120 or sample.islower():
        return match[0]
    is_noise = len(_CHANGE_OF_CLASS.findall(sample)) > len(sample) * 0.2 or "AAAAAAAA" in sample
    return " … " if is_noise else match[0]
