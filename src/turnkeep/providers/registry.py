"""The known formats. A format's module is imported when it is first used."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from turnkeep.model.errors import InvalidInput
from turnkeep.model.values import plain
from turnkeep.providers.base import Format
from turnkeep.providers.options import overridden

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
ENTRY_POINTS = "turnkeep.formats"

_dialects: dict[str, Format] = {}


def register_format(name: str, base: str, quirks: Mapping[str, Any] | None = None) -> None:
    """Name a dialect of a built-in format, for a host whose rules differ from it by these quirks.

    Its messages are stored in the format `base`, so a store can be read without the dialect.
    """
    if type(name) is not str or not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise InvalidInput(f"a format's name is up to 64 of a-z, 0-9, '.', '_' and '-', not {name!r:.80}")
    if name in FORMATS:
        raise InvalidInput(f"{name!r} is a built-in format; give the dialect another name")
    if base not in FORMATS:
        raise InvalidInput(
            f"base must be one of {', '.join(FORMATS)}, not {base!r:.60}", code="unknown_format"
        )
    if not isinstance(quirks, Mapping | None):
        raise InvalidInput(f"quirks must be a dict, not {quirks!r:.60}")
    parent, changes = _load(base), plain(quirks or {})
    checked = overridden(parent.default_quirks, changes)
    dialect = type(parent)(base, name, {key: getattr(checked, key) for key in changes})
    known = _dialects.setdefault(name, dialect)
    if (known.name, known.own_quirks) != (base, dialect.own_quirks):
        raise InvalidInput(f"the format {name!r} is registered already, with other rules; use another name")


def format_named(name: str) -> Format:
    if name in FORMATS:
        return _load(name)
    if type(name) is str and (name in _dialects or _register_installed(name)):
        return _dialects[name]
    known = ", ".join([*FORMATS, *_dialects])
    raise InvalidInput(
        f"unknown format {name!r:.60}; use one of {known}, or add it with register_format",
        code="unknown_format",
    )


def _register_installed(name: str) -> bool:
    """Only the entry point of that name is loaded, and only now: the search is slow."""
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINTS, name=name):
        try:
            register_format(name, **point.load())
        except Exception as error:
            raise InvalidInput(
                f"the format {name!r} cannot be loaded from {point.value} ({error!r:.200});"
                ' its entry point must name a dict with "base" and "quirks"',
                code="unknown_format",
            ) from error
    return name in _dialects


@cache
def _load(name: str) -> Format:
    module, _, class_name = _CLASSES[name].partition(":")
    format: Format = getattr(import_module(f"turnkeep.providers.{module}"), class_name)(name)
    return format
