"""The SDK's counts of tokens."""

from collections.abc import Sequence
from typing import Any

import agents
from agents import Agent
from agents.models import get_default_model

from turnkeep import Usage
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._recorder import count_the_rest

# Requests, then the fields of `Usage`.
Counts = tuple[int, int, int, int, int, int]


def _counts(usage: agents.Usage, requests: int | None = None) -> Counts:
    inputs = usage.input_tokens_details
    return (
        usage.requests if requests is None else requests,
        usage.input_tokens,
        usage.output_tokens,
        inputs.cached_tokens or 0,
        getattr(inputs, "cache_write_tokens", 0) or 0,
        usage.output_tokens_details.reasoning_tokens or 0,
    )


def _named(model: object) -> dict[str, Any]:
    """A name may start with its provider, and a model object nearly always has one in `model`."""
    name = model if isinstance(model, str) else getattr(model, "model", "") if model else get_default_model()
    provider, _, name = str(name).removeprefix("litellm/").rpartition("/")
    is_openai = isinstance(
        model, str | None | agents.OpenAIResponsesModel | agents.OpenAIChatCompletionsModel
    )
    return {"model": name, "provider": provider or ("openai" if is_openai else "")}


class Billing:
    """Hooks hear only the requests of the run itself. The rest of the SDK's total is counted at the end."""

    def __init__(self, recorder: Recorder, model: object = None, at_pause: Sequence[int] = ()) -> None:
        self._recorder, self._model = recorder, model
        self._at_pause = at_pause
        self._total: agents.Usage | None = None
        self._counted: list[Sequence[int]] = []

    def watch(self, total: agents.Usage) -> None:
        """What it holds by now was counted by the run that this one carries on."""
        if total is not self._total:
            self.count_the_rest()
            # A subagent that goes on from a pause has made requests before any hook is called.
            before = tuple(map(min, _counts(total), self._at_pause)) or _counts(total)
            self._total, self._counted, self._at_pause = total, [before], ()

    def count(self, agent: Agent[Any] | None, usage: agents.Usage, recorder: Recorder | None = None) -> Usage:
        self._counted.append(counts := _counts(usage, 1))
        tokens = Usage(*counts[1:])
        (recorder or self._recorder).request_ends(
            tokens, **(_named(self._model or agent.model) if agent else {})
        )
        return tokens

    def total(self) -> list[int]:
        return [*_counts(self._total)] if self._total else []

    def count_the_rest(self) -> None:
        """Retries, and agents that a tool ran by itself. No hook says which model served them."""
        if self._total is not None:
            count_the_rest(self._recorder, _counts(self._total), self._counted)
            self._total = None
