"""The providers' list prices, from the data that `genai-prices` ships with. Importing this is slow."""

import re
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache

from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint

# A fact's provider is often the name of a wire format.
_VENDORS = {"openai-chat": "openai", "openai-responses": "openai", "gemini": "google", "bedrock": "aws"}
# Others speak these formats too, so the model's name may say whose it is.
_SHARED = ("", "anthropic", "openai-chat", "openai-responses")
_UNITS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "reasoning": "output_reasoning_mtok",
    "thousand_requests": "requests_kcount",
}
# What may follow a listed name and leave it the same model: a date, a version or a release channel.
_SAME_MODEL = re.compile(r"([-@:._]?(\d{2,}|v\d+(:\d+)?|(?<=-)0|latest|preview|exp|beta|default|\[1m\]))*")


@lru_cache(4096)
def _listed(model: str, provider: str) -> tuple[str, ModelInfo] | None:
    vendors: list[str | None] = [_VENDORS.get(provider, provider)] if provider else []
    for vendor in vendors + [None] * (provider in _SHARED):
        try:
            found = calc_price(Usage(), model, provider_id=vendor)
        except LookupError:
            continue
        if not _only_starts_like(model.lower(), found.model):
            return found.provider.id, found.model
    return None


def _only_starts_like(name: str, listed: ModelInfo) -> bool:
    """Many names are listed by their start, which a newer or a tuned model may share, at another price."""
    if name == listed.id.lower() or not listed.is_match(name + "-other"):
        return False
    ends = [end for end in range(1, len(name) + 1) if listed.is_match(name[:end])]
    known = [*ends[:1], *(end for end in ends if name[:end].endswith(listed.id.lower()))]
    return not any(_SAME_MODEL.fullmatch(name, end) for end in known)


def changes_within_a_day(model: str, provider: str) -> bool:
    if (listed := _listed(model, provider)) is None:
        return False
    info = listed[1]
    rules = [*(info.prices if isinstance(info.prices, list) else ()), *(info.price_variants or ())]
    return any(isinstance(rule.constraint, TimeOfDateConstraint) for rule in rules)


@cache
def thresholds() -> list[int]:
    """Every size of input above which some model's prices change."""
    found: set[int] = set()
    for model in (model for provider in get_snapshot().providers for model in provider.models):
        dated = (
            [model.prices] if isinstance(model.prices, ModelPrice) else [one.prices for one in model.prices]
        )
        for prices in (*dated, *(variant.prices for variant in model.price_variants or ())):
            tiered = (price for price in vars(prices).values() if isinstance(price, TieredPrices))
            found.update(tier.start for price in tiered for tier in price.tiers)
    return sorted(found)


@lru_cache(2**14)
def _prices_at(model: str, provider: str, tier: str, time: datetime) -> ModelPrice | None:
    if (listed := _listed(model, provider)) is None:
        return None
    context = {"service_tier": tier, "processing": tier, "speed": tier} if tier else None
    return calc_price(
        Usage(), model, provider_id=listed[0], genai_request_timestamp=time, price_context=context
    ).model_price


def rates(
    model: str, provider: str, tier: str, time: datetime, input_tokens: int
) -> dict[str, Decimal] | None:
    """Dollars a million tokens, for a request of that size."""
    if not changes_within_a_day(model, provider):
        time = time.replace(hour=0, minute=0)
    if (prices := _prices_at(model, provider, tier, time.replace(second=0, microsecond=0))) is None:
        return None
    found = {}
    for name, unit in _UNITS.items():
        if isinstance(price := vars(prices).get(unit), TieredPrices):
            price = [price.base, *(step.price for step in price.tiers if input_tokens > step.start)][-1]
        if price is not None:
            found[name] = price
    # A model may be listed with no price because it is free, or because nobody knows it.
    return found if found or "free" in model else None
