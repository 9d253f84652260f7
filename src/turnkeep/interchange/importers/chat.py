"""Plain chat JSON: any provider's messages, bare or wrapped, one conversation or many.

This covers saved requests, fine-tuning files, ShareGPT, tau-bench, SWE-agent and mini-swe-agent.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from turnkeep.interchange.fields import (
    Json,
    anthropic_usage,
    as_array,
    as_count,
    as_object,
    as_text,
    as_time,
    digest,
    native_message,
    rest_of,
)
from turnkeep.interchange.importers import loose_messages
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Message, Origin, Text, Usage

_Located = tuple[str, Any]

_LISTS = (
    "messages",
    "traj",
    "history",
    "conversation",
    "conversations",
    "contents",
    "input",
    "items",
    "chat",
)
_COLLECTIONS = ("conversations", "sessions", "chats", "threads", "data")
_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
_USUAL_ROLES = ("user", "assistant", "tool")
_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "bot": "assistant"}
_ITEM_TYPES = (
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
)
# Any other key is the recording program's own, and a provider would refuse it.
_PROVIDER_KEYS = frozenset(
    {"role", "content", "parts", "name", "tool_calls", "tool_call_id", "function_call", "refusal"}
    | {"reasoning_content", "reasoning_details", "reasoning"}
)
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")
_CHUNK = 500


def locations() -> list[Path]:
    return []


def recognises(source: Source) -> bool:
    return any(
        value == [] or _is_message(item) or _list_key(item) or _is_message_list(item) or _collected(item)
        for value in source.sample
        for item in (as_array(value)[:40] or [value])
    )


def read(source: Source, intake: Intake) -> None:
    reader = _Reader(source, intake)
    values = ((f"line {line}", _collected(value) or value) for line, value in source.records())
    reader.read(values, nested=False)


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value and any(key in value for key in ("content", "parts", "tool_calls", "function_call")):
        return True
    kind = value.get("type")
    return kind in _ITEM_TYPES or (kind not in ("system", "tool") and loose_messages.is_loose(value))


def _is_message_list(value: object) -> bool:
    return any(map(_is_message, as_array(value)[:40]))


def _list_key(value: object) -> str | None:
    """The key under which an object holds its conversation."""
    if not isinstance(value, dict) or "role" in value:
        return None
    found = next((key for key in _LISTS if _is_message_list(value.get(key))), None)
    return found or ("messages" if value.get("messages") == [] else None)


def _collected(value: object) -> Sequence[Any]:
    """The conversations, if this object holds a list of them."""
    if not isinstance(value, dict) or _is_message(value) or _list_key(value):
        return ()
    lists = (as_array(value.get(key)) for key in _COLLECTIONS)
    return next((items for items in lists if any(map(_list_key, items[:40]))), ())


class _Reader:
    def __init__(self, source: Source, intake: Intake) -> None:
        self._source, self._intake = source, intake
        self._seen: Counter[bytes] = Counter()

    def read(self, values: Iterable[_Located], nested: bool) -> None:
        """A run of messages is one conversation; so is each list or wrapper of messages."""
        for is_whole, group in groupby(values, lambda item: bool(as_array(item[1]) or _list_key(item[1]))):
            if not is_whole:
                self._add({}, group)
                continue
            for where, value in group:
                key = _list_key(value)
                items = value[key] if key else value
                located = ((f"{where}, item {index}", item) for index, item in enumerate(items, 1))
                if key:
                    self._add(rest_of(value, (key,)), located)
                elif nested:
                    self._add({}, located)
                else:
                    self.read(located, nested=True)

    def _add(self, wrapper: Json, items: Iterator[_Located]) -> None:
        chunk = list(islice(items, _CHUNK))
        if not any(_is_message(item) for _, item in chunk):
            for where, item in chain(chunk, items):
                if item != []:
                    self._source.report(
                        where, f"{item!r:.60} is no message or conversation, and was left out"
                    )
            return
        draft = self._begin(wrapper, [item for _, item in chunk])
        format = "openai-chat"
        while chunk:
            format = _format_of([item for _, item in chunk]) or format
            origin = Origin(format, model) if (model := as_text(wrapper.get("model"))) else None
            add = partial(_add_message, draft, format, origin)
            for where, item in chunk:
                draft.attempt(where, item, add)
            chunk = list(islice(items, _CHUNK))
        totals = as_object(as_object(wrapper.get("info")).get("model_stats"))
        draft.spend_up_to(Usage(as_count(totals.get("tokens_sent")), as_count(totals.get("tokens_received"))))
        draft.close()

    def _begin(self, wrapper: Json, messages: list[Any]) -> Draft:
        """With no id to go by, a conversation is known by its content, or by its place and opening."""
        content = digest(messages, [wrapper.get(key) for key in _SYSTEM])
        self._seen[content] += 1
        id = f"chat-{digest(content, self._seen[content]).hex()}"
        prompt = next(
            (index for index, item in enumerate(messages) if as_object(item).get("role") == "user"), 0
        )
        opening = digest(messages[: prompt + 1], "opening")
        self._seen[opening] += 1
        draft = self._intake.begin(id, alias=(opening, self._seen[opening]))
        draft.details.name(wrapper.get("title"))
        draft.details.created_ms = as_time(wrapper.get("created_at"))
        for key in _SYSTEM:
            if text := _system_text(wrapper.get(key) or as_object(wrapper.get("config")).get(key)):
                draft.add(Message("system", [Text(text)]))
        if wrapper:
            draft.keep(wrapper)
        return draft


def _system_text(value: object) -> str:
    blocks = as_array(as_object(value).get("parts", value))
    return as_text(value) or "\n\n".join(as_text(as_object(block).get("text")) for block in blocks)


def _format_of(messages: Sequence[Any]) -> str:
    """The provider whose shapes these are, if anything gives it away."""
    for message in map(as_object, messages):
        if "message" in message and loose_messages.is_loose(message):
            message = loose_messages.with_role_and_content(message)
        if "parts" in message:
            return "openai-chat" if loose_messages.has_typed_parts(message) else "gemini"
        if "tool_calls" in message or message.get("role") == "tool":
            return "openai-chat"
        if message.get("type") in _ITEM_TYPES:
            return "openai-responses"
        for block in map(as_object, as_array(message.get("content"))):
            kind = as_text(block.get("type"))
            if kind in _ANTHROPIC_BLOCKS or "source" in block or "cache_control" in block:
                return "anthropic"
            if kind.startswith(("input_text", "input_image", "input_file", "output_")):
                return "openai-responses"
            if block and not kind:
                return "bedrock"
    return ""


def _add_message(draft: Draft, format: str, origin: Origin | None, item: Json) -> None:
    rest: Json = {}
    if not item.keys() <= _PROVIDER_KEYS or item.get("role") not in _USUAL_ROLES:
        if loose_messages.is_loose(item):
            item = loose_messages.with_role_and_content(item)
        elif "role" not in item and format != "openai-responses":
            draft.keep(item)
            return
        item, rest = _separated(item, format)
        if item.get("role") in ("system", "developer") and format != "openai-responses" and "content" in item:
            format = "openai-chat"  # not every format has these roles
    if format == "openai-chat" and not loose_messages.is_openai_chat(item):
        item = loose_messages.as_openai_chat(item)
    message = native_message(item, format)
    if message.role == "assistant":
        message.origin = Origin(format, model) if (model := as_text(rest.get("model"))) else origin
    if rest:
        _describe(message, rest)
    draft.add(message)


def _separated(item: Json, format: str) -> tuple[Json, Json]:
    """The provider's message, and what the recording program added to it."""
    rest = {} if format == "openai-responses" and "type" in item else rest_of(item, _PROVIDER_KEYS)
    native = rest_of(item, rest)
    if "role" in item:
        native["role"] = _ROLES.get(role := item["role"].strip().lower(), role)
        if role == "model" and format != "gemini":
            native["role"] = "assistant"
    if ids := as_array(rest.get("tool_call_ids")):
        native["tool_call_id"] = ids[0]
    return native, rest


def _describe(message: Message, rest: Json) -> None:
    message.metadata = rest
    message.time_ms = as_time(rest.get("timestamp") or rest.get("created_at"))
    message.synthetic = bool(rest.get("is_demo"))
    counts = as_object(
        rest.get("usage") or as_object(as_object(rest.get("extra")).get("response")).get("usage")
    )
    if "prompt_tokens" in counts:
        cached = as_object(counts.get("prompt_tokens_details")).get("cached_tokens")
        given, written = as_count(counts["prompt_tokens"]), as_count(counts.get("completion_tokens"))
        message.usage = Usage(given, written, as_count(cached))
    else:
        message.usage = anthropic_usage(counts)
