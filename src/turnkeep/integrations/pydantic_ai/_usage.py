"""Pydantic AI's counts of tokens."""

from pydantic_ai import RequestUsage, RunUsage
from pydantic_ai import messages as ai

from turnkeep import Usage, UsageFact
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._recorder import count_the_rest
from turnkeep.integrations.kit._stores import digest


def _tokens(usage: RequestUsage | RunUsage) -> tuple[int, int, int, int, int]:
    return (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.output_reasoning_tokens,
    )


def fact_of(response: ai.ModelResponse) -> UsageFact:
    """Its key is the same each time that the response is saved, so it counts once."""
    return UsageFact(
        key=digest(response.timestamp.isoformat(), response.provider_response_id or ""),
        kind="request",
        name=response.model_name or "",
        provider=response.provider_name or "",
        tokens=Usage(*_tokens(response.usage)),
        started_at=response.timestamp,
    )


class Billing:
    """The run's total also holds rejected replies, and agents that were given `usage=ctx.usage`."""

    def __init__(self, recorder: Recorder, total: RunUsage, above: "Billing | None") -> None:
        self._recorder, self._total = recorder, total
        self._above = above if above and above.adds_to(total) else None
        self._counted = [(total.requests, *_tokens(total))]

    def adds_to(self, total: RunUsage) -> bool:
        return total is self._total

    def note(self, counts: tuple[int, int, int, int, int, int]) -> None:
        """Counts that are in the total, and that some session has been billed for."""
        self._counted.append(counts)
        if self._above:
            self._above.note(counts)

    def count(self, response: ai.ModelResponse) -> None:
        fact = fact_of(response)
        self.note((1, *_tokens(response.usage)))
        self._recorder.request_ends(fact.tokens, model=fact.name, provider=fact.provider, key=fact.key)

    def count_the_rest(self) -> None:
        if self._above is None:  # it cannot tell its own share of a total that others add to
            count_the_rest(self._recorder, (self._total.requests, *_tokens(self._total)), self._counted)
