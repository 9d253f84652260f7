"""Puts the signed reasoning of another tool's replies into the form in which its provider takes it back."""

from turnkeep.interchange.fields import as_text, native_message
from turnkeep.model.messages import Message, Opaque, Origin, Part, Reasoning, ToolCall
from turnkeep.providers.gemini.parsing import SIGNS_NEXT

# What other tools call the providers whose signatures turnkeep can replay.
_FORMATS = {
    "openai": "openai-responses",
    "openai-codex": "openai-responses",
    "google": "gemini",
    "amazon-bedrock": "bedrock",
}


def origin_of(provider: str, model: str) -> Origin:
    if provider == "zed.dev" and model.startswith("claude"):
        provider = "anthropic"
    return Origin(_FORMATS.get(provider, provider), model)


class Reply:
    def __init__(self, provider: str, model: str) -> None:
        self.parts: list[Part] = []
        self._origin = origin_of(provider, model)
        self._format = ""

    def think(self, text: str, signature: object = None, *, redacted: bool = False) -> None:
        self.parts.append(Reasoning(text, as_text(signature) or None, redacted))

    def think_as_openai(self, text: str, id: object, encrypted: object) -> None:
        summary = [{"type": "summary_text", "text": text}] if text else []
        item = {"type": "reasoning", "id": id, "summary": summary, "encrypted_content": encrypted}
        self.parts += native_message(
            {k: v for k, v in item.items() if v is not None}, "openai-responses"
        ).parts
        self._format = "openai-responses"

    def call(self, call: ToolCall, signature: object = None) -> None:
        """`signature` is the one that Gemini puts on a call."""
        if as_text(signature):
            self.parts.append(Reasoning("", as_text(signature), wire=SIGNS_NEXT))
            self._format = "gemini"
        self.parts.append(call)

    def message(self) -> Message:
        origin = self._origin if self._origin.provider or self._origin.model else None
        if self._format and any(isinstance(part, Opaque) for part in self.parts):
            # That format would take the tool's own blocks for its own, so the reasoning is not replayed.
            return Message("assistant", self.parts, origin=Origin("", self._origin.model))
        return Message("assistant", self.parts, format=self._format, origin=origin)
