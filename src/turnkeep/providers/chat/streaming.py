"""Chat Completions chunks to deltas. Only the first choice is kept."""

from typing import Any

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart
from turnkeep.model.messages import Message, Origin, Part, Reasoning, Text
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.chat.call_pieces import CallPieces
from turnkeep.providers.chat.field_pieces import Blocks, merged
from turnkeep.providers.chat.media import AUDIO, IMAGES, sound
from turnkeep.providers.chat.parsing import (
    BLOCK_FIELDS,
    LEGACY,
    REFUSAL,
    SEALED_FIELDS,
    assistant_content,
    image_part,
    sealed_reasoning,
    usage_in,
    with_text_content,
)
from turnkeep.providers.endings import ended
from turnkeep.providers.shapes import Json, each, from_base64, label, optional

# Each field of a delta has a fixed place among the parts. Other content and the calls follow.
_SLOTS: dict[str, tuple[int, Text | Reasoning]] = {
    "reasoning_content": (0, Reasoning("")),
    "reasoning": (1, Reasoning("", wire="reasoning")),
    "reasoning_text": (2, Reasoning("", wire="reasoning_text")),
    "thinking": (4, Reasoning("", wire={"type": "thinking", "thinking": None})),
    "content": (5, Text("")),
    "transcript": (6, Text("", AUDIO)),
    "refusal": (7, Text("", REFUSAL)),
}
_TEXT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "content", "refusal")
_SEALED_SLOT = 3
_SOUND_SLOT = 8
_FIRST_OTHER = 9
_FIRST_CALL = 2**16
_ABOUT_THE_CHUNK = ("role", "index", "channel", "token_id", "token_ids")
_KNOWN = frozenset({*_TEXT_FIELDS, *_ABOUT_THE_CHUNK, "tool_calls", LEGACY, AUDIO, IMAGES})


