"""Which model to talk to, where it is and which key opens it."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from turnkeep import InvalidInput


class Provider(NamedTuple):
    sdk: str  # also the name of the extra that installs it
    default_model: str
    key_variables: tuple[str, ...]
    url_variable: str
    url: str | None = None  # None: the SDK's own


PROVIDERS = {
    "anthropic": Provider(
        "anthropic", "claude-sonnet-5-6", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "ANTHROPIC_BASE_URL"
    ),
    "openai-responses": Provider("openai", "gpt-5.5", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "openai-chat": Provider("openai", "gpt-5.5", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "gemini": Provider(
        "gemini", "gemini-3.8-flash", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "GOOGLE_GEMINI_BASE_URL"
    ),
    "mistral": Provider(
        "openai",
        "mistral-large-latest",
        ("MISTRAL_API_KEY",),
        "MISTRAL_BASE_URL",
        "https://api.mistral.ai/v1",
    ),
    "deepseek": Provider(
        "openai", "deepseek-chat", ("DEEPSEEK_API_KEY",), "DEEPSEEK_BASE_URL", "https://api.deepseek.com"
    ),
    "kimi": Provider(
        "openai", "kimi-k2.5", ("MOONSHOT_API_KEY",), "MOONSHOT_BASE_URL", "https://api.moonshot.ai/v1"
    ),
}
KEY_VARIABLES = frozenset(name for provider in PROVIDERS.values() for name in provider.key_variables)

_SHORTEST_KEY = 12  # anything shorter is a stand-in such as "none", and may well be an ordinary word


class Model(NamedTuple):
    format: str
    name: str
    base_url: str | None = None

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.format]

    @property
    def key(self) -> str | None:
        return next(filter(None, map(os.environ.get, self.provider.key_variables)), None)

    @property
    def custom_url(self) -> str | None:
        return self.base_url or os.environ.get(self.provider.url_variable) or None

    @property
    def lacks_key(self) -> bool:
        """A server of the user's own may need none."""
        return not self.key and not self.custom_url

    def __str__(self) -> str:
        return f"{self.format} {self.name}" + (f" at {self.base_url}" if self.base_url else "")


class Wish(NamedTuple):
    """What the user said about the model. The rest comes from the session, then from the environment."""

    format: str | None = None
    name: str | None = None
    base_url: str | None = None

    def applied_to(self, current: Model | None) -> Model:
        format = self.format or self._implied_format(current)
        if format not in PROVIDERS:
            raise InvalidInput(f"the agent cannot talk to {format!r:.60}; use one of {', '.join(PROVIDERS)}")
        if current is None or current.format != format:
            current = Model(format, PROVIDERS[format].default_model)
        base_url = checked_url(self.base_url) if self.base_url else current.base_url
        return Model(format, self.name or current.name, base_url)

    def _implied_format(self, current: Model | None) -> str:
        if current is None:
            return "openai-chat" if self.base_url else _default_format()
        # The other SDKs add the version to the path themselves, so such a URL cannot be meant for them.
        is_openai_url = (self.base_url or "").rstrip("/").endswith("/v1")
        return "openai-chat" if is_openai_url and current.provider.sdk != "openai" else current.format


def _default_format() -> str:
    format = next((format for format in PROVIDERS if not Model(format, "").lacks_key), "anthropic")
    is_other_host = format == "openai-responses" and Model(format, "").custom_url
    return "openai-chat" if is_other_host else format


def checked_url(url: str) -> str:
    """A base URL is stored with the session, so it must have no room for a secret."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web:
        raise InvalidInput("a base URL looks like http://localhost:8080/v1")
    if "@" in parts.netloc or parts.query:
        raise InvalidInput("a base URL cannot hold a password or a query; put the key in the environment")
    return url


def without_keys(text: str) -> str:
    for name in KEY_VARIABLES:
        if len(key := os.environ.get(name, "")) >= _SHORTEST_KEY:
            text = text.replace(key, f"[{name}]")
    return text
