"""Scrubs log entries so that the history stays valid. One that holds no secret comes back as it is."""

from itertools import groupby
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from turnkeep import providers
from turnkeep.history.media import text_of
from turnkeep.model.deltas import is_json_object
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Note
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.model.values import to_json
from turnkeep.scrubbing.scrubber import Scrubber, is_json, same_or_new

S = TypeVar("S", bound=Struct)


def scrubbed(scrubber: Scrubber, entry: Entry) -> Entry:
    if isinstance(entry, Message):
        return scrubbed_message(scrubber, entry)
    if isinstance(entry, Boundary) and entry.summary:
        return _with(entry, summary=scrubbed_message(scrubber, entry.summary))
    if isinstance(entry, CallUpdate) and (decision := entry.decision) and decision.by:
        return _with(entry, decision=_with(decision, by=scrubber.name(decision.by)))
    if isinstance(entry, Note):
        return _with(entry, name=scrubber.name(entry.name), value=scrubber.value(entry.value))
    return entry


def scrubbed_message(scrubber: Scrubber, message: Message) -> Message:
    """Signed reasoning cannot be edited, so a message loses all its reasoning if that holds the secret."""
    parts = [scrubbed_part(scrubber, part) for part in message.parts]
    loses_reasoning = any(
        isinstance(old, Reasoning) and _is_sealed(old) and new is not old
        for old, new in zip(message.parts, parts, strict=True)
    ) or any(
        # A signature with no text of its own vouches for the part after it.
        isinstance(before, Reasoning) and before.signature and not before.text and new is not old
        for before, old, new in zip(message.parts, message.parts[1:], parts[1:], strict=False)
    )
    if message.role == "assistant":
        parts = _across_texts(scrubber, parts)
    origin = message.origin
    message = _with(
        message,
        parts=same_or_new(message.parts, parts),
        wire=scrubber.wire(message.wire),
        key=message.key and scrubber.name(message.key),
        metadata=scrubber.value(message.metadata),
        origin=origin and _with(origin, model=scrubber.name(origin.model), scope=scrubber.name(origin.scope)),
    )
    return providers.without_reasoning(message) if loses_reasoning else message


def scrubbed_part(scrubber: Scrubber, part: Part) -> Part:
    if isinstance(part, Reasoning):
        return _reasoning(scrubber, part)
    if isinstance(part, ToolCall):
        return _call(scrubber, part)
    if isinstance(part, ToolResult):
        return _result(scrubber, part)
    return _content(scrubber, part)


def _is_sealed(reasoning: Reasoning) -> bool:
    return reasoning.signature is not None or reasoning.wire is not None


def _reasoning(scrubber: Scrubber, part: Reasoning) -> Reasoning:
    edited = _with(part, text=scrubber.text(part.text), wire=scrubber.wire(part.wire))
    if found := scrubber.find(part.signature or "", exact=True):
        scrubber.announce(found[0].kind, "(in a signature)")
    return Reasoning("") if _is_sealed(part) and (found or edited is not part) else edited


def _call(scrubber: Scrubber, call: ToolCall) -> ToolCall:
    arguments = scrubber.text(call.raw_arguments)
    if arguments is not call.raw_arguments and call.complete and not is_json_object(arguments):
        arguments = to_json({"redacted_arguments": arguments})
    id, name = scrubber.name(call.id), scrubber.name(call.name)
    return _with(call, id=id, name=name, raw_arguments=arguments, wire=scrubber.wire(call.wire))


def _result(scrubber: Scrubber, result: ToolResult) -> ToolResult:
    content = result.content
    if isinstance(content, str):
        content = scrubber.text(content)
    else:
        content = same_or_new(content, [_content(scrubber, part) for part in content])
    new = _with(
        result, call_id=scrubber.name(result.call_id), content=content, wire=scrubber.wire(result.wire)
    )
    return new if new is result else replace(new, is_json=new.is_json and is_json(new.text))


def _content(scrubber: Scrubber, part: Text | File | Opaque) -> Text | File | Opaque:
    if isinstance(part, Text):
        return _with(part, text=scrubber.text(part.text), wire=scrubber.wire(part.wire))
    if isinstance(part, Opaque):
        return _with(part, data=scrubber.wire(part.data), text=scrubber.text(part.text))
    name, url = part.name and scrubber.text(part.name), part.url and scrubber.text(part.url)
    if url is not part.url and part.data is None:
        return Text(f"[File at {url}]")  # the provider could no longer fetch it
    if (text := text_of(part)) is None:
        if found := scrubber.find((part.data or b"").decode("utf-8", "surrogateescape"), exact=True):
            scrubber.announce(found[0].kind, f"(in a file of type {part.media_type})")
            return Text(scrubber.placeholder("file"))
    elif (edited := scrubber.text(text)) is not text:
        # The provider's fields may hold the old bytes as base64.
        return File(part.media_type, edited.encode("utf-8", "replace"), name, url)
    return _with(part, name=name, url=url, wire=scrubber.wire(part.wire))


def _across_texts(scrubber: Scrubber, parts: list[Part]) -> list[Part]:
    """A reply's text parts are read as one, so a secret may begin in one and end in the next."""
    result: list[Part] = []
    for _, group in groupby(parts, type):
        run = list(group)
        texts = [part.text for part in run if isinstance(part, Text)]
        if len(texts) > 1 and (found := scrubber.find("".join(texts))):
            run = [
                _with(part, text=text)
                for part, text in zip(run, scrubber.replaced(texts, found), strict=True)
            ]
        result += run
    return result


def _with(struct: S, **fields: Any) -> S:
    is_same = all(getattr(struct, name) is value for name, value in fields.items())
    return struct if is_same else replace(struct, **fields)