class ChatFolder(StreamFolder):
    derived_events = frozenset(
        f"{subject}.{phase}"
        for subject in (
            "content",
            "refusal",
            "tool_calls.function.arguments",
            "logprobs.content",
            "logprobs.refusal",
        )
        for phase in ("delta", "done")
    )

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._head = Message("assistant", [])
        self._is_done = False
        self._opened: set[int] = set()
        self._others: list[Part] = []
        self._extras: Json = {}
        self._sealed: Json = {}
        self._blocks: dict[str, Blocks] = {}
        self._sound: list[bytes] = []
        self._held_back = False  # sealed reasoning or sound, which is of use only when whole
        self._calls = CallPieces(_FIRST_CALL)

    def unwrap(self, event: Any) -> Json:
        """The OpenAI helper wraps a chunk beside a snapshot, and Mistral's SDK wraps it as `data`."""
        for key in ("chunk", "data"):
            inner = event.get(key) if type(event) is dict else getattr(event, key, None)
            if type(inner) is dict or hasattr(inner, "model_dump"):
                return super().unwrap(inner)
        return super().unwrap(event)

    def whole(self, message: Message, response: Json) -> list[Delta]:
        if not self._opened and not self._calls:
            return super().whole(message, response)
        # The reply was streamed, in other places than these parts would take. Only its end is news.
        head = replace(self._head, usage=message.usage or self._head.usage)
        self._head = ended(head, message.stop_reason or head.stop_reason, "done")
        return [*self._settle(), PutHead(self._head, done=head.stop_reason != "error")]

    def fold(self, event: Json) -> list[Delta]:
        choices = each(event.get("choices") or [], "choices", dict)
        choice = next((one for one in choices if not one.get("index")), {})
        usage, before = usage_in(event, choice), self._head
        if not (choice or usage or (event.get("error") and before.format)):
            return []
        delta = with_text_content(optional(choice, "delta", dict) or {})
        had_content = bool(self._opened or self._calls)
        deltas = self._parts(delta)
        name = self.format.name
        head = replace(
            before,
            format=name,
            origin=before.origin
            if before.origin and before.origin.model
            else Origin(name, label(event, "model")),
            usage=usage or before.usage,
            wire={"role": "assistant", "content": None, **self._extras} if self._extras else None,
        )
        if (finish := label(choice, "finish_reason")) and not before.halted:
            ended(head, finish, "done")
        if event.get("error"):
            head.halted = head.halted or "cut"
        if head.stop_reason or head.halted:
            is_done = head.stop_reason not in (None, "error")
        else:
            # With no finish_reason, the end shows in the usage. But some hosts send that with every chunk.
            is_last = usage and ((before.format and not choices) or (had_content and not before.usage))
            is_done = bool(is_last or _ends_audio(delta) or (self._is_done and not deltas))
        self._head, was_done, self._is_done = head, self._is_done, is_done
        if is_done or finish:
            deltas += self._settle()
        return deltas if head == before and is_done == was_done else [*deltas, PutHead(head, is_done)]

    def _settle(self) -> list[Delta]:
        """A host may go on after it said that it had finished, so this can happen more than once."""
        deltas = self._calls.settle(is_cut=bool(self._head.halted))
        if self._held_back:
            self._held_back = False
            if sealed := self._sealed | {field: blocks.whole() for field, blocks in self._blocks.items()}:
                deltas.append(PutPart(_SEALED_SLOT, sealed_reasoning(sealed)))
            if self._sound:
                deltas.append(PutPart(_SOUND_SLOT, sound(b"".join(self._sound))))
        return deltas

    def _parts(self, delta: Json) -> list[Delta]:
        calls = each(delta.get("tool_calls") or [], "tool_calls", dict)
        for call in calls:
            optional(call, "index", int)
            optional(call, "function", dict)
        if legacy := optional(delta, LEGACY, dict):
            calls += [{"index": -1, "id": label(legacy, "name"), "function": legacy, LEGACY: True}]
        audio = optional(delta, AUDIO, dict) or {}
        others = each(delta[IMAGES], IMAGES, image_part) if type(delta.get(IMAGES)) is list else []
        texts = [(field, delta[field]) for field in _TEXT_FIELDS if label(delta, field)]
        if type(delta.get("content")) is list:  # Mistral
            for chunk in each(delta["content"], "content", assistant_content):
                if not isinstance(chunk, Text | Reasoning):
                    others.append(chunk)
                elif chunk.text:
                    texts.append(("thinking" if isinstance(chunk, Reasoning) else "content", chunk.text))
        if label(audio, "transcript"):
            texts.append(("transcript", audio["transcript"]))
        if audio and (data := from_base64(label(audio, "data"))[0]):
            self._sound.append(data)
            self._held_back = True
        deltas = [self._text(field, text) for field, text in texts]
        for part in others:
            if part not in self._others[-1:] and _FIRST_OTHER + len(self._others) < _FIRST_CALL:
                deltas.append(PutPart(_FIRST_OTHER + len(self._others), part))
                self._others.append(part)
        for call in calls:
            deltas += self._calls.take(call)
        for field, value in delta.items():
            if value and field not in _KNOWN:
                self._own_field(field, value)
        return deltas

    def _own_field(self, field: str, value: Any) -> None:
        if field in BLOCK_FIELDS and type(value) is list:
            blocks = self._blocks.setdefault(field, Blocks())
            for piece in value:
                blocks.take(piece)
        elif field in SEALED_FIELDS:
            self._sealed = merged(self._sealed, {field: value})
        else:
            if type(value) is dict:  # a gateway repeats the blocks here, under its own key
                value = {key: one for key, one in value.items() if key not in BLOCK_FIELDS}
            self._extras = merged(self._extras, {field: value} if value else {})
            return
        self._held_back = True

    def _text(self, field: str, text: str) -> Delta:
        index, empty = _SLOTS[field]
        if index in self._opened:
            return AddText(index, text)
        self._opened.add(index)
        return PutPart(index, replace(empty, text=text))


def _ends_audio(delta: Json) -> bool:
    """A spoken reply may have no finish_reason. Its last chunk says when the audio expires."""
    audio = delta.get(AUDIO)
    return type(audio) is dict and bool(audio.get("expires_at")) and not audio.get("transcript")
