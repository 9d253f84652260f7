from datetime import date

from tests.support.turns import ask_for_tools
from turnkeep import Usage
from turnkeep.model.usage import UsageTotal
from turnkeep.web.pages.usage import timeline


def test_the_charts_show_tokens_by_day_and_model_calls_by_tool_and_the_cache_hit_rate(viewer, store, session):
    assert "No usage recorded" in viewer.page("/usage").text
    session.usage.record(Usage(3000, 500, cache_read_tokens=2700), model="large")
    session.add_user("go")
    good, bad = ask_for_tools(session, "grep", "grep")
    session.finish_tool(good, "found")
    session.finish_tool(bad, "broke", is_error=True)
    with store.create() as other:
        other.usage.record(Usage(1000, 100, cache_read_tokens=300), model="small")

    text = viewer.page("/usage").text
    assert "Input tokens4k" in text and "Cache hit rate75%" in text
    assert "4,600 tokens, cache hits 75%" in text
    assert "large 1 3,500 90% Unknown" in text and "small 1 1,100 30% Unknown" in text and "grep 2 1" in text
    own = viewer.page("/session/usage", id=session.id).text
    assert "Cache hit rate90%" in own and "small" not in own


def columns_of(*days):
    drawn = timeline({day: UsageTotal(input_tokens=450) for day in days})
    return drawn, {day: tokens.total for day, tokens in drawn.columns if tokens.total}


def test_idle_days_keep_their_place_on_the_axis():
    drawn, used = columns_of("2025-03-01", "2025-03-31")
    assert (drawn.unit, len(drawn.columns), drawn.ceiling) == ("day", 31, 600)
    assert used == {date(2025, 3, 1): 450, date(2025, 3, 31): 450}


def test_a_long_span_is_drawn_by_week():
    drawn, used = columns_of("2025-01-05", "2025-12-30", "2025-12-31")
    assert drawn.unit == "week" and used == {date(2024, 12, 30): 450, date(2025, 12, 29): 900}
