"""Costs. The judge of a listed price is `genai_prices.calc_price`, asked about one request at a time."""

import json
import random
import warnings
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
import platformdirs
import pytest
from genai_prices.data import providers

import turnkeep
from tests.support.children import run_cli, run_python
from turnkeep import InvalidInput, Usage, UsageFact
from turnkeep.model.prices import Prices
from turnkeep.storage import usage

SONNET = "claude-sonnet-4-5"
MAY, JULY = datetime(2025, 5, 1, 12, tzinfo=UTC), datetime(2025, 7, 1, 12, tzinfo=UTC)
NOW = datetime(2026, 12, 1, tzinfo=UTC)


def judged(model, vendor, time, tokens, **context):
    counts = genai_prices.Usage(
        input_tokens=tokens.input_tokens,
        output_tokens=tokens.output_tokens,
        cache_read_tokens=tokens.cache_read_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        cache_write_1h_tokens=tokens.cache_write_1h_tokens,
        output_reasoning_tokens=tokens.reasoning_tokens,
    )
    return genai_prices.calc_price(
        counts, model, provider_id=vendor, genai_request_timestamp=time, price_context=context
    ).total_price


def spend(session, *requests):
    """Each is a model, a provider, a time and tokens, and perhaps more fields."""
    facts = [
        UsageFact(
            key=f"{n:04}",
            kind="request",
            name=model,
            provider=provider,
            started_at=time,
            tokens=tokens,
            **dict(*more),
        )
        for n, (model, provider, time, tokens, *more) in enumerate(requests)
    ]
    view = session._view
    view.scope.db.write("test", lambda tx: usage.put(tx, view.codec, view.state.log, facts))


def test_every_listed_model_costs_what_the_library_says():
    prices, compared = Prices(), 0
    for provider in providers:
        for model in provider.models[:: 10 if provider.id == "openrouter" else 1]:
            tokens = Usage(300_000 if compared % 2 else 9000, 700, 2000, 900, 300, 400)
            if (cost := prices.cost(model.id, provider.id, NOW, tokens)) is not None:
                with warnings.catch_warnings(action="ignore"):
                    assert cost == judged(model.id, provider.id, NOW, tokens), (provider.id, model.id)
                compared += 1
    assert compared > 1000


def test_a_total_is_the_sum_of_its_requests_each_at_its_own_date_size_and_tier(store, session):
    dice, expected, requests = random.Random(1), Decimal(0), []
    kinds = [
        (SONNET, "anthropic", "anthropic", "", {}),
        (SONNET, "anthropic", "anthropic", "batch", {"processing": "batch"}),
        ("o3", "openai-responses", "openai", "", {}),
        ("gpt-5", "openai-chat", "openai", "flex", {"service_tier": "flex"}),
        ("gemini-2.5-pro", "gemini", "google", "", {}),
        ("deepseek-chat", "openai-chat", "deepseek", "", {}),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock", "aws", "", {}),
    ]
    for _ in range(400):
        model, provider, vendor, tier, context = dice.choice(kinds)
        time = dice.choice([MAY, JULY, NOW]) + timedelta(minutes=dice.randrange(1440))
        size = dice.choice([5000, 150_000, 200_000, 200_001, 290_000])
        tokens = Usage(size, dice.randrange(100, 900), 1000, 2000, 50, dice.choice([0, 500]), tier)
        requests.append((model, provider, time, tokens))
        expected += judged(model, vendor, time, tokens, **context)
    spend(session, *requests)
    assert store.usage.total().cost == session.usage.total().cost == expected
    assert sum(fact.cost for fact in store.usage.facts()) == expected
    for by in ("day", "model", "provider", "session"):
        assert sum(total.cost for total in store.usage.totals(by).values()) == expected
    assert store.namespace("other").usage.total().cost == 0


def test_a_reply_is_priced_by_what_the_provider_reported(session):
    session.add_user("hi")
    counts = {"input_tokens": 1000, "output_tokens": 100, "cache_creation_input_tokens": 2000}
    counts["cache_creation"] = {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 0}
    body = {
        "type": "message",
        "role": "assistant",
        "model": SONNET,
        "stop_reason": "end_turn",
        "usage": counts,
    }
    with session.reply(session.history("anthropic")) as reply:
        reply.feed(body | {"content": [{"type": "text", "text": "hello"}]})
    assert session.usage.get(reply.message.id).cost == Decimal("0.0165")  # $3, $15 and $6 a million


