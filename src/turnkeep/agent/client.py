"""Streams a reply through the provider's own SDK."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from turnkeep import History, MissingExtra
from turnkeep.agent import failures
from turnkeep.agent.models import Model

MAX_OUTPUT_TOKENS = 32_000  # only Anthropic's API insists on a figure
ATTEMPTS = 3  # what the Anthropic and OpenAI SDKs make by default
_NO_KEY = "none"  # the SDKs refuse to work without one, even against a server that wants none


class Client:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._sdk: Any = None

    @asynccontextmanager
    async def stream(self, history: History) -> AsyncIterator[AsyncIterator[Any]]:
        """The events of the reply. The block is entered once the server has accepted the request."""
        if self.model.lacks_key:
            raise failures.missing_key(self.model)
        if self._sdk is None:
            self._sdk = await asyncio.to_thread(_new_sdk, self.model)  # importing one takes a second
        async with aclosing(self._events(history)) as events:
            first = await anext(events, None)  # Gemini's SDK sends nothing until it is iterated
            if first is None:
                raise failures.cut_short(self.model, "it was empty")
            async with aclosing(_chained(first, events)) as whole:
                yield whole

    async def _events(self, history: History) -> Any:
        stream, streaming = None, False
        try:
            stream = await self._send(history.request)
            async for event in stream:
                streaming = True
                _raise_if_failure(event)
                yield event
        except Exception as error:
            streaming = streaming or (stream is not None and self.model.format != "gemini")
            raise failures.explained(error, self.model, streaming=streaming) from error
        finally:
            if stream is not None:
                await (stream.aclose() if self.model.format == "gemini" else stream.close())

    async def _send(self, request: dict[str, Any]) -> Any:
        format, sdk = self.model.format, self._sdk
        if format == "anthropic":
            cache = {} if self.model.custom_url else {"cache_control": {"type": "ephemeral"}}
            return await sdk.messages.create(**request, **cache, max_tokens=MAX_OUTPUT_TOKENS, stream=True)
        if format == "gemini":
            config = {**request.get("config", {}), "automatic_function_calling": {"disable": True}}
            return await sdk.aio.models.generate_content_stream(**{**request, "config": config})
        if format == "openai-responses":
            return await sdk.responses.create(**request, store=False, stream=True)
        usage = {} if format == "mistral" else {"stream_options": {"include_usage": True}}
        return await sdk.chat.completions.create(**request, **usage, stream=True)

    async def close(self) -> None:
        sdk, self._sdk = self._sdk, None
        if sdk is not None:
            await (sdk.aio.aclose() if self.model.format == "gemini" else sdk.close())


async def _chained(first: Any, rest: AsyncIterator[Any]) -> Any:
    yield first
    async for event in rest:
        yield event


def _raise_if_failure(event: Any) -> None:
    """The Responses API reports some failures as ordinary events."""
    kind = getattr(event, "type", None)
    if kind in ("error", "response.failed"):
        failure = event if kind == "error" else getattr(event.response, "error", None)
        raise RuntimeError(getattr(failure, "message", None) or "the server gave no reason")


def _new_sdk(model: Model) -> Any:
    url, key = model.custom_url or model.provider.url, model.key or _NO_KEY
    try:
        if model.provider.sdk == "anthropic":
            from anthropic import AsyncAnthropic

            # It tells a key from a token by the variable that holds it.
            return AsyncAnthropic(base_url=url, api_key=None if model.key else key)
        if model.provider.sdk == "openai":
            from openai import AsyncOpenAI

            return AsyncOpenAI(base_url=url, api_key=key)
        from google import genai

        retries = genai.types.HttpRetryOptions(attempts=ATTEMPTS, initial_delay=0.5, jitter=0.25)
        options = genai.types.HttpOptions(base_url=url, retry_options=retries)
        return genai.Client(api_key=key, vertexai=False, http_options=options)
    except ImportError as error:
        raise MissingExtra.needed_by(f"the provider {model.format}", model.provider.sdk) from error
    except Exception as error:
        raise failures.explained(error, model, streaming=False) from error
