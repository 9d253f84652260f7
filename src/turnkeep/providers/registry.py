"""The known formats. A format's module is imported when it is first used."""

from functools import cache
from importlib import import_module

from turnkeep.model.errors import InvalidInput
from turnkeep.providers.base import Format

_CLASSES = {
    "anthropic": "anthropic:Anthropic",
    "openai-chat": "chat:OpenAIChat",
    "openai-responses": "responses:OpenAIResponses",
    "gemini": "gemini:Gemini",
    "bedrock": "bedrock:Bedrock",
    "mistral": "chat:Mistral",
    "deepseek": "chat:DeepSeek",
    "kimi": "chat:Kimi",
}
FORMATS = tuple(_CLASSES)


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InvalidInput(
            f"unknown format {name!r:.60}; use one of {', '.join(FORMATS)}", code="unknown_format"
        )
    return _load(name)


@cache
def _load(name: str) -> Format:
    module, _, class_name = _CLASSES[name].partition(":")
    format: Format = getattr(import_module(f"turnkeep.providers.{module}"), class_name)(name)
    return format