@pytest.mark.parametrize(
    ("model", "provider", "tokens"),
    [
        ("my-own-model", "openai-chat", Usage(10, 10)),
        ("", "anthropic", Usage(10, 10)),
        (f"{SONNET}-tuned", "anthropic", Usage(10, 10)),
        ("gpt-4o", "ollama", Usage(10, 10)),
        ("qwen-3-coder-480b", "cerebras", Usage(10, 10)),  # listed, with no price
        (SONNET, "anthropic", Usage()),
        (SONNET, "anthropic", Usage(10, 10, cache_read_tokens=20)),
    ],
)
def test_an_unknown_price_is_never_zero(model, provider, tokens):
    with turnkeep.open(":memory:") as store:
        failed = ("my-own-model", "", NOW, Usage(), {"status": "failed"})
        spend(store.create(), (model, provider, NOW, tokens), (SONNET, "anthropic", NOW, Usage(1000)), failed)
        assert [fact.cost for fact in store.usage.facts()] == [None, Decimal("0.003"), 0]
        total = store.usage.total()
        assert (total.cost, total.known_cost, total.unpriced) == (None, Decimal("0.003"), 1)


def test_a_sources_figure_comes_first_then_the_users_price_then_the_list(open_store, new_target):
    store = open_store(
        prices={"my-*": {"input": 0.1, "output": "2", "cache_read": 0}, "o3": {"input": 1, "output": 1}}
    )
    spend(
        store.create("s"),
        ("my-model", "", NOW, Usage(3 * 10**6, 10**6, cache_read_tokens=10**6, cache_write_tokens=10**6)),
        ("o3", "openai-chat", NOW, Usage(10**6)),
        ("o3", "openai-chat", NOW, Usage(10**6), {"cost": Decimal("0.123456789012")}),
    )
    assert [fact.cost for fact in store.usage.facts()] == [Decimal("2.2"), 1, Decimal("0.123456789012")]
    assert store.usage.total().cost == Decimal("3.323456789012")
    exported = json.loads(turnkeep.export_session(store, "s", "json"))
    assert [fact["cost"] for fact in exported["usage"]] == [None, None, "0.123456789012"]


@pytest.mark.parametrize(
    "prices",
    [[], {"m": 3}, {"m": {"input": 1}}, {"m": {"input": 1, "output": 1, "cached": 1}}]
    + [{"m": {"input": 1, "output": bad}} for bad in (-1, "a lot", float("nan"), True, None, "1e400")],
)
def test_a_bad_price_is_refused(prices):
    with pytest.raises(InvalidInput):
        turnkeep.open(":memory:", prices=prices)


def test_a_goal_has_a_budget_in_dollars(store, session):
    session.goal.set("ship it", cost_budget=0.5)
    session.usage.record(Usage(100_000), model=SONNET, provider="anthropic")
    goal = session.goal.get()
    assert (goal.status, goal.cost_budget, goal.cost_used) == ("active", Decimal("0.5"), Decimal("0.3"))
    fork = session.fork()
    fork.usage.record(Usage(100_000), model=SONNET, provider="anthropic")
    assert (fork.goal.get().status, fork.goal.get().cost_used) == ("budget_limited", Decimal("0.6"))

    session.usage.record(Usage(1), model="my-own-model")
    assert (session.goal.get().status, session.goal.get().cost_used) == ("budget_limited", None)
    assert session.goal.set_budget(token_budget=10**6).status == "active"
    with pytest.raises(InvalidInput, match="cost_budget"):
        session.goal.set_budget(cost_budget=-1)


def test_the_command_shows_costs_with_the_prices_of_the_config(tmp_path):
    with turnkeep.open(path := tmp_path / "db") as store:
        spend(store.create(), (SONNET, "anthropic", NOW, Usage(10**5)), ("mine", "", NOW, Usage(10**6)))
    run = run_cli("--db", path, "usage", "--by", "model")
    assert [line.rpartition("  ")[2] for line in run.stdout.splitlines()[1:]] == [
        "$0.3000",
        "unknown",
        "$0.3000 + unknown",
    ]
    assert "No price is known for 1 request" in run.stderr

    (folder := platformdirs.user_config_path("turnkeep", appauthor=False)).mkdir(parents=True)
    (folder / "config.toml").write_text("[prices.mine]\ninput = 1.25\noutput = 5\n")
    [day] = json.loads(run_cli("--db", path, "usage", "--json").stdout)
    assert Decimal(day["cost"]) == Decimal("1.55")


def test_without_the_extra_a_listed_price_is_unknown_and_the_users_own_still_count():
    code = """
        import sys, turnkeep
        sys.modules["genai_prices"] = None
        session = turnkeep.open(":memory:", prices={"mine": {"input": 2, "output": 2}}).create()
        for model in ("gpt-4o", "mine"):
            session.usage.record(turnkeep.Usage(10**6), model=model)
        total = session.usage.total()
        print(total.cost, total.known_cost, total.input_tokens)
    """
    assert run_python(code).stdout == "None 2 2000000\n"
