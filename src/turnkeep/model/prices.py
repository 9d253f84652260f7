"""What requests cost, in dollars: by the user's own prices, or else by the providers' lists."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase
from functools import cache, cached_property
from types import ModuleType

from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Usage

# By a model's name or a pattern, dollars for a million tokens of each kind.
OwnPrices = Mapping[str, Mapping[str, Decimal | float | str]]
Rates = Mapping[str, Decimal]

_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_MOST_DOLLARS = 10**6
PICO = 10**12  # stored sums are whole numbers of 10^-12 dollars


class Prices:
    """Nothing is loaded until something is priced."""

    def __init__(self, load_own: Callable[[], dict[str, Rates]] = dict) -> None:
        self._load_own = load_own

    @cached_property
    def _own(self) -> dict[str, Rates]:
        return self._load_own()

    def load(self) -> None:
        _lists()

    def thresholds(self) -> list[int]:
        """Requests whose input lies between the same two of these are priced alike."""
        return lists.thresholds() if (lists := _lists()) else []

    def changes_within_a_day(self, model: str, provider: str) -> bool:
        return bool((lists := _lists()) and lists.changes_within_a_day(model, provider))

    def cost(
        self, model: str, provider: str, time: datetime, tokens: Usage, requests: int = 1
    ) -> Decimal | None:
        """Of one request, or of the sum of several that are priced alike. `time` is in UTC."""
        own = self._own
        rates = own.get(model) or next((own[pattern] for pattern in own if fnmatchcase(model, pattern)), None)
        if rates is None and model and (lists := _lists()):
            rates = lists.rates(
                model, provider, tokens.service_tier, time, -(-tokens.input_tokens // requests)
            )
        return None if rates is None else _at(rates, tokens, requests)


def _at(rates: Rates, tokens: Usage, requests: int) -> Decimal | None:
    """A kind of token with no price of its own costs what the wider kind does."""
    input, output = rates.get("input", Decimal(0)), rates.get("output", Decimal(0))
    write = rates.get("cache_write", input)
    thought = min(tokens.reasoning_tokens, tokens.output_tokens)
    shares = (
        (tokens.input_tokens - tokens.cache_read_tokens - tokens.cache_write_tokens, input),
        (tokens.cache_read_tokens, rates.get("cache_read", input)),
        (tokens.cache_write_tokens - tokens.cache_write_1h_tokens, write),
        (tokens.cache_write_1h_tokens, rates.get("cache_write_1h", write)),
        (tokens.output_tokens - thought, output),
        (thought, rates.get("reasoning", output)),
        (requests * 1000, rates.get("thousand_requests", Decimal(0))),
    )
    if any(count < 0 for count, _ in shares):
        return None  # the counts contradict each other
    return sum((count * rate for count, rate in shares), Decimal(0)) / 10**6


@cache
def _lists() -> ModuleType | None:
    try:
        from turnkeep.model import list_prices
    except ImportError:
        return None
    return list_prices


def checked(prices: object) -> dict[str, Rates]:
    example = "as in {'my-model': {'input': 0.5, 'output': 2}}, in dollars a million tokens"
    if not isinstance(prices, Mapping):
        raise InvalidInput(f"prices are given by model, {example}")
    found: dict[str, Rates] = {}
    for model, rates in prices.items():
        if not isinstance(model, str) or not isinstance(rates, Mapping) or not {*_KINDS[:2]} <= set(rates):
            raise InvalidInput(f"the price of {model!r:.80} needs an input and an output, {example}")
        if unknown := [kind for kind in rates if kind not in _KINDS]:
            raise InvalidInput(f"{unknown[0]!r:.40} is no kind of token; use {', '.join(_KINDS)}")
        found[model] = {
            kind: dollars(rate, f"the {kind} price of {model!r:.80}") for kind, rate in rates.items()
        }
    return found


def dollars(value: object, what: str) -> Decimal:
    """A float is taken as it is written, so that 0.1 is a tenth."""
    try:
        if (
            isinstance(value, Decimal | int | float | str)
            and 0 <= (amount := Decimal(str(value))) <= _MOST_DOLLARS
        ):
            return amount
    except InvalidOperation:
        pass
    raise InvalidInput(f"{what} must be a number of dollars from 0 to a million, not {value!r:.40}")
